"""The pinned meaning on the native kernels: one bit pattern for every tensor, on every machine.

Floats are arrays in their format's carrier type (see arith/floats.py).
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from nnbounds.arith import correct_rounding, floats
from nnbounds.arith.rational.ieee import rounded_literal
from nnbounds.backends.discrete import DISCRETE, by_type
from nnbounds.backends.movement import MOVES
from nnbounds.constant_cache import cached
from nnbounds.ir.evaluate import Rule
from nnbounds.ir.primitives import FUNCTIONS
from nnbounds.ir.program import BOOL, Binding
from nnbounds.semantics.formats import FORMATS, Format, is_float


def _in_format(operation: Callable[..., np.ndarray]) -> Rule:
    return lambda binding, *operands: operation(FORMATS[binding.var.dtype], *operands)


def _carried(format: Format, x: np.ndarray) -> np.ndarray:
    """Stored values in the carrier type, with the one NaN pattern."""
    if x.dtype == floats.carrier(format) and floats.all_finite(x):
        return x
    return _converted(x, format, False)


def _converted(x: np.ndarray, format: Format, clamp: bool) -> np.ndarray:
    def convert() -> np.ndarray:
        wide = floats.widened(x)
        if clamp:
            size = np.clip(np.abs(wide, dtype=np.float64), format.smallest_subnormal, format.largest)
            wide = np.where(np.isfinite(wide) & (wide != 0), np.copysign(size, wide), wide)
        return floats.unary("round", format, wide)

    return cached(x, (format, clamp), convert)


def _literal(binding: Binding) -> np.ndarray:
    format = FORMATS[binding.var.dtype]
    return np.array(rounded_literal(binding.params["name"], format), floats.carrier(format))


def _cast(binding: Binding, x: np.ndarray) -> np.ndarray:
    source, target = binding.args[0].dtype, binding.var.dtype
    if not is_float(target):
        return np.asarray(x != 0) if target == BOOL else floats.to_integers(target, x)
    format = FORMATS[target]
    if not is_float(source):
        return floats.from_integers(format, x)
    if format.holds(FORMATS[source]) and x.dtype == floats.carrier(format):
        return x
    return _converted(x, format, binding.params.get("clamp", False))


def _matmul(binding: Binding, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if core := binding.tensor_core:
        return floats.tensor_core_matmul(core, a, b)
    return floats.matmul(FORMATS[binding.var.dtype], a, b, binding.order)


_FLOAT: dict[str, Rule] = {
    "input": _in_format(_carried),
    "constant": lambda binding: _carried(FORMATS[binding.var.dtype], binding.params["value"]),
    "literal": _literal,
    "select": lambda binding, *operands: np.where(*operands),
    "cast": _cast,
    **{op: _in_format(partial(floats.unary, op)) for op in ("neg", "abs", "floor")},
    **{op: _in_format(partial(correct_rounding.function, op)) for op in FUNCTIONS},
    **{op: _in_format(partial(floats.binary, op)) for op in ("add", "sub", "mul", "div", "max", "min")},
    "pow": _in_format(correct_rounding.power),
    "fma": _in_format(floats.fma),
    "less": DISCRETE["less"],
    "equal": DISCRETE["equal"],
    "is_nan": lambda binding, x: np.asarray(np.isnan(x)),
    "matmul": _matmul,
    "sum": lambda binding, x: floats.total(FORMATS[binding.var.dtype], x, binding.order),
    "cumsum": _in_format(partial(floats.reduce, "cumsum")),
    "reduce_max": _in_format(partial(floats.reduce, "max")),
    "argmax": DISCRETE["argmax"],
}
PINNED = by_type(_FLOAT, DISCRETE) | MOVES
