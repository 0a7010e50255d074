"""What is proved about one float tensor, and how a step's parts are put together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nnbounds.arith.directed import Floats, or_infinite, plus
from nnbounds.arith.intervals import Interval
from nnbounds.backends.linearised.adjoints import Deviation, Term, back_substituted


@dataclass(frozen=True, eq=False)
class Expansion:
    """For each element, d = linear × t + quadratic × t² ± rest, where t is the error of `root` at that element."""

    root: Deviation
    linear: Interval
    quadratic: Interval
    rest: np.ndarray


@dataclass(frozen=True, eq=False)
class Bounded:
    """Where `error` is finite, every member has a finite value within it of the real one, and met no fault there."""

    real: Interval
    error: np.ndarray
    deviation: Deviation | None = None
    """How the error comes from earlier ones. Without it, the elements' errors count as unrelated."""
    expansion: Expansion | None = None
    masked: np.ndarray | None = None
    """Where every member has minus infinity instead. There `error` only bounds what the inputs' uncertainty does to
    the real value."""

    @cached_property
    def floats(self) -> Interval:
        """Holds the real value and every member's."""
        return self.real.widened(self.error) if self.error.any() else self.real

    @property
    def mask(self) -> np.ndarray:
        return np.broadcast_to(False, self.error.shape) if self.masked is None else self.masked

    @cached_property
    def unbounded(self) -> bool:
        """Whether there are elements, and none has a bound."""
        return bool(self.error.size) and not np.isfinite(self.error).any()

    def unmasked(self) -> "Bounded":
        """For a step that cannot take a mask."""
        if self.masked is None:
            return self
        return Bounded(self.real, np.where(self.masked, np.inf, self.error))

    def tightened(self) -> "Bounded":
        if self.deviation is None or not self.deviation.terms or self.unbounded or not self.error.size:
            return self
        tight = np.minimum(self.error, back_substituted(self.deviation))
        error = np.where(np.isfinite(self.error), tight, np.inf)
        return Bounded(self.real, error, replace(self.deviation, bound=error), masked=self.masked)


def assembled(
    real: Interval, terms: Sequence[Term], local: Floats, *, shift: np.ndarray | None = None, at_most: Floats = np.inf
) -> Bounded:
    """The tensor whose error is within `local` of the terms plus the shift, and also no more than `at_most`."""
    shape = real.shape
    local = np.broadcast_to(or_infinite(local), shape)
    if shift is not None:
        shift = np.broadcast_to(shift, shape) if shift.any() else None
    total = plus(local, 0.0 if shift is None else np.abs(shift), *(term.spread for term in terms))
    error = np.where(np.isfinite(local), np.fmin(or_infinite(total), at_most), np.inf)
    return Bounded(real, error, Deviation(tuple(terms), shift, local, error) if error.any() else None)
