"""Between floats and integers. An element is undecided unless every member has the real meaning's value."""

from __future__ import annotations

import numpy as np

from nnbounds.arith.directed import plus
from nnbounds.arith.intervals import Interval
from nnbounds.backends.decided import Decided
from nnbounds.backends.linearised.bounded import Bounded, assembled
from nnbounds.backends.linearised.reductions import contenders
from nnbounds.backends.linearised.rounding import Rounding
from nnbounds.ir.program import BOOL, Binding


def decided(binding: Binding, real: Decided, *operands: Bounded) -> Decided:
    """For less, equal, is_nan, argmax and a cast from floats."""
    x = operands[0].unmasked()
    if binding.op == "is_nan":
        agreed = np.isfinite(operands[0].error)
    elif binding.op == "argmax":
        agreed = (contenders(x).sum(-1, keepdims=True) == 1) | (x.error == 0).all(-1, keepdims=True)
    elif binding.op != "cast":
        a, b = operands
        agreed = _under(a, b) | _under(b, a) | (x.error + b.unmasked().error == 0) | (_bottom(a) & _bottom(b))
    elif binding.var.dtype == BOOL:
        agreed = (x.floats.mig > 0) | (x.error == 0)
    else:
        agreed = (np.trunc(x.floats.lower) == np.trunc(x.floats.upper)) | (x.error == 0)
    return Decided(real.values, real.mask | ~agreed)


def _under(a: Bounded, b: Bounded) -> np.ndarray:
    """Where a < b in the reals and in every member. A mask's real value may be finite, and is in `floats` too."""
    return np.asarray((a.floats.upper < b.floats.lower) & ~b.mask)


def _bottom(x: Bounded) -> np.ndarray:
    """Where x is minus infinity in the reals and in every member."""
    return np.asarray(x.mask & (x.floats.upper == -np.inf))


def misread(binding: Binding, x: Bounded, masking: bool) -> np.ndarray:
    """The elements of an operand that a decision may fault on: a NaN, or an infinity unless the step is `masking`.

    A computed operand that may be NaN has lost its bound already, so this need only find the stored ones.
    """
    if binding.op == "is_nan":
        return np.zeros(x.error.shape, bool)
    return np.asarray(np.isnan(x.real.mag) if masking else ~np.isfinite(x.unmasked().error))


def from_integers(rounding: Rounding, real: Interval, x: Decided) -> Bounded:
    error = np.where(rounding.holds(real), 0.0, rounding.nearest(real))
    if x.undecided is None:
        return assembled(real, [], error)
    if x.values.dtype != BOOL:
        return assembled(real, [], np.where(x.undecided, np.inf, error))
    either = Interval.between(0, 1).where(x.undecided, real)
    return assembled(either, [], np.where(x.undecided, plus(1.0), error))
