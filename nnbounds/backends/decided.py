"""Integers and booleans in the real meaning, where a decision on floats may be beyond the precision."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from nnbounds.backends.discrete import DISCRETE, TOO_LARGE, outside, true_integers
from nnbounds.backends.movement import MOVES
from nnbounds.ir.evaluate import Rule
from nnbounds.ir.primitives import primitives_with
from nnbounds.ir.program import BOOL, Binding


@dataclass(frozen=True, eq=False)
class Decided:
    """A tensor that equals `values` wherever `undecided` is not set. Elsewhere it could be anything."""

    values: np.ndarray
    """The true integers. From a step on that leaves its type, they are Python integers."""
    undecided: np.ndarray | None = None
    """A mask with the shape of `values`. A mask that marks nothing is stored as None."""
    fixed: bool = False
    """Whether it comes from constants alone. It is then structure, which wraps round as in a float run."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "values", np.asarray(self.values))
        if self.undecided is not None:
            mask = np.broadcast_to(self.undecided, self.values.shape)
            object.__setattr__(self, "undecided", mask if mask.any() else None)

    @staticmethod
    def holding(values: np.ndarray, dtype: np.dtype, undecided: np.ndarray | None = None) -> "Decided":
        """From true integers, which are given the type `dtype` if it holds them all."""
        if not outside(dtype, values).any():
            return Decided(values.astype(dtype), undecided)
        values = values.astype(object)
        unfollowed = np.asarray((values <= -TOO_LARGE) | (values >= TOO_LARGE))
        return Decided(np.where(unfollowed, 0, values), unfollowed if undecided is None else unfollowed | undecided)

    @property
    def overflowed(self) -> bool:
        """Whether a step on the way left its type, so that a float run may have other values here."""
        return bool(self.values.dtype == object)

    def without(self, unknown: np.ndarray) -> "Decided":
        """With these elements undecided too. Their mask may be larger, and then the values are stretched."""
        values, undecided = np.broadcast_arrays(self.values, self.mask | unknown)
        return Decided(values, undecided)

    def in_type(self, dtype: np.dtype) -> "Decided":
        """Undecided wherever the type cannot hold it."""
        if not self.overflowed:
            return self
        lost = outside(dtype, self.values)
        return Decided(np.where(lost, 0, self.values).astype(dtype), self.mask | lost)

    @property
    def mask(self) -> np.ndarray:
        """`undecided`, always as an array."""
        return np.broadcast_to(False, self.values.shape) if self.undecided is None else self.undecided

    def filled(self, placeholder: int) -> np.ndarray:
        """The values, with `placeholder` where they are undecided: a harmless index or divisor."""
        if self.undecided is None:
            return self.values
        return np.where(self.undecided, self.values.dtype.type(placeholder), self.values)


def usable_indices(binding: Binding, indices: Decided) -> Decided:
    """After an overflow, an index that is out of range is no fault of the input: it only gives no value."""
    if not indices.overflowed:
        return indices
    length = binding.args[0].sizes[binding.params["axis"]]
    return indices.without((indices.values < -length) | (indices.values >= length))


def gather_undecided(binding: Binding, indices: Decided) -> np.ndarray | None:
    """The mask of the elements of a gather's result that an undecided index chose.

    Gather the values with `indices.filled(0)`, since an undecided entry need not be in range.
    """
    if indices.undecided is None:
        return None
    axis, batch, shape = binding.params["axis"], binding.params["batch"], indices.undecided.shape
    between, after = (1,) * (axis - batch), (1,) * (binding.args[0].rank - axis - 1)
    spread = indices.undecided.reshape(shape[:batch] + between + shape[batch:] + after)
    return np.broadcast_to(spread, binding.var.sizes)


# Each of these marks every result element that another value of an undecided operand could change.


def _any_operand(*operands: Decided) -> np.ndarray:
    return reduce(np.logical_or, (x.mask for x in operands))


def _unless_settled_by(value: bool, a: Decided, b: Decided) -> np.ndarray:
    """One decided False settles `and`, and one decided True settles `or`."""
    settled = ((a.values == value) & ~a.mask) | ((b.values == value) & ~b.mask)
    return (a.mask | b.mask) & ~settled


def _selected(condition: Decided, chosen: Decided, otherwise: Decided) -> np.ndarray:
    """An undecided condition does no harm where both branches are decided and equal."""
    open_choice = chosen.mask | otherwise.mask | (chosen.values != otherwise.values)
    return np.where(condition.mask, open_choice, np.where(condition.values, chosen.mask, otherwise.mask))


def _any_in_row(x: Decided) -> np.ndarray:
    return np.asarray(x.mask.any(-1, keepdims=True))


_SPREAD: dict[str, Callable[..., np.ndarray]] = {
    **dict.fromkeys(primitives_with("elementwise", "on_integers"), _any_operand),
    **dict.fromkeys(("sum", "reduce_max", "argmax"), _any_in_row),
    "and": partial(_unless_settled_by, False),
    "or": partial(_unless_settled_by, True),
    "select": _selected,
    "cumsum": lambda x: np.logical_or.accumulate(x.mask, axis=-1),
    "matmul": lambda a, b: _any_in_row(a) | b.mask.any(-2, keepdims=True),
}


def _source(binding: Binding, *fed: np.ndarray) -> Decided:
    return Decided(DISCRETE[binding.op](binding, *fed), fixed=not fed)


def _with_usable_divisors(binding: Binding, a: Decided, b: Decided) -> tuple[Decided, Decided]:
    """Likewise for a division by zero after an overflow, which the float run did not meet."""
    return a, b.without(b.values == 0 if binding.op == "div" else (a.values == 0) & (b.values < 0))


def _compute(binding: Binding, *operands: Decided) -> Decided:
    """The placeholder is 1, so that an undecided entry is never blamed for a division by zero."""
    dtype, primitive = binding.var.dtype, binding.primitive
    overflowed, fixed = any(x.overflowed for x in operands), all(x.fixed for x in operands)
    if overflowed and primitive.singular:
        operands = _with_usable_divisors(binding, *operands)
    undecided = None if all(x.undecided is None for x in operands) else _SPREAD[binding.op](*operands)
    values = [x.filled(1) for x in operands]
    if fixed or dtype == BOOL or not (primitive.wrapping or overflowed):
        return Decided(DISCRETE[binding.op](binding, *values), undecided, fixed)
    result = Decided.holding(true_integers(binding, *values), dtype, undecided)
    return Decided(result.values.astype(object), result.undecided) if overflowed else result


def _move(binding: Binding, *operands: Decided) -> Decided:
    move = partial(MOVES[binding.op], binding)
    values = move(*(x.values for x in operands))
    if all(x.undecided is None for x in operands):
        return Decided(values, fixed=all(x.fixed for x in operands))
    return Decided(values, move(*(x.mask for x in operands)))


def _gather(binding: Binding, x: Decided, indices: Decided) -> Decided:
    indices = usable_indices(binding, indices)
    take = partial(MOVES["gather"], binding, indices=indices.filled(0))
    values, chosen_blindly = take(x.values), gather_undecided(binding, indices)
    if x.undecided is None:
        return Decided(values, chosen_blindly, x.fixed and indices.fixed)
    moved = take(x.undecided)
    return Decided(values, moved if chosen_blindly is None else moved | chosen_blindly)


DECIDED: dict[str, Rule] = {
    "input": _source,
    "constant": _source,
    "iota": _source,
    **dict.fromkeys(_SPREAD, _compute),
    **dict.fromkeys(MOVES, _move),
    "gather": _gather,
}
"""The rules for bindings that are `is_discrete`."""
