"""Rules for sums and matrix products."""

from dataclasses import dataclass

import numpy as np

from nnbounds.arith.directed import dot, sum_above, up
from nnbounds.arith.intervals import Interval
from nnbounds.backends.local_error import LocalError
from nnbounds.backends.ranges.rounding import inside, sum_error, whole
from nnbounds.backends.ranges.values import PossibleFault
from nnbounds.ir.program import Binding
from nnbounds.semantics.formats import FORMATS, is_float
from nnbounds.semantics.profiles import Profile


@dataclass(frozen=True, eq=False)
class Envelope:
    """Each row x has |x_j| ≤ scale_j × |z_j| + shift_j for some z whose norm of this order is at most 1."""

    order: int
    scale: np.ndarray
    shift: np.ndarray


@dataclass(frozen=True, eq=False)
class Terms:
    """The terms of a product: bounds on their exact sum, and on the sum of their magnitudes."""

    exact: Interval
    size: np.ndarray
    positive: np.ndarray
    """Where no term is negative."""

    def within(self, size: np.ndarray) -> "Terms":
        size = np.fmin(self.size, size)
        return Terms(self.exact.within(-size, size), size, self.positive)


def _along(x: np.ndarray, axis: int, count: int) -> np.ndarray:
    shape = list(x.shape)
    shape[axis] = count
    return np.ascontiguousarray(np.broadcast_to(x, shape))


def boxed_terms(x: Interval, w: Interval, count: int) -> Terms:
    """With v = v⁺ − v⁻, x w = x⁺w⁺ + x⁻w⁻ − x⁺w⁻ − x⁻w⁺, and each part lies between the parts of the ends."""

    def parts(v: Interval, axis: int) -> list[tuple[np.ndarray, np.ndarray]]:
        lower, upper = _along(v.lower, axis, count), _along(v.upper, axis, count)
        return [(np.maximum(lower, 0), np.maximum(upper, 0)), (np.maximum(-upper, 0), np.maximum(-lower, 0))]

    def times(a: tuple[np.ndarray, np.ndarray], b: tuple[np.ndarray, np.ndarray]) -> Interval:
        return Interval(np.maximum(dot(a[0], b[0], direction=-1), 0), dot(a[1], b[1]))

    (x_plus, x_minus), (w_plus, w_minus) = parts(x, -1), parts(w, -2)
    exact = times(x_plus, w_plus) + times(x_minus, w_minus) - times(x_plus, w_minus) - times(x_minus, w_plus)
    size = dot(_along(x.mag, -1, count), _along(w.mag, -2, count))
    positive = (x.lower >= 0).all(-1, keepdims=True) & (w.lower >= 0).all(-2, keepdims=True)
    return Terms(exact.within(-size, size), size, np.asarray(positive))


def enveloped_size(envelope: Envelope, w: Interval, count: int) -> np.ndarray:
    """By Hölder's inequality, Σ|x_j w_j| ≤ ‖scale × w‖ + Σ shift_j |w_j|, in the dual norm."""
    sizes = _along(w.mag, -2, count)
    scale, shift = (_along(x.reshape(1, -1), -1, count) for x in (envelope.scale, envelope.shift))
    if envelope.order == 1:
        norm = up(scale.max() * sizes.max(-2, keepdims=True))
    else:
        norm = up(np.sqrt(dot(up(scale * scale), up(sizes * sizes))))
    return sum_above(norm, dot(shift, sizes))


def accumulated(binding: Binding, profile: Profile, terms: Terms, bias: float | None = None) -> Interval:
    """The computed sum is within γ × Σ|terms| of the exact one, and no partial sum is larger than (1 + γ) Σ|terms|.

    A bias may be one more term. Its share of the error is put here, and the addition that follows adds its value.
    The parts of a split sum are the terms of a second one, in a half format.
    """
    if not is_float(binding.var.dtype):
        return whole(binding, terms.exact)
    format = FORMATS[binding.var.dtype]
    size = terms.size if bias is None else sum_above(terms.size, bias)
    error = sum_error(binding, binding.terms + (bias is not None), profile).at(size)
    partial = sum_above(size, error)
    if not np.all(partial <= format.largest):
        raise PossibleFault(binding, f"a partial sum may overflow {format.name}", Interval(-partial, partial))
    if split := binding.params.get("split"):
        parts = partial if split.biased else sum_above(terms.size, error)
        rounding = LocalError.of(binding, profile).splitting_error(split, binding.terms)
        more = np.full_like(parts, np.inf) if rounding is None else rounding.at(parts)
        if not np.all(sum_above(parts, more) <= split.format.largest):
            raise PossibleFault(
                binding, f"a part of a split sum may overflow {split.format.name}", Interval(-parts, parts)
            )
        error = sum_above(error, more)
    least = np.where(terms.positive & (bias is None), 0, -np.inf)
    return inside(binding, terms.exact.widened(error).within(least, np.inf), format, profile)
