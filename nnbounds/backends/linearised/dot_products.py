"""The rounding of a matrix product's sums, of which a bias may be one more term."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from nnbounds.arith.directed import Floats, plus
from nnbounds.arith.intervals import ONE, ZERO, Interval
from nnbounds.backends.linearised import terms
from nnbounds.backends.linearised.bounded import Bounded, assembled
from nnbounds.backends.local_error import LocalError


@dataclass(frozen=True, eq=False)
class DotProducts:
    """Sums of `count` products x, with Σ|x| ≤ total and |Σx| ≤ result in every member."""

    model: LocalError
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
            return self.model.sum(self.count, self.total, self.result, True)
        return self.model.biased_sum(self.count, self.total, self.result, bias)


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
