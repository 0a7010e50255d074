"""The real meaning, enclosed in multi-precision balls.

A float tensor is `Reals`, or a plain array while it is still exactly what was stored or fed: so an embedding
table is never converted, and weights are sliced once. Integers and booleans are `Decided`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nnbounds.arith import reals
from nnbounds.arith.balls.constants import literal
from nnbounds.arith.balls.tensor import EITHER, NEGATIVE, ZERO, all_reals, choosing, number, replaced
from nnbounds.arith.correct_rounding import small_integer
from nnbounds.arith.fixed.ellipsoids import Ellipsoids
from nnbounds.arith.fixed.tensor import Fixed
from nnbounds.arith.kinds import UNDEFINED, UNKNOWN
from nnbounds.arith.reals import Reals
from nnbounds.backends.decided import DECIDED, Decided, gather_undecided, usable_indices
from nnbounds.backends.discrete import by_type
from nnbounds.backends.movement import MOVES
from nnbounds.ir.evaluate import Rule
from nnbounds.ir.primitives import FUNCTIONS
from nnbounds.ir.program import BOOL, Binding
from nnbounds.semantics.formats import is_float

Floats = Reals | np.ndarray


def enclosed(x: Floats | Fixed | Ellipsoids | Decided) -> Reals:
    """An undecided integer may have no value at all, as when an infinity is cast to it."""
    if isinstance(x, Decided):
        exact = Reals.of_integers(x.values)
        is_flag = x.values.dtype == BOOL
        return Reals(replaced(exact.balls, x.mask, all_reals())) if is_flag else exact.marked(x.mask, UNKNOWN)
    if isinstance(x, Fixed | Ellipsoids):
        return Reals(x.as_balls())
    return x if isinstance(x, Reals) else Reals.exactly(x)


def _arithmetic(operation: Callable[..., Reals]) -> Rule:
    return lambda binding, limbs, *operands: operation(*map(enclosed, operands), limbs)


def _moved(move: Callable[..., np.ndarray], *operands: Any) -> Floats:
    if not all(isinstance(x, np.ndarray) for x in operands):
        return reals.moved(move, *map(enclosed, operands))
    if len({x.dtype for x in operands}) > 1:  # a cast between floats leaves its operand as it was
        operands = tuple(x.astype(np.float64) for x in operands)
    return move(*operands)


def _move(binding: Binding, limbs: int, *operands: Floats) -> Floats:
    return _moved(partial(MOVES[binding.op], binding), *operands)


def _gather(binding: Binding, limbs: int, x: Floats, indices: Decided) -> Floats:
    indices = usable_indices(binding, indices)
    result = _moved(partial(MOVES["gather"], binding, indices=indices.filled(0)), x)
    blind = gather_undecided(binding, indices)
    return result if blind is None else enclosed(result).marked(blind, UNKNOWN)


def _select(binding: Binding, limbs: int, condition: Decided, chosen: Floats, otherwise: Floats) -> Floats:
    result = _moved(choosing(condition.values), chosen, otherwise)
    if condition.undecided is None:
        return result
    return reals.where(condition.undecided, reals.hull(enclosed(chosen), enclosed(otherwise), limbs), enclosed(result))


def _cast(binding: Binding, limbs: int, x: Floats | Decided) -> Floats | Decided:
    target = binding.var.dtype
    if isinstance(x, Decided):
        short = x.undecided is None and bool((np.abs(x.values.astype(np.float64)) <= 2**24).all())
        return x.values.astype(np.float32) if short else enclosed(x)
    if is_float(target):
        return x
    if target != BOOL:
        whole, undecided = reals.truncated(enclosed(x))
        return Decided.holding(whole, target, undecided)
    sign = reals.compare(enclosed(x), Reals(number(0)))
    return Decided(sign != ZERO, sign == EITHER)


def _power(binding: Binding, limbs: int, x: Floats, y: Floats) -> Floats:
    n = small_integer(y) if isinstance(y, np.ndarray) else None
    if n is None:
        return reals.power(enclosed(x), enclosed(y), limbs)
    result, shape = reals.integer_power(enclosed(x), n, limbs), binding.var.sizes
    return reals.moved(lambda a: np.broadcast_to(a, a.shape[: a.ndim - len(shape)] + shape), result)


def _comparison(wanted: int, binding: Binding, limbs: int, a: Floats, b: Floats) -> Decided:
    sign = reals.compare(enclosed(a), enclosed(b))
    return Decided(sign == wanted, sign == EITHER)


def _is_nan(binding: Binding, limbs: int, x: Floats) -> Decided:
    kinds = enclosed(x).kinds
    return Decided(kinds == UNDEFINED, kinds == UNKNOWN)


def _matmul(binding: Binding, limbs: int, a: Floats, b: Floats) -> Reals:
    if isinstance(b, np.ndarray):
        return reals.times_floats(enclosed(a), b, limbs)
    return reals.matmul(enclosed(a), b, limbs)


ON_FLOATS: dict[str, Rule] = {
    "input": lambda binding, limbs, fed: fed,
    "constant": lambda binding, limbs: binding.params["value"],
    "literal": lambda binding, limbs: Reals(literal(binding.params["name"], limbs)),
    **dict.fromkeys(MOVES, _move),
    "gather": _gather,
    "select": _select,
    "cast": _cast,
    **{op: _arithmetic(partial(reals.unary, op)) for op in ("neg", "abs", "floor", *FUNCTIONS)},
    **{op: _arithmetic(partial(reals.binary, op)) for op in ("add", "sub", "mul", "max", "min")},
    "div": _arithmetic(reals.divide),
    "pow": _power,
    "fma": _arithmetic(lambda a, b, c, limbs: reals.binary("add", reals.binary("mul", a, b, limbs), c, limbs)),
    "less": partial(_comparison, NEGATIVE),
    "equal": partial(_comparison, ZERO),
    "is_nan": _is_nan,
    "matmul": _matmul,
    "sum": _arithmetic(reals.total),
    "cumsum": _arithmetic(reals.cumsum),
    "reduce_max": _arithmetic(reals.row_maximum),
    "argmax": lambda binding, limbs, x: Decided(*reals.argmax(enclosed(x))),
}
"""`rule(binding, limbs, *operands)`"""


def real_rules(limbs: Callable[[Binding], int]) -> dict[str, Rule]:
    """`limbs` gives each binding's precision, which decides how narrow its enclosure is and nothing else."""

    def at_its_precision(binding: Binding, *operands: Any) -> Any:
        return ON_FLOATS[binding.op](binding, limbs(binding), *operands)

    return by_type(dict.fromkeys(ON_FLOATS, at_its_precision), DECIDED)
