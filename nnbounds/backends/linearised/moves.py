"""Steps that only bring in, move or choose floats."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from nnbounds.arith.directed import Floats, plus
from nnbounds.arith.intervals import ONE, Interval
from nnbounds.backends.decided import Decided, gather_undecided
from nnbounds.backends.linearised import terms
from nnbounds.backends.linearised.adjoints import Deviation, Term
from nnbounds.backends.linearised.bounded import Bounded, assembled
from nnbounds.backends.local_error import LocalError
from nnbounds.backends.movement import MOVES
from nnbounds.backends.pinned import PINNED
from nnbounds.ir.program import Binding

SHORTCUTS: dict[str, Callable[[Binding, Deviation], Term] | None] = {
    "reshape": lambda binding, operand: terms.reshaped(operand, binding.var.sizes),
    "transpose": lambda binding, operand: terms.transposed(operand, binding.params["perm"]),
    "broadcast": lambda binding, operand: terms.scaled(operand, ONE, binding.var.sizes)[0],
    **dict.fromkeys(("slice", "concat", "gather"), None),
}
"""For each movement, a quicker term than `terms.picked`, or None if it takes or adds elements along an axis."""


def given(model: LocalError, real: Interval, uncertainty: Floats = 0.0) -> Bounded:
    """A constant or an input. Minus infinity is a mask, and a subnormal may be flushed."""
    error = plus(uncertainty, model.flushing(real.widened(uncertainty) if np.any(uncertainty) else real))
    if np.isfinite(real.mag).all():
        return Bounded(real, np.broadcast_to(error, real.shape))
    masked = real.upper == -np.inf
    error = np.where(np.isfinite(real.mag), error, np.where(masked, 0.0, np.inf))
    return Bounded(real, error, masked=masked if masked.any() else None)


def converted_constant(binding: Binding, model: LocalError, x: Bounded) -> Bounded:
    """A stored constant, rounded as in the pinned run. No wider format is further from it.

    One that rounds to minus infinity is a mask for every member. If an earlier step moved it by e, the float nearest
    to it is still no further from the stored value than the rounded one is, plus 2e. Rounding is monotone, so
    only a constant under the smallest normal can be flushed.
    """
    carrier = np.float64 if binding.args[0].dtype == np.float64 else np.float32
    rounded = PINNED["cast"](binding, x.real.mid.astype(carrier)).astype(np.float64)
    masked = x.mask | ((rounded == -np.inf) & ~model.fits(x.floats.mig))
    bounded = np.isfinite(rounded) & ((x.error == 0) | model.fits(x.floats.mag))
    error = np.maximum(plus(x.real.distance_from(rounded), x.error, x.error), model.flushing(x.real))
    error = np.where(masked, 0.0, np.where(bounded, error, np.inf))
    return Bounded(x.real, error, masked=masked if masked.any() else None)


def moved(binding: Binding, operands: Sequence[Bounded], indices: Decided | None = None) -> Bounded:
    move: Callable[..., np.ndarray] = partial(MOVES[binding.op], binding)
    if indices is not None:
        move = partial(move, indices=indices.filled(0))
    if len(operands) == 1:
        real = operands[0].real.moved(move)
    else:
        real = Interval(move(*(x.real.lower for x in operands)), move(*(x.real.upper for x in operands)))
    masked = move(*(x.mask for x in operands)) if any(x.masked is not None for x in operands) else None
    error = move(*(x.error for x in operands))
    blind = None if indices is None else gather_undecided(binding, indices)
    if blind is not None:
        return Bounded(real, np.where(blind, np.inf, error), masked=None if masked is None else masked & ~blind)
    linear = [_term(binding, move, operands, at, x.deviation) for at, x in enumerate(operands) if x.deviation]
    if not linear:
        return Bounded(real, error, masked=masked)
    local = move(*(np.zeros_like(x.error) if x.deviation else x.error for x in operands))
    return Bounded(real, error, Deviation(tuple(linear), None, local, error), masked=masked)


def _term(
    binding: Binding, move: Callable[..., np.ndarray], operands: Sequence[Bounded], at: int, operand: Deviation
) -> Term:
    if shortcut := SHORTCUTS[binding.op]:
        return shortcut(binding, operand)

    def alone(x: np.ndarray) -> np.ndarray:
        return move(
            *(x if place == at else np.zeros(other.error.shape, x.dtype) for place, other in enumerate(operands))
        )

    return terms.picked(operand, alone)


def selected(real: Interval, condition: Decided, chosen: Bounded, otherwise: Bounded) -> Bounded:
    """Where members may differ on the condition, each has one branch's float, and the real value is one's too."""
    shape = real.shape
    linear, local, error, masked = [], np.zeros(shape), np.zeros(shape), np.zeros(shape, bool)
    for x, taken in ((chosen, condition.values & ~condition.mask), (otherwise, ~condition.values & ~condition.mask)):
        error, masked = np.where(taken, x.error, error), masked | (taken & x.mask)
        if x.deviation is None:
            local = np.where(taken, x.error, local)
        else:
            linear.append(terms.scaled(x.deviation, Interval.point(taken), shape)[0])
    if condition.undecided is not None:
        apart = plus(
            (chosen.real - otherwise.real).mag, np.maximum(chosen.unmasked().error, otherwise.unmasked().error)
        )
        local = np.where(condition.undecided, apart, local)
    result = assembled(real, linear, np.where(np.isfinite(error), local, np.inf))
    return replace(result, masked=masked if masked.any() else None)
