"""Primitives on integers and booleans. In a float run they wrap round, and in the real meaning they do not."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from nnbounds.ir.evaluate import BadOperand, Rule
from nnbounds.ir.program import INT64, Binding, Var
from nnbounds.semantics.formats import integer_limits, is_float

TOO_LARGE = 2**1000
"""No integer of this size is followed. Repeated powers would soon fill the memory."""


def is_discrete(binding: Binding) -> bool:
    """Whether no float goes into the binding or comes out of it."""
    return not (is_float(binding.var.dtype) or any(is_float(var.dtype) for var in binding.args))


def by_type(floats: Mapping[str, Rule], discrete: Mapping[str, Rule]) -> dict[str, Rule]:
    """One table from the rules for bindings with floats, and the rules for those that are `is_discrete`."""

    def rule(binding: Binding, *operands: Any) -> Any:
        return (discrete if is_discrete(binding) else floats)[binding.op](binding, *operands)

    return dict.fromkeys((*floats, *discrete), rule)


def _divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if not np.all(b):
        raise BadOperand("an integer is divided by zero")
    rounded_down = a // b
    return np.asarray(rounded_down + ((rounded_down < 0) & (rounded_down * b != a)))


def _power(base: np.ndarray, exponent: np.ndarray) -> np.ndarray:
    """A negative power is the truncated reciprocal."""
    inverse = exponent < 0
    if np.any(inverse & (base == 0)):
        raise BadOperand("the integer zero is raised to a negative power")
    power = np.power(base, np.where(inverse, exponent & 1, exponent))
    return np.where(inverse & (np.abs(base) != 1), 0, power)


def _rule(function: Callable[..., np.ndarray]) -> Rule:
    def rule(binding: Binding, *operands: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.asarray(function(*operands)).astype(binding.var.dtype, copy=False)

    return rule


DISCRETE: dict[str, Rule] = {
    "input": _rule(lambda fed: fed),
    "constant": lambda binding: binding.params["value"],
    "iota": lambda binding: np.arange(binding.params["size"], dtype=np.int64),
    "select": _rule(np.where),
    "cast": _rule(lambda x: x),
    "neg": _rule(np.negative),
    "abs": _rule(np.abs),
    "add": _rule(np.add),
    "sub": _rule(np.subtract),
    "mul": _rule(np.multiply),
    "div": _rule(_divide),
    "pow": _rule(_power),
    "max": _rule(np.maximum),
    "min": _rule(np.minimum),
    "less": _rule(np.less),
    "equal": _rule(np.equal),
    "not": _rule(np.logical_not),
    "and": _rule(np.logical_and),
    "or": _rule(np.logical_or),
    "matmul": _rule(np.matmul),
    "sum": _rule(lambda x: x.sum(-1, dtype=x.dtype, keepdims=True)),
    "cumsum": _rule(lambda x: x.cumsum(-1, dtype=x.dtype)),
    "reduce_max": _rule(lambda x: x.max(-1, keepdims=True)),
    "argmax": _rule(lambda x: x.argmax(-1, keepdims=True)),
}
"""These wrap round."""


def true_integers(binding: Binding, *operands: np.ndarray) -> np.ndarray:
    """The result of a step on integers, whether its type holds it or not: as int64, or else as Python integers.

    A power that reaches `TOO_LARGE` may be given as that.
    """
    if binding.op == "pow":
        return np.asarray(np.frompyfunc(_true_power, 2, 1)(*(x.astype(object) for x in operands)), object)
    dtype = INT64 if _size_bound(binding, *operands) < 2**63 else np.dtype(object)
    widened = replace(binding, var=Var(dtype, binding.var.shape))
    result: np.ndarray = DISCRETE[binding.op](widened, *(x.astype(dtype) for x in operands))
    return result


def _true_power(base: int, exponent: int) -> int:
    if exponent < 0:
        if base == 0:
            raise BadOperand("the integer zero is raised to a negative power")
        return base ** (exponent % 2) if abs(base) == 1 else 0
    too_large = (base.bit_length() - 1) * exponent >= TOO_LARGE.bit_length()
    return TOO_LARGE if too_large else int(base**exponent)


def _size_bound(binding: Binding, *operands: np.ndarray) -> int:
    """Above every operand, partial sum and result, but for a power: |a ± b| and |a b| are under (|a| + 1)(|b| + 1)."""
    sizes = (max(-int(x.min(initial=0)), int(x.max(initial=0))) for x in operands)
    return max(binding.terms, 1) * math.prod(size + 1 for size in sizes)


def outside(dtype: np.dtype, x: np.ndarray) -> np.ndarray:
    """Where an integer type cannot hold these integers, or the whole parts of these floats."""
    least, most = integer_limits(dtype)
    if not is_float(x.dtype):
        return np.asarray((x < least) | (x > most))
    whole = np.trunc(x.astype(np.float64))
    return np.asarray(~((whole >= float(least)) & (whole < float(most + 1))))


def overflowing(binding: Binding, *operands: np.ndarray) -> np.ndarray:
    """The elements of a step to integers whose true value its type cannot hold."""
    dtype = binding.var.dtype
    if binding.op == "cast":
        return outside(dtype, operands[0])
    if binding.op != "pow" and _size_bound(binding, *operands) <= -integer_limits(dtype)[0]:
        return np.broadcast_to(False, binding.var.sizes)
    return outside(dtype, true_integers(binding, *operands))
