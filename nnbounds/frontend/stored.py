"""Arithmetic on weights that is done exactly while a model is imported, and once for all input shapes."""

import hashlib
import math
from collections.abc import Callable, Hashable

import numpy as np

from nnbounds.constant_cache import cached
from nnbounds.frontend.folding import FoldingBuilder
from nnbounds.frontend.static_values import ON_INTEGERS
from nnbounds.ir.program import Binding, Var
from nnbounds.memory import require_memory

_MANY = 1 << 16
_BYTES_EACH = 48
"""For an element of the largest operand: the operands spread out, the result, and a few float64 steps."""


def is_stored(b: FoldingBuilder, *variables: Var | None) -> bool:
    """Whether each that is given is a constant, moved or not."""
    return all(_steps(b, var) is not None for var in variables if var is not None)


def from_stored(
    b: FoldingBuilder, compute: Callable[..., np.ndarray], *operands: Var | None, **params: Hashable
) -> np.ndarray:
    """`compute(*arrays, **params)`, for operands that are stored or None. The result must be no view of them.

    It is kept with the largest constant behind the operands, under a key that holds all the rest.
    """
    steps = [step for var in operands if var is not None for step in _steps(b, var) or ()]
    largest = max((step.params["value"] for step in steps if step.op == "constant"), key=np.size)

    def key(var: Var) -> Hashable:
        binding = b.definition[var]
        if binding.op != "constant":
            return binding.op, tuple(binding.params.items()), tuple(map(key, binding.args))
        value = binding.params["value"]
        return None if value is largest else (value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest())

    def array(var: Var) -> np.ndarray:
        binding = b.definition[var]
        if binding.op == "constant":
            return np.asarray(binding.params["value"])
        move = ON_INTEGERS[binding.op]
        assert move is not None
        return np.asarray(move(*map(array, binding.args), **binding.params))

    def result() -> np.ndarray:
        elements = max(math.prod(var.sizes) for var in operands if var)
        if elements >= _MANY:
            require_memory(_BYTES_EACH * elements, f"the weights of {b.source} do not fit once they are unpacked")
        return compute(*(var and array(var) for var in operands), **params)

    purpose = compute, tuple(var and (key(var),) for var in operands), tuple(params.items())
    return cached(largest, purpose, result, "essential")


def _steps(b: FoldingBuilder, var: Var, depth: int = 16) -> list[Binding] | None:
    """The bindings behind a stored tensor, or None if it is none. A long chain of moves is not followed."""
    binding = b.definition[var]
    if not all(isinstance(size, int) for size in var.shape):
        return None
    if binding.op == "constant":
        return None if binding.params["value"].dtype == object else [binding]
    if not (depth and binding.primitive.movement) or binding.op == "concat" or binding.params.get("batch"):
        return None
    behind = [_steps(b, arg, depth - 1) for arg in binding.args]
    return None if None in behind else [binding, *(step for steps in behind for step in steps or ())]
