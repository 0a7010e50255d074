"""The pinned meaning by exact rational arithmetic, rounded after each step: the native kernels' twin.

A float tensor is an array of its carrier type: float64 for float64, and float32 for every other format.
Integers and booleans are plain arrays.
"""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from nnbounds.arith.rational import ieee, interval, tensor_core
from nnbounds.backends.discrete import DISCRETE, by_type
from nnbounds.backends.movement import MOVES
from nnbounds.backends.scalarwise import each_element, each_product, each_row, elementwise, running
from nnbounds.ir.evaluate import Rule
from nnbounds.ir.primitives import FUNCTIONS
from nnbounds.ir.program import BOOL, Binding
from nnbounds.semantics.formats import FLOAT64, FORMATS, Format, integer_limits, is_float


def _format(binding: Binding) -> Format:
    return FORMATS[binding.var.dtype]


def _rounding(function: Callable[..., float]) -> Rule:
    return lambda binding, *operands: each_element(partial(function, _format(binding)), *operands)


def _cast(binding: Binding, x: np.ndarray) -> np.ndarray:
    dtype = binding.var.dtype
    if is_float(dtype):
        convert = ieee.convert_clamped if binding.params.get("clamp") else ieee.convert
        return each_element(partial(convert, _format(binding)), x)
    if dtype == BOOL:
        return each_element(lambda value: value != 0, x)
    return each_element(lambda value: interval.truncate(interval.from_float(value), *integer_limits(dtype)), x)


def _matmul(binding: Binding, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if core := binding.tensor_core:
        return each_product(partial(tensor_core.dot, core), a, b)
    format, order = _format(binding), binding.order

    def dot(row: list[float], column: list[float]) -> float:
        def add_product(total: float, k: int) -> float:
            if order.fused:
                return ieee.fused_multiply_add(format, row[k], column[k], total)
            return ieee.add(format, total, ieee.multiply(format, row[k], column[k]))

        return order.follow(len(row), 0.0, add_product, partial(ieee.add, format))

    return each_product(dot, a, b)


def _sum(binding: Binding, x: np.ndarray) -> np.ndarray:
    add = partial(ieee.add, _format(binding))
    return each_row(lambda row: binding.order.follow(len(row), 0.0, lambda total, k: add(total, row[k]), add), x)


def _argmax(row: list[float]) -> int | None:
    return interval.argmax([interval.from_float(value) for value in row])


_FLOAT: dict[str, Rule] = {
    "input": lambda binding, fed: fed,
    "constant": lambda binding: binding.params["value"],
    "literal": lambda binding: ieee.rounded_literal(binding.params["name"], _format(binding)),
    "select": lambda binding, condition, chosen, otherwise: np.where(condition, chosen, otherwise),
    "cast": _cast,
    "neg": elementwise(operator.neg),
    "abs": elementwise(abs),
    "floor": elementwise(ieee.floor),
    **{op: _rounding(partial(ieee.correctly_rounded, op)) for op in (*sorted(FUNCTIONS), "pow")},
    "add": _rounding(ieee.add),
    "sub": _rounding(ieee.subtract),
    "mul": _rounding(ieee.multiply),
    "div": _rounding(ieee.divide),
    "fma": _rounding(ieee.fused_multiply_add),
    "max": elementwise(ieee.maximum),
    "min": elementwise(ieee.minimum),
    "less": elementwise(operator.lt),
    "equal": elementwise(operator.eq),
    "is_nan": elementwise(math.isnan),
    "matmul": _matmul,
    "sum": _sum,
    "cumsum": lambda binding, x: running(partial(ieee.add, _format(binding)), 0.0, x),
    "reduce_max": lambda binding, x: each_row(partial(reduce, ieee.maximum), x),
    "argmax": lambda binding, x: each_row(_argmax, x),
}


def _held(binding: Binding, *operands: np.ndarray) -> np.ndarray:
    """The result as this backend holds it: floats are in their carrier, with the one NaN pattern."""
    with np.errstate(invalid="ignore"):  # Widening a signalling NaN raises the flag.
        values, dtype = np.asarray(_FLOAT[binding.op](binding, *operands)), binding.var.dtype
        if not is_float(dtype):
            return values.astype(dtype)
        carried = values.astype(np.float64 if dtype == FLOAT64.dtype else np.float32)
        carried[np.isnan(carried)] = np.nan
        return carried


ROUNDED = by_type(dict.fromkeys(_FLOAT, _held), DISCRETE) | MOVES
