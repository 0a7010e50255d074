"""The real meaning in rational arithmetic: the slow, obvious twin of the fast real backend.

A float tensor is an array of `RationalInterval | Special` objects, and any other tensor is `Decided`. Every rule
applies a scalar operation of `nnbounds.arith.rational`, and so inherits its inclusion rule.
"""

from collections.abc import Callable
from fractions import Fraction
from functools import partial, reduce

import numpy as np

from nnbounds.arith.rational import RationalInterval, Real, Special, functions, interval
from nnbounds.backends.decided import DECIDED, Decided, gather_undecided, usable_indices
from nnbounds.backends.discrete import TOO_LARGE, by_type
from nnbounds.backends.movement import MOVES
from nnbounds.backends.scalarwise import each_element, each_product, each_row, elementwise, running
from nnbounds.ir.evaluate import Rule
from nnbounds.ir.program import BOOL, Binding
from nnbounds.semantics.formats import is_float

Tensor = np.ndarray | Decided


def _exact(floats: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return each_element(interval.from_float, np.asarray(floats).astype(np.float64))


def _decided(answers: np.ndarray, dtype: np.dtype) -> Decided:
    """From an array of answers, with None where there is none."""
    undecided = each_element(lambda answer: answer is None, answers).astype(bool)
    return Decided(np.where(undecided, 0, answers).astype(dtype), undecided)


def _predicate(function: Callable[..., bool | None]) -> Rule:
    return lambda binding, *operands: _decided(each_element(function, *operands), BOOL)


def _cast(binding: Binding, x: Tensor) -> Tensor:
    """An undecided integer is not bounded by its type."""
    dtype = binding.var.dtype
    if isinstance(x, Decided):
        anything = RationalInterval(Fraction(0), Fraction(1)) if x.values.dtype == BOOL else Special.UNKNOWN
        return each_element(lambda n, undecided: anything if undecided else RationalInterval.point(n), x.values, x.mask)
    if is_float(dtype):
        return x
    if dtype == BOOL:
        return _decided(each_element(interval.is_nonzero, x), dtype)
    whole = _decided(each_element(_whole_part, x), np.dtype(object))
    return Decided.holding(whole.values, dtype, whole.undecided)


def _whole_part(x: Real) -> int | None:
    return interval.truncate(x, -TOO_LARGE, TOO_LARGE) if isinstance(x, RationalInterval) else None


def _select(binding: Binding, condition: Decided, chosen: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
    """Under an undecided condition the result is one of the branches, so it lies in their hull."""

    def choose(undecided: bool, holds: bool, a: Real, b: Real) -> Real:
        return interval.hull(a, b) if undecided else a if holds else b

    return each_element(choose, condition.mask, condition.values, chosen, otherwise)


def _gather(binding: Binding, x: np.ndarray, indices: Decided) -> np.ndarray:
    indices = usable_indices(binding, indices)
    taken = MOVES["gather"](binding, x, indices.filled(0))
    undecided = gather_undecided(binding, indices)
    return taken if undecided is None else np.where(undecided, np.array(Special.UNKNOWN, object), taken)


def _at(bits: int, function: Callable[..., Real]) -> Callable[..., Real]:
    return lambda *operands: function(*operands, bits)


def _float_rules(bits: int) -> dict[str, Rule]:
    add, multiply = _at(bits, interval.add), _at(bits, interval.multiply)
    zero: Real = interval.ZERO

    def dot(row: list[Real], column: list[Real]) -> Real:
        return reduce(add, map(multiply, row, column), zero)

    return {
        "input": lambda binding, fed: _exact(fed),
        "constant": lambda binding: _exact(binding.params["value"]),
        "literal": lambda binding: np.array(functions.literal(binding.params["name"], bits), object),
        **MOVES,
        "gather": _gather,
        "select": _select,
        "cast": _cast,
        "neg": elementwise(interval.negate),
        "abs": elementwise(interval.absolute),
        "floor": elementwise(interval.floor),
        **{op: elementwise(_at(bits, enclose)) for op, enclose in functions.ENCLOSURES.items()},
        "add": elementwise(add),
        "sub": elementwise(_at(bits, interval.subtract)),
        "mul": elementwise(multiply),
        "div": elementwise(_at(bits, interval.divide)),
        "pow": elementwise(_at(bits, functions.power)),
        "fma": elementwise(lambda a, b, c: add(multiply(a, b), c)),
        "max": elementwise(interval.maximum),
        "min": elementwise(interval.minimum),
        "less": _predicate(interval.less),
        "equal": _predicate(interval.equal),
        "is_nan": _predicate(interval.is_undefined),
        "matmul": lambda binding, a, b: each_product(dot, a, b),
        "sum": lambda binding, x: each_row(lambda row: reduce(add, row, zero), x),
        "cumsum": lambda binding, x: running(add, zero, x),
        "reduce_max": lambda binding, x: each_row(partial(reduce, interval.maximum), x),
        "argmax": lambda binding, x: _decided(each_row(interval.argmax, x), binding.var.dtype),
    }


def rational_rules(bits: int) -> dict[str, Rule]:
    """The rule table. Results that are not rational are enclosed between ends of `bits` significant bits."""
    return by_type(_float_rules(bits), DECIDED)
