"""The rounding of a matrix product's sums, of which a bias may be one more term."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from nnbounds.arith.directed import Floats, plus, times
from nnbounds.arith.intervals import ONE, ZERO, Interval
from nnbounds.backends.linearised import terms
from nnbounds.backends.linearised.bounded import Bounded, assembled
from nnbounds.backends.linearised.rounding import Rounding


@dataclass(frozen=True, eq=False)
class DotProducts:
    """Sums of `count` products x, with Σ|x| ≤ total and |Σx| ≤ result in every member."""

    rounding: Rounding
    count: int
    total: np.ndarray
    result: np.ndarray
    narrowing: np.ndarray
    """What reading the operands in the profile's format may change of each sum."""

    def reshaped(self, shape: tuple[int, ...]) -> DotProducts:
        total, result, narrowing = (
            np.broadcast_to(x, self.total.shape).reshape(shape) for x in (self.total, self.result, self.narrowing)
        )
        return replace(self, total=total, result=result, narrowing=narrowing)

    def error(self, bias: Interval | None = None) -> np.ndarray:
        """What rounding does to each sum, whether or not the bias is among its terms."""
        if bias is None:
            return self.rounding.sum(self.count, self.total, self.result, True)
        error = self.rounding.sum(self.count + 1, plus(self.total, bias.mag), plus(self.result, bias.mag), True)
        return error if np.isfinite(error).all() else np.where(np.isfinite(error), error, self._absorbed(bias))

    def _absorbed(self, bias: Interval) -> np.ndarray:
        """For a bias b at the end of the format's range, such as a mask of −3.4e38.

        If b is a float, the float nearest b + y is within 2|y| of b, in this format and any wider one. Let X bound
        the sizes of the computed sums that join b, taken together. After k additions the sum is within 2^k X of b.
        If that fits the format, nothing overflows or nears zero, and the error is at most 2^k X + Σ|x|.
        """
        rounding = self.rounding
        relative, absolute = rounding.sum_error(self.count + 1, True)
        joined = plus(self.total, times(self.total, relative), absolute)
        drift = times(joined, np.ldexp(1.0, rounding.profile.additions(self.count + 1)))
        extreme = rounding.holds(bias) & (bias.mag > 0.75 * rounding.format.largest)
        sound = extreme & rounding.fits(plus(bias.mag, drift)) & (not rounding.profile.truncate)
        return np.where(sound, plus(drift, self.total), np.inf)


def as_term(bias: Bounded) -> Interval:
    """A mask makes the sum minus infinity wherever it joins, so only the other terms can overflow."""
    return bias.floats if bias.masked is None else ZERO.where(bias.masked, bias.floats)


def summed_again(product: Bounded, sums: DotProducts, bias: Interval, casts: Floats) -> Bounded:
    """The product as an addition sees it that takes the sums afresh, with the bias among their terms.

    That sum less the bias, and the value that other readers see, are each near the exact product of the same
    operands. `casts` is what the second has lost to conversions since.
    """
    apart = plus(sums.error(bias), sums.error(), sums.narrowing, sums.narrowing, casts)
    real = product.real.moved(lambda x: np.broadcast_to(x, apart.shape))
    if product.deviation is None:
        return assembled(real, [], plus(product.error, apart))
    term = terms.scaled(product.deviation, ONE, apart.shape)[0]
    return assembled(real, [term], np.where(np.isfinite(product.error), apart, np.inf))
