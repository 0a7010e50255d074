"""The float meaning, written apart from the engine's kernels.

A float tensor is a float64 array that holds values of its format. Any NaN stands for the one NaN pattern.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from nnbounds.ir.evaluate import Observer, Rule, evaluate
from nnbounds.ir.program import BOOL, Binding, Program
from nnbounds.proof.common.exact import INTEGER, MOVES, by_type, integer_limits
from nnbounds.proof.common.functions import LITERALS, ON_BALLS, nearest, rounded_function, rounded_power
from nnbounds.proof.common.rounding import clamped, fused, require_ieee, rounded, rounded_dyadic
from nnbounds.proof.common.tensor_cores import tensor_core_product
from nnbounds.semantics.formats import FORMATS, Format, is_float


def replay(
    program: Program,
    feeds: Mapping[str, np.ndarray],
    observe: Observer | None = None,
    rules: Mapping[str, Rule] | None = None,
) -> dict[str, np.ndarray]:
    """The outputs of a lowered program. `rules` may be `REPLAY` or `REPLAY_IN_PLACE` with a cache round it."""
    require_ieee()
    return {name: _wide(x) for name, x in evaluate(program, rules or REPLAY, feeds, observe).items()}


def _wide(x: np.ndarray) -> np.ndarray:
    return x.astype(np.float64, copy=False) if x.dtype.kind == "f" else x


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
    least, most = integer_limits(dtype)
    return 0 if math.isnan(x) else int(min(max(x, least), most))


def _cast(binding: Binding, x: np.ndarray) -> np.ndarray:
    target = binding.var.dtype
    if not is_float(target):
        return x != 0 if target == BOOL else _each(partial(_truncated, target), x, dtype=target)
    format = FORMATS[target]
    if not is_float(x.dtype):
        return _each(lambda n: rounded_dyadic(int(n), 0, format), x)
    return rounded(clamped(x, format) if binding.params.get("clamp") else x, format)


def _maximum(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(a) | (a > b) | ((a == b) & np.signbit(b)), a, b)


def _row_maximum(binding: Binding, x: np.ndarray) -> np.ndarray:
    largest = x.max(-1, keepdims=True)
    has_positive_zero = ((x == 0) & ~np.signbit(x)).any(-1, keepdims=True)
    return np.where((largest == 0) & has_positive_zero, 0.0, largest)


def _added(format: Format, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return rounded(a + b, format)


def _matmul(binding: Binding, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if core := binding.tensor_core:
        return tensor_core_product(core, a, b, np.zeros(binding.var.sizes))
    format, order = _format(binding), binding.order

    def add_term(total: np.ndarray, k: int) -> np.ndarray:
        x, y = _wide(a[..., :, k : k + 1]), _wide(b[..., k : k + 1, :])
        return fused(x, y, total, format) if order.fused else _added(format, total, rounded(x * y, format))

    return order.follow(binding.terms, np.zeros(binding.var.sizes), add_term, partial(_added, format))


def _sum(binding: Binding, x: np.ndarray) -> np.ndarray:
    add, zero = partial(_added, _format(binding)), np.zeros(binding.var.sizes)
    return binding.order.follow(binding.terms, zero, lambda total, k: add(total, x[..., k : k + 1]), add)


def _cumsum(binding: Binding, x: np.ndarray) -> np.ndarray:
    sums, format = np.zeros((*x.shape[:-1], x.shape[-1] + 1)), _format(binding)
    for k in range(x.shape[-1]):
        sums[..., k + 1] = _added(format, sums[..., k], x[..., k])
    return sums[..., 1:]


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
    **dict.fromkeys(ON_BALLS, _function),
    "sqrt": _basic(np.sqrt),
    "add": _basic(np.add),
    "sub": _basic(np.subtract),
    "mul": _basic(np.multiply),
    "div": _basic(np.divide),
    "pow": _power,
    "fma": lambda binding, a, b, c: fused(a, b, c, _format(binding)),
    "max": lambda binding, a, b: _maximum(a, b),
    "min": lambda binding, a, b: -_maximum(-a, -b),
    "less": lambda binding, a, b: a < b,
    "equal": lambda binding, a, b: a == b,
    "is_nan": lambda binding, x: x != x,
    "matmul": _matmul,
    "sum": _sum,
    "cumsum": _cumsum,
    "reduce_max": _row_maximum,
    "argmax": INTEGER["argmax"],
}

REPLAY = by_type(_FLOAT)


def _in_place(binding: Binding, *operands: np.ndarray) -> np.ndarray:
    if binding.op == "constant" and binding.var.rank == 2 and binding.var.dtype.kind == "f":
        return np.asarray(binding.params["value"])
    if binding.op == "gather":
        return _wide(REPLAY["gather"](binding, *operands))
    reads_in_place = binding.op == "transpose" or (binding.op == "matmul" and not binding.tensor_core)
    return np.asarray(REPLAY[binding.op](binding, *(operands if reads_in_place else map(_wide, operands))))


REPLAY_IN_PLACE: dict[str, Rule] = dict.fromkeys(REPLAY, _in_place)
"""The same values, but a stored matrix keeps its type, and lookups and products convert a row at a time."""
