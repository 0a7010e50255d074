"""The facts behind the range of a sum or a matrix product. Sums over weights are exact."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from nnbounds.ir.program import Binding
from nnbounds.proof.ranges.known import Known
from nnbounds.proof.ranges.terms import Unsupported, limits, real, split_loss, sum_loss, whole
from nnbounds.semantics.formats import FORMATS, is_float
from nnbounds.semantics.profiles import Profile

_ENTRIES_AT_ONCE = 1 << 17


def _digits(x: np.ndarray, bits: int) -> Iterator[tuple[np.ndarray, int]]:
    """Arrays of integers under 2^bits, with exponents, that add up to x. Each subtraction drops leading bits only."""
    while largest := x.max(initial=0):
        exponent = math.frexp(largest)[1] - bits
        digits = np.floor(np.ldexp(x, -exponent))
        x = x - np.ldexp(digits, exponent)
        yield digits, exponent


def exact_product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """a @ b as fractions, for finite entries that are not negative.

    Every partial sum of a product of digits is an integer under 2^53, so float64 gives it exactly in any order.
    """
    bits = (53 - a.shape[-1].bit_length()) // 2
    result = np.zeros((*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]), object)
    left = list(_digits(a, bits))
    step = max(_ENTRIES_AT_ONCE * b.shape[-1] // max(b.size, 1), 1)
    for start in range(0, b.shape[-1] if left else 0, step):
        right = _digits(np.ascontiguousarray(b[..., start : start + step]), bits)
        parts = [(x @ y, own + other) for y, other in right for x, own in left]
        if parts:
            lowest = min(exponent for _, exponent in parts)
            total = sum(part.astype(np.int64).astype(object) << (exponent - lowest) for part, exponent in parts)
            result[..., start : start + step] = total * np.array(Fraction(2) ** lowest, object)
    return result


def root_above(x: Fraction) -> Fraction:
    """Within 2^-80 of the root. It is a hint: the solver checks that its square is at least x."""
    places = max(80 + (x.denominator.bit_length() - x.numerator.bit_length()) // 2, 0)
    return Fraction(math.isqrt(math.ceil(x * 4**places)) + 1, 2**places) if x else x


@dataclass(frozen=True, eq=False)
class Rows:
    """Rows whose entries are at most growth × (scale × |z| + shift + lost × (scale + 1)), for ‖z‖ ≤ radius."""

    order: int
    radius: float
    growth: str
    lost: str
    scale: np.ndarray
    shift: np.ndarray


@dataclass(frozen=True, eq=False)
class Sum:
    """`x` @ `w`, where what is known of the left operand is its ends, its `rows`, or both."""

    binding: Binding
    profile: Profile
    x: Known | None
    w: Known
    rows: Rows | None = None
    bias: float | None = None
    floor: str | None = None

    def definitions(self) -> Iterator[tuple[str, str]]:
        """The terms that every entry shares."""
        if is_float(self.binding.var.dtype):
            loss = sum_loss(self.binding, self.binding.terms + (self.bias is not None), self.profile)
            yield from (("relative", loss.relative), ("absolute", loss.absolute))
        if "split" in self.binding.params:
            loss = split_loss(self.binding, self.profile)
            yield from (("split_relative", loss.relative), ("split_absolute", loss.absolute))
        if self.rows:
            yield from (("growth", self.rows.growth), ("lost", self.rows.lost))

    def facts(self, claim: Known) -> Iterator[str]:
        boxed = self._boxed(self.x) if self.x else []
        columns = [claim.lower, claim.upper, *boxed, *(self._norms(self.rows) if self.rows else [])]
        for lo, hi, *numbers in zip(*(x.flat for x in np.broadcast_arrays(*columns)), strict=True):
            yield self._fact(f"{real(float(lo))} {real(float(hi))}", numbers[: len(boxed)], numbers[len(boxed) :])

    def _product(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        left = np.broadcast_to(a, (*a.shape[:-1], self.binding.terms))
        return exact_product(left, np.broadcast_to(b, (*b.shape[:-2], self.binding.terms, b.shape[-1])))

    def _boxed(self, x: Known) -> list[np.ndarray]:
        """The least and greatest exact sums, the sum of magnitudes, and whether no term is negative."""
        w = self.w

        def greatest(low: np.ndarray, high: np.ndarray) -> np.ndarray:
            signed = ((1, high, w.upper), (1, -low, -w.lower), (-1, low, -w.upper), (-1, -high, w.lower))
            parts = (sign * self._product(np.maximum(a, 0), np.maximum(b, 0)) for sign, a, b in signed if (a > 0).any())
            return np.asarray(sum(parts, np.zeros((), object)))

        positive = (x.lower >= 0).all(-1, keepdims=True) & (w.lower >= 0).all(-2, keepdims=True)
        ends = [-greatest(-x.upper, -x.lower), greatest(x.lower, x.upper)]
        return [*ends, self._product(x.sizes, w.sizes), np.asarray(positive)]

    def _norms(self, rows: Rows) -> list[np.ndarray]:
        """For each column: ‖scale × w‖ in the dual norm, squared for order 2; Σ shift |w|; and Σ scale |w| + Σ |w|."""
        sizes = self.w.sizes
        vectors = np.stack(np.broadcast_arrays(rows.shift, rows.scale, np.ones(self.binding.terms)))
        sums = self._product(vectors, sizes)
        if rows.order == 1:
            norm = np.frompyfunc(Fraction, 1, 1)(sizes.max(-2, keepdims=True)) * Fraction(rows.scale.max())
        else:
            norm = self._product(_squares(rows.scale)[None], _squares(sizes))
        return [norm, sums[..., :1, :], sums[..., 1:2, :] + sums[..., 2:, :]]

    def _fact(self, claimed: str, boxed: list, norms: list) -> str:
        dtype = self.binding.var.dtype
        conditions, sizes = [], [real(boxed[2])] if boxed else []
        if self.rows:
            norm = root_above(Fraction(norms[0])) if self.rows.order == 2 else norms[0]
            if self.rows.order == 2:
                conditions.append(f"(>= (* {real(norm)} {real(norm)}) {real(norms[0])})")
            spread = f"(* {real(self.rows.radius)} {real(norm)}) {real(norms[1])} (* lost {real(norms[2])})"
            sizes.append(f"(* growth (+ {spread}))")
        low, high = (f"(most {real(boxed[0])} (- S))", f"(least {real(boxed[1])} S)") if boxed else ("(- S)", "S")
        if is_float(dtype):
            format, total = FORMATS[dtype], f"(+ S {real(self.bias or 0.0)})"
            error = f"(+ (* relative {total}) absolute)"
            conditions.append(f"(<= (+ {total} {error}) {real(format.largest)})")
            if split := self.binding.params.get("split"):
                parts = f"(+ {total if split.biased else 'S'} {error})"
                more = f"(+ (* split_relative {parts}) split_absolute)"
                conditions.append(f"(<= (+ {parts} {more}) {real(split.format.largest)})")
                error = f"(+ {error} {more})"
            low, high = f"(- {low} {error})", f"(+ {high} {error})"
            if boxed and boxed[3] and self.bias is None:
                low = f"(most {low} 0.0)"
            if self.floor:
                low = f"(most {low} {self.floor})"
            conditions.append(f"(directed {low} {high} {claimed} {limits(format, self.profile)})")
        else:
            conditions.append(whole(self.binding, f"{low} {high}", claimed))
        size = sizes[0] if len(sizes) == 1 else f"(least {' '.join(sizes)})"
        return f"(let ((S {size})) (and true {' '.join(conditions)}))"


def _squares(x: np.ndarray) -> np.ndarray:
    """Exact for a value of float32, and else rounded up. One too large for float64 makes the step fail."""
    exact = x.astype(np.float32) == x
    squares = x * x if exact.all() else np.where(exact, x * x, np.nextafter(x * x, np.inf))
    if not np.isfinite(squares).all():
        raise Unsupported("a weight is too large to square")
    return np.asarray(squares)
