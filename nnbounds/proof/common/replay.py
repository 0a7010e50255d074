"""The pinned meaning, written apart from the engine's kernels.

A float tensor is a float64 array that holds values of its format. Any NaN stands for the one NaN pattern.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from nnbounds.ir.evaluate import Observer, Rule, evaluate
from nnbounds.ir.primitives import FUNCTIONS, PRIMITIVES
from nnbounds.ir.program import BOOL, Binding, Program
from nnbounds.proof.common.exact import INTEGER, MOVES, involves_floats
from nnbounds.proof.common.functions import LITERALS, nearest, rounded_function, rounded_power
from nnbounds.proof.common.rounding import fused, require_ieee, rounded, rounded_dyadic
from nnbounds.semantics.formats import FORMATS, Format, is_float


def replay(
    program: Program,
    feeds: Mapping[str, np.ndarray],
    observe: Observer | None = None,
    rules: Mapping[str, Rule] | None = None,
) -> dict[str, np.ndarray]:
    """The outputs of a lowered program. `rules` may be `REPLAY` with a cache round it."""
    require_ieee()
    return evaluate(program, rules or REPLAY, feeds, observe)


def _format(binding: Binding) -> Format:
    return FORMATS[binding.var.dtype]


def _each(function: Callable[..., float], *operands: np.ndarray, dtype: np.dtype | type = np.float64) -> np.ndarray:
    return np.asarray(np.frompyfunc(function, len(operands), 1)(*operands), dtype)


def _basic(operation: Callable[..., np.ndarray]) -> Rule:
    """For +, −, ×, ÷ and √, rounding to 53 bits and then to p gives the nearest value if 53 ≥ 2p + 2 (Figueroa)."""
    return lambda binding, *operands: rounded(operation(*operands), _format(binding))


def _function(binding: Binding, x: np.ndarray) -> np.ndarray:
    patterns, places = np.unique(np.ravel(x).view(np.int64), return_inverse=True)
    values = _each(partial(rounded_function, binding.op, _format(binding)), patterns.view(np.float64))
    return values[places].reshape(x.shape)


def _power(binding: Binding, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    if np.all(y == 2):
        return np.broadcast_to(rounded(x * x, _format(binding)), binding.var.sizes)
    return _each(partial(rounded_power, _format(binding)), x, y)


def _truncated(dtype: np.dtype, x: float) -> int:
    limits = np.iinfo(dtype)
    return 0 if math.isnan(x) else int(min(max(x, limits.min), limits.max))


def _cast(binding: Binding, x: np.ndarray) -> np.ndarray:
    target = binding.var.dtype
    if not is_float(target):
        return x != 0 if target == BOOL else _each(partial(_truncated, target), x, dtype=target)
    format = FORMATS[target]
    if not is_float(x.dtype):
        return _each(lambda n: rounded_dyadic(int(n), 0, format), x)
    if binding.params.get("clamp"):
        size = np.minimum(np.maximum(np.abs(x), format.smallest_subnormal), format.largest)
        x = np.where((x == 0) | ~np.isfinite(x), x, np.copysign(size, x))
    return rounded(x, format)


def _maximum(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(a) | (a > b) | ((a == b) & np.signbit(b)), a, b)


def _row_maximum(binding: Binding, x: np.ndarray) -> np.ndarray:
    largest = x.max(-1, keepdims=True)
    has_positive_zero = ((x == 0) & ~np.signbit(x)).any(-1, keepdims=True)
    return np.where((largest == 0) & has_positive_zero, 0.0, largest)


def _matmul(binding: Binding, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    total, format = np.zeros(binding.var.sizes), _format(binding)
    for k in range(a.shape[-1]):
        total = fused(a[..., :, k : k + 1], b[..., k : k + 1, :], total, format)
    return total


def _partial_sums(binding: Binding, x: np.ndarray) -> np.ndarray:
    """Entry k is the sum of the first k terms, from +0."""
    sums, format = np.zeros((*x.shape[:-1], x.shape[-1] + 1)), _format(binding)
    for k in range(x.shape[-1]):
        sums[..., k + 1] = rounded(sums[..., k] + x[..., k], format)
    return sums


_FLOAT: dict[str, Rule] = {
    "input": lambda binding, fed: np.asarray(fed).astype(np.float64),
    "constant": lambda binding: binding.params["value"].astype(np.float64),
    "literal": lambda binding: nearest(LITERALS[binding.params["name"]], _format(binding)),
    **MOVES,
    "select": lambda binding, condition, chosen, otherwise: np.where(condition, chosen, otherwise),
    "cast": _cast,
    "neg": lambda binding, x: -x,
    "abs": lambda binding, x: np.abs(x),
    "floor": lambda binding, x: np.floor(x),
    **dict.fromkeys(FUNCTIONS, _function),
    "sqrt": _basic(np.sqrt),
    "add": _basic(np.add),
    "sub": _basic(np.subtract),
    "mul": _basic(np.multiply),
    "div": _basic(np.divide),
    "pow": _power,
    "max": lambda binding, a, b: _maximum(a, b),
    "min": lambda binding, a, b: -_maximum(-a, -b),
    "less": lambda binding, a, b: a < b,
    "equal": lambda binding, a, b: a == b,
    "is_nan": lambda binding, x: x != x,
    "matmul": _matmul,
    "sum": lambda binding, x: _partial_sums(binding, x)[..., -1:],
    "cumsum": lambda binding, x: _partial_sums(binding, x)[..., 1:],
    "reduce_max": _row_maximum,
    "argmax": INTEGER["argmax"],
}


def _step(binding: Binding, *operands: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.asarray((_FLOAT if involves_floats(binding) else INTEGER)[binding.op](binding, *operands))


REPLAY: dict[str, Rule] = dict.fromkeys(PRIMITIVES, _step)
