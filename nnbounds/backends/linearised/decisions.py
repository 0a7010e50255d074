"""Between floats and integers. An element is undecided unless every member has the real meaning's value."""

import numpy as np

from nnbounds.arith.directed import plus
from nnbounds.arith.intervals import Interval
from nnbounds.backends.decided import Decided
from nnbounds.backends.discrete import outside
from nnbounds.backends.linearised.bounded import Bounded, assembled
from nnbounds.backends.linearised.reductions import contenders
from nnbounds.backends.local_error import LocalError
from nnbounds.ir.patterns.tracing import behind, keeps_order
from nnbounds.ir.program import BOOL, Binding, Program, Var
from nnbounds.semantics.formats import is_narrow

# Each of these four says where every member has the real meaning's value.


def tested_for_nan(binding: Binding, x: Bounded) -> np.ndarray:
    return np.asarray(np.isfinite(x.error))


def greatest(binding: Binding, x: Bounded) -> np.ndarray:
    x = x.unmasked()
    return np.asarray((contenders(x).sum(-1, keepdims=True) == 1) | (x.error == 0).all(-1, keepdims=True))


def compared(binding: Binding, a: Bounded, b: Bounded) -> np.ndarray:
    exact = a.unmasked().error + b.unmasked().error == 0
    return np.asarray(_under(a, b) | _under(b, a) | exact | (_bottom(a) & _bottom(b)))


def truncated(binding: Binding, x: Bounded) -> np.ndarray:
    """For a cast to integers or booleans."""
    x = x.unmasked()
    agreed = x.floats.mig > 0 if binding.var.dtype == BOOL else x.floats.moved(np.trunc).is_point
    return np.asarray(agreed | (x.error == 0))


def is_stored_infinity(program: Program, var: Var) -> bool:
    """Whether every member, and the real meaning, has +∞ throughout. That is above whatever has a bound."""
    origin, _ = behind(program, var, lambda step: keeps_order(step) and not is_narrow(step.var.dtype))
    return origin.op == "constant" and bool((origin.params["value"] == np.inf).all())


def _under(a: Bounded, b: Bounded) -> np.ndarray:
    """Where a < b in the reals and in every member. A mask's real value may be finite, and is in `floats` too."""
    return np.asarray((a.floats.upper < b.floats.lower) & ~b.mask)


def _bottom(x: Bounded) -> np.ndarray:
    """Where x is minus infinity in the reals and in every member."""
    return np.asarray(x.mask & (x.floats.upper == -np.inf))


def misread(binding: Binding, x: Bounded, masking: bool) -> np.ndarray:
    """The elements of an operand that a decision may fault on: a NaN, or an infinity unless the step is `masking`.

    A computed operand that may be NaN has no bound already, so this need only find the stored ones.
    """
    if not binding.primitive.may_fault:
        return np.zeros(x.error.shape, bool)
    return np.asarray(np.isnan(x.real.mag) if masking else ~np.isfinite(x.unmasked().error))


def may_overflow(binding: Binding, x: Bounded | Decided, result: Decided) -> np.ndarray:
    """The elements of a step to integers that may not fit in some member. `x` is its first operand.

    A decided result is in its type, and is every member's. Truncation is monotone, so the ends of floats decide.
    """
    if isinstance(x, Decided):
        return result.mask
    return np.asarray(outside(binding.var.dtype, x.floats.lower) | outside(binding.var.dtype, x.floats.upper))


def from_integers(model: LocalError, real: Interval, x: Decided) -> Bounded:
    error = model.rounding(real)
    if x.undecided is None:
        return assembled(real, [], error)
    if x.values.dtype != BOOL:
        return assembled(real, [], np.where(x.undecided, np.inf, error))
    either = Interval.between(0, 1).where(x.undecided, real)
    return assembled(either, [], np.where(x.undecided, plus(1.0), error))
