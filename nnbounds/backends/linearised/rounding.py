"""The local error of one step in any member: its result less the exact result on the same operands.

Each bound is infinite where the step may overflow.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nnbounds.arith.directed import TINY, Floats, compounded, growth, over, plus, times
from nnbounds.arith.intervals import ONE, Interval
from nnbounds.semantics.formats import FLOAT64, Format
from nnbounds.semantics.profiles import Profile


@dataclass(frozen=True)
class Rounding:
    profile: Profile
    format: Format

    @property
    def unit(self) -> float:
        return self.format.unit_roundoff

    @property
    def floor(self) -> float:
        """At least what is lost of a result under the smallest normal."""
        return max(self.format.smallest_normal if self.profile.flush else self.format.smallest_subnormal, TINY)

    @property
    def accumulating_unit(self) -> float:
        """Truncation loses up to 2u of an addition's result, and 2u of its largest term."""
        return 4 * self.unit if self.profile.truncate else self.unit

    def fits(self, size: np.ndarray) -> np.ndarray:
        """Whether numbers up to `size` round to finite ones: those under the largest float plus half an ulp do."""
        margin = 0.0 if self.format == FLOAT64 else self.unit * 2.0**self.format.max_exponent
        return np.asarray(size < self.format.largest + margin)

    def holds(self, x: Interval) -> np.ndarray:
        """Where x is one number that no member changes by rounding or flushing."""
        kept = x.lower.astype(self.format.dtype).astype(np.float64) == x.lower
        return np.asarray(kept & x.is_point & np.isfinite(x.lower) & (self.flushing(x) == 0))

    def flushing(self, x: Interval) -> np.ndarray:
        """What flushing may take from a value in x."""
        if not self.profile.flush:
            return np.zeros(())
        small = self._may_underflow(x)
        return np.where(small, np.minimum(x.mag, self.floor), 0.0) if small.any() else np.zeros(())

    def _may_underflow(self, x: Interval) -> np.ndarray:
        return np.asarray(x.mig < self.format.smallest_normal)

    def nearest(self, exact: Interval) -> np.ndarray:
        """|e| ≤ u|y| for a normal y, and else at most |y| and the floor."""
        underflow = np.where(self._may_underflow(exact), np.minimum(exact.mag, self.floor), 0.0)
        return np.where(self.fits(exact.mag), np.maximum(times(exact.mag, self.unit), underflow), np.inf)

    def quotient(self, exact: Interval, numerator: Interval, denominator: Interval) -> np.ndarray:
        """x × (1/y + e) is within |x||e| of x/y, and is then rounded."""
        if not self.profile.reciprocal:
            return self.nearest(exact)
        first = self.nearest(ONE / denominator)
        carried = np.where(np.isfinite(first), times(numerator.mag, first), np.inf)
        return plus(carried, self.nearest(exact.widened(carried)))

    def function_error(self, function: str) -> tuple[np.ndarray, np.ndarray]:
        """(r, a) with |e| ≤ r|f| + a: an ulp is at most 2u|f| plus the smallest subnormal."""
        allowed, format = self.profile.functions.of(function), self.format
        absolute = plus(
            times(allowed.ulps, format.smallest_subnormal),
            times(allowed.units, self.unit),
            times(allowed.normals, format.smallest_normal),
        )
        return times(allowed.ulps, 2 * self.unit), absolute

    def function(self, function: str, exact: Interval) -> np.ndarray:
        relative, absolute = self.function_error(function)
        error = plus(times(exact.mag, relative), absolute)
        error = plus(error, self.flushing(exact.widened(error)))
        return np.where(plus(exact.mag, error) <= self.format.largest, error, np.inf)

    def sum_error(self, terms: int, products: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """(r, a) with |e| ≤ r Σ|terms| + a: a term is rounded once for each addition that it passes through."""
        relative = growth(self.accumulating_unit, self.profile.additions(terms) + products)
        return relative, times(plus(1.0, relative), 2.0 * terms, self.floor)

    def sum(self, terms: int, total_size: np.ndarray, result_size: np.ndarray, products: bool = False) -> np.ndarray:
        """For terms with Σ|x| ≤ total_size and |Σx| ≤ result_size, in any tree that the profile allows.

        No subset of the terms sums to more than M = (Σ|x| + |Σx|) ÷ 2 in size. So if E is the bound of `sum_error`,
        no partial sum exceeds M + E, and the n − 1 additions lose at most u(M + E) each. That halves E for long chains.
        """
        relative, absolute = self.sum_error(terms, products)
        by_depth = plus(times(total_size, relative), absolute)
        partial = plus(np.minimum(times(plus(total_size, result_size), 0.5), total_size), by_depth)
        rounded = plus(times(partial, max(terms - 1.0, 0.0)), total_size if products else 0.0)
        error = np.minimum(by_depth, plus(times(rounded, self.accumulating_unit), absolute))
        return np.where(partial <= self.format.largest, np.where(total_size == 0, 0.0, error), np.inf)

    def one_pass_variance(self, terms: int, squares: Floats) -> np.ndarray:
        """How far mean(x²) − mean(x)² may be from the mean square of the centred row, given Σx² ≤ squares.

        Let M be the exact mean(x²), and let a computed mean of x or x² be within g × mean|·| + a. Since mean|x| ≤ √M,
        the formula is within ((1 + g)⁴ − 1)M of the variance. The mean square of the row less its computed mean is
        within ((1 + g)² − 1)M of that. The terms in a come to less than 16a(1 + g)⁶(1 + M + a).
        """
        summing, lost = self.sum_error(terms, products=True)
        squaring, floor = self.function_error("pow")
        relative = compounded(summing, squaring, growth(self.unit, 6))
        absolute = times(plus(lost, floor, times(self.floor, 6.0)), plus(1.0, relative))
        factor, mean = growth(relative, 6), over(squares, float(terms))
        error = plus(times(mean, factor), times(absolute, 16.0, plus(1.0, factor), plus(1.0, mean, absolute)))
        return np.where(plus(squares, times(error, float(terms))) <= self.format.largest, error, np.inf)
