"""The errors of matrix products, sums and maxima. A bias may be one more term of a product's sums."""

from dataclasses import dataclass, replace

import numpy as np

from nnbounds.arith.directed import Floats, dot, plus, row_sums, running_sums
from nnbounds.arith.intervals import ONE, ZERO, Interval
from nnbounds.backends.linearised import terms
from nnbounds.backends.linearised.bounded import Bounded, assembled
from nnbounds.backends.local_error import LocalError
from nnbounds.ir.allowances.products import Split


@dataclass(frozen=True, eq=False)
class DotProducts:
    """Sums of `count` products x, with Σ|x| ≤ total and |Σx| ≤ result in every member."""

    model: LocalError
    count: int
    total: np.ndarray
    result: np.ndarray
    narrowing: np.ndarray
    """What reading the operands in the profile's format may change of each sum."""
    split: Split | None

    def reshaped(self, shape: tuple[int, ...]) -> "DotProducts":
        total, result, narrowing = (
            np.broadcast_to(x, self.total.shape).reshape(shape) for x in (self.total, self.result, self.narrowing)
        )
        return replace(self, total=total, result=result, narrowing=narrowing)

    def error(self, bias: Interval | None = None) -> np.ndarray:
        """What rounding does to each sum, whether or not the bias is among its terms."""
        if bias is None:
            error = self.model.sum(self.count, self.total, self.result, True)
        else:
            error = self.model.biased_sum(self.count, self.total, self.result, bias)
        if self.split is None:
            return error
        beside = plus(error, bias.mag if bias is not None and self.split.biased else 0.0)
        return plus(
            error, self.model.splitting(self.split, self.count, plus(self.total, beside), plus(self.result, beside))
        )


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


def matmul(
    model: LocalError, real: Interval, a: Bounded, b: Bounded, bias: Interval | None, split: Split | None = None
) -> tuple[Bounded, DotProducts]:
    """ã b̃ − a b = d_a b + a d_b + d_a d_b. `bias` may be one more term of each sum."""
    shape = real.shape
    linear, local = [], dot(a.error, b.error)
    if a.deviation is None:
        local = plus(local, dot(a.error, b.real.mag))
    else:
        term, left_out = terms.times_matrix(a.deviation, b.real, shape)
        linear.append(term)
        local = plus(local, left_out)
    if b.deviation is None:
        local = plus(local, dot(a.real.mag, b.error))
    else:
        term, left_out = terms.matrix_times(a.real, b.deviation, shape)
        linear.append(term)
        local = plus(local, left_out)
    left, right = a.floats.mag, b.floats.mag
    narrowing = np.zeros(())
    if model.operand_format:
        lost_left, lost_right = model.narrowing(a.floats), model.narrowing(b.floats)
        right = plus(right, lost_right)
        lost = dot(lost_left, right), dot(left, lost_right)
        local, narrowing = plus(local, *lost), plus(*lost)
        left = plus(left, lost_left)
    result = plus(real.mag, local, *(term.spread for term in linear))
    sums = DotProducts(model, left.shape[-1], dot(left, right), result, narrowing, split)
    sound = np.isfinite(left).all(-1, keepdims=True) & np.isfinite(right).all(-2, keepdims=True)
    return assembled(real, linear, np.where(sound, plus(local, sums.error(bias)), np.inf)), sums


def total(model: LocalError, real: Interval, x: Bounded, running: bool = False) -> Bounded:
    """A sum, or every running sum."""
    add = running_sums if running else row_sums
    carried = add(x.error)
    own = model.sum(x.error.shape[-1], add(x.floats.mag), plus(real.mag, carried))
    if x.deviation is None:
        return assembled(real, [], plus(carried, own))
    return assembled(real, [terms.accumulated(x.deviation) if running else terms.summed(x.deviation)], own)


def contenders(x: Bounded) -> np.ndarray:
    """The elements that may be the greatest of their row, in the reals or in some member."""
    return np.asarray(~(x.floats.upper < x.floats.lower.max(-1, keepdims=True)))


def row_maximum(model: LocalError, real: Interval, x: Bounded) -> Bounded:
    """The error lies between the least and the greatest of the contenders' errors, unless the result is flushed.

    A row of masks gives a mask. In any other row no member picks one, so the real meaning must not either.
    """
    possible, masked = contenders(x), np.asarray(x.mask.all(-1, keepdims=True))
    errors = np.where(x.mask & ~masked, np.inf, x.error)
    widest = np.where(possible, errors, 0.0).max(-1, keepdims=True)
    flushed = model.flushing(real.widened(widest))
    if x.deviation is None:
        result = assembled(real, [], plus(widest, flushed))
    else:
        clear = possible.sum(-1, keepdims=True) == 1
        winner = possible & clear
        term = terms.picked(x.deviation, lambda y: np.where(winner, y, 0).sum(-1, keepdims=True))
        result = assembled(real, [term], plus(np.where(clear & np.isfinite(widest), 0.0, widest), flushed))
    return replace(result, masked=masked if masked.any() else None)
