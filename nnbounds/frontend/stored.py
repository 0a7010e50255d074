"""Arithmetic on weights that is done exactly while a model is imported, and once for all input shapes."""

import hashlib
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from nnbounds.constant_cache import cached
from nnbounds.frontend.folding import FoldingBuilder
from nnbounds.frontend.static_values import ON_INTEGERS
from nnbounds.ir.dims import Dim
from nnbounds.ir.program import Source, Var
from nnbounds.ir.recording import follow
from nnbounds.memory import require_memory

_Tree = tuple[str, Mapping[str, Any], tuple["_Tree", ...]]
"""A stored tensor: a primitive, its parameters and its operands."""

_MANY = 1 << 16
_BYTES_EACH = 48
"""For an element of the largest operand: the operands spread out, the result, and a few float64 steps."""


def is_stored(b: FoldingBuilder, *variables: Var | None) -> bool:
    """Whether each that is given is a constant, moved or not."""
    return all(_is_stored(b, var) for var in variables if var is not None)


def from_stored(
    b: FoldingBuilder, compute: Callable[..., np.ndarray], *operands: Var | None, **params: Hashable
) -> np.ndarray:
    """`compute(*arrays, **params)`, for operands that are stored or None. The result must be no view of them.

    It is kept with the largest constant behind the operands, under a key that holds all the rest.
    """

    def tree(var: Var) -> _Tree:
        binding = b.definition[var]
        return binding.op, dict(binding.params), tuple(map(tree, binding.args))

    elements = [math.prod(var.shape) for var in operands if var]
    return follow(_computed, compute, [var and tree(var) for var in operands], params, elements, b.source)


def _computed(
    compute: Callable[..., np.ndarray],
    operands: Sequence[_Tree | None],
    params: Mapping[str, Hashable],
    elements: Sequence[Dim],
    source: Source,
) -> np.ndarray:
    largest = max((value for tree in operands if tree for value in _constants(tree)), key=np.size)

    def key(tree: _Tree) -> Hashable:
        op, own, args = tree
        if op != "constant":
            return op, tuple(own.items()), tuple(map(key, args))
        value = own["value"]
        return None if value is largest else (value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest())

    def result() -> np.ndarray:
        if (most := max(map(int, elements))) >= _MANY:
            require_memory(_BYTES_EACH * most, f"the weights of {source} do not fit once they are unpacked")
        return compute(*(tree and _array(tree) for tree in operands), **params)

    purpose = compute, tuple(tree and (key(tree),) for tree in operands), tuple(params.items())
    return cached(largest, purpose, result, "essential")


def _constants(tree: _Tree) -> list[np.ndarray]:
    op, params, args = tree
    return [params["value"]] if op == "constant" else [value for arg in args for value in _constants(arg)]


def _array(tree: _Tree) -> np.ndarray:
    op, params, args = tree
    if op == "constant":
        return np.asarray(params["value"])
    move = ON_INTEGERS[op]
    assert move is not None
    return np.asarray(move(*map(_array, args), **params))


def _is_stored(b: FoldingBuilder, var: Var, depth: int = 16) -> bool:
    """A long chain of moves is not followed."""
    binding = b.definition[var]
    if not all(isinstance(size, int) for size in var.shape):
        return False
    if binding.op == "constant":
        return bool(binding.params["value"].dtype != object)
    if not (depth and binding.primitive.movement) or binding.op == "concat" or binding.params.get("batch"):
        return False
    return all(_is_stored(b, arg, depth - 1) for arg in binding.args)
