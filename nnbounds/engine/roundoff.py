"""The round-off error of a tensor: the pinned run less the enclosure of the real value."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nnbounds.arith.balls.algebra import add, mul, sub
from nnbounds.arith.balls.tensor import Balls
from nnbounds.arith.directed import rounded_up, up
from nnbounds.arith.intervals import Interval
from nnbounds.arith.kinds import FINITE, UNDEFINED, UNKNOWN
from nnbounds.arith.reals import Reals
from nnbounds.certificate.claims import MASKED_BELOW, Tolerance
from nnbounds.engine.refine import missing_bits, per_input_maximum
from nnbounds.semantics.formats import FLOAT64, FORMATS, Format


def _sizes(x: Balls) -> tuple[np.ndarray, np.ndarray]:
    """Lower and upper bounds on |x|."""
    ends = Interval(*x.bounds().outward())
    return ends.mig, ends.mag


def estimates(real: Reals, counted: np.ndarray | bool = True) -> np.ndarray:
    """Near the real values, and 0 where they may be 0. Minus infinity is kept, for masks.

    Any other value that is not finite is NaN, and so is an element that is not counted.
    """
    ends = Interval.of_reals(real)
    return np.where(counted, np.where(ends.lower > 0, ends.lower, np.minimum(ends.upper, 0)), np.nan)


def largest_magnitude(real: Reals, format: Format, counted: np.ndarray | bool = True) -> tuple[np.ndarray, np.ndarray]:
    """For each input, bounds on the largest finite, unmasked entry, or the smallest normal if that is more."""
    return _chosen_magnitude(_magnitudes(real, counted), format)


def _magnitudes(real: Reals, counted: np.ndarray | bool) -> np.ndarray:
    """[whether there is one, lower bound, upper bound] of the largest finite entry, without masks and with them."""
    finite = counted & (real.kinds == FINITE)
    sizes = _sizes(real.balls)
    masked = (sizes[0] > -MASKED_BELOW) & (real.balls.leading_digit() < 0)

    def largest(taken: np.ndarray) -> list[np.ndarray]:
        return [per_input_maximum(taken, False), *(per_input_maximum(np.where(taken, x, 0), 0) for x in sizes)]

    plain = largest(finite & ~masked)
    return np.array([plain, largest(finite) if masked.any() else plain], np.float64)


def _chosen_magnitude(magnitudes: np.ndarray, format: Format) -> tuple[np.ndarray, np.ndarray]:
    _, low, high = np.maximum(np.where(magnitudes[0, 0] > 0, *magnitudes), format.smallest_normal)
    return low, high


def missing_relative_bits(real: Reals, format: Format, bits: int, counted: np.ndarray | bool = True) -> np.ndarray:
    """As `missing_bits`, for a width of 2^-bits of the largest magnitude."""
    return missing_bits(real, np.log2(largest_magnitude(real, format, counted)[0]) - bits, counted)


@dataclass(frozen=True, eq=False)
class Extent:
    """All that a tensor's bound depends on. Each figure is a maximum, for each input, so parts of a tensor combine."""

    dtype: np.dtype
    errors: np.ndarray
    """Lower and upper bounds on the largest error."""
    magnitudes: np.ndarray
    width: np.ndarray
    """No enclosure is wider than 2 to this power."""

    @staticmethod
    def joined(parts: Sequence["Extent"]) -> "Extent":
        each = zip(*((part.errors, part.magnitudes, part.width) for part in parts), strict=True)
        return Extent(parts[0].dtype, *(np.max(figures, axis=0) for figures in each))

    @cached_property
    def _magnitude(self) -> tuple[np.ndarray, np.ndarray]:
        return _chosen_magnitude(self.magnitudes, self._format)

    @property
    def _format(self) -> Format:
        return FORMATS.get(self.dtype, FLOAT64)

    @cached_property
    def missing_bits(self) -> np.ndarray:
        """Enclosures no wider than 2^-14 × u × the largest magnitude make every bound here tight: with the
        slack of `stored_bounds`, a bound is then under 1.01 × the error + 2^-12 × u × that magnitude."""
        allowed = np.frexp(self._magnitude[0])[1] - 1 - self._format.precision - 14
        return np.asarray(self.width - allowed)

    def stored_bounds(self) -> tuple[list[float | None], np.ndarray]:
        """Each input's largest error × 1.005 + 2^-13 × u × the largest magnitude, rounded up to four digits.

        Also where the two ends of the enclosure give different digits. Elsewhere the bound is the same at
        every precision, so that certificates do not depend on the machine or on how the work was divided.
        """
        ends = []
        for largest, magnitude in zip(self.errors, self._magnitude, strict=True):
            if self.dtype in FORMATS:
                # The result is at least `largest` whatever the rounding. The next float up keeps its shortest
                # decimal form above `largest` too, even among subnormals.
                with np.errstate(over="ignore", under="ignore"):
                    slack = np.minimum(magnitude, FLOAT64.largest) * (2.0**-13 * self._format.unit_roundoff)
                    largest = up(largest * 1.005 + slack)
            ends.append([rounded_up(x) for x in largest.tolist()])
        return ends[1], np.array([low != high for low, high in zip(*ends, strict=True)], bool)


@dataclass(frozen=True, eq=False)
class Roundoff:
    """Axis 0 counts inputs. An element that is not `counted` has no error and no magnitude."""

    floats: np.ndarray
    real: Reals
    dtype: np.dtype
    counted: np.ndarray | bool = True

    @cached_property
    def computed(self) -> Reals:
        return Reals.exactly(self.floats) if self.dtype in FORMATS else Reals.of_integers(self.floats)

    @cached_property
    def difference(self) -> Balls:
        """Float less real, where both are finite."""
        return sub(self.computed.balls, self.real.balls, self.real.balls.limbs + 3)

    @cached_property
    def both_finite(self) -> np.ndarray:
        return self.counted & (self.computed.kinds == FINITE) & (self.real.kinds == FINITE)

    @cached_property
    def interval(self) -> tuple[np.ndarray, np.ndarray]:
        """Lower and upper bounds on each |float − real|. Equal infinities differ by 0, and other values by
        infinity from an infinity or a NaN. Nothing is claimed beside a real value that is undefined or unknown."""
        lower, upper = _sizes(self.difference)
        if self.both_finite.all():
            return lower, upper
        silent = (self.real.kinds == UNDEFINED) | (self.real.kinds == UNKNOWN)
        apart = self.computed.kinds != self.real.kinds
        return (
            np.where(self.both_finite, lower, np.where(self.counted & apart & ~silent, np.inf, 0)),
            np.where(self.both_finite, upper, np.where(self.counted & (apart | silent), np.inf, 0)),
        )

    @cached_property
    def extent(self) -> Extent:
        errors = np.array([per_input_maximum(end, 0) for end in self.interval])
        width = missing_bits(self.real, np.zeros(()), self.counted)
        return Extent(self.dtype, errors, _magnitudes(self.real, self.counted), width)

    @cached_property
    def estimates(self) -> np.ndarray:
        return estimates(self.real)

    @property
    def counted_rows(self) -> np.ndarray:
        """The rows along the last axis that have a counted element."""
        return np.asarray(np.broadcast_to(self.counted, self.floats.shape).any(-1, keepdims=True))

    @property
    def has_rows(self) -> bool:
        return self.floats.ndim >= 2 and self.floats.shape[-1] > 0

    @property
    def missing_bits(self) -> np.ndarray:
        return self.extent.missing_bits

    def stored_bounds(self) -> tuple[list[float | None], np.ndarray]:
        return self.extent.stored_bounds()

    def within(self, tolerance: Tolerance) -> tuple[np.ndarray, np.ndarray]:
        """For each input, whether every element is proved within the tolerance, and whether one is proved not."""
        limbs = self.difference.limbs + 3
        allowed = Balls.exactly(tolerance.atol)
        if tolerance.rtol:
            allowed = add(allowed, mul(Balls.exactly(tolerance.rtol), abs(self.real.balls), limbs), limbs)
        margin = sub(allowed, abs(self.difference), limbs).bounds()
        lower, upper = self.interval
        holds = np.where(self.both_finite, margin.lower >= 0, upper == 0)
        fails = np.where(self.both_finite, margin.upper < 0, lower == np.inf)
        return ~per_input_maximum(~holds, False), per_input_maximum(fails, False)


def largest_bound(bounds: Iterable[float | None]) -> float | None:
    """None, for no bound, is the largest."""
    return max(bounds, key=lambda bound: np.inf if bound is None else bound)


def all_finite(errors: Iterable[Roundoff]) -> np.ndarray:
    """For each input, whether every float is finite, counted or not."""
    return np.asarray(np.all([~per_input_maximum(~np.isfinite(error.floats), False) for error in errors], axis=0))
