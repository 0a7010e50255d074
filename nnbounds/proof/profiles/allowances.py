"""How far a member's result may be from the exact result on its own operands.

Each raises `NoAffineForm` if the result may overflow.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from flint import arb

from nnbounds.proof.common.rounding import rounded
from nnbounds.proof.profiles.curves import as_floats
from nnbounds.proof.profiles.forms import Form, NoAffineForm, up
from nnbounds.semantics.formats import FLOAT64, OPERAND_FORMATS, Format
from nnbounds.semantics.profiles import EXP_REACH, Profile


@cache
def _compounded(unit: float, count: int) -> float:
    """At least (1 + unit)^count − 1."""
    middle, radius = as_floats((count * arb(unit).log1p()).expm1())
    return float(up(float(middle + radius)))


def _require_finite(fits: np.ndarray) -> None:
    if not np.all(fits):
        raise NoAffineForm("a member may overflow")


def _reaches_under(x: Form, limit: float) -> np.ndarray:
    return np.asarray((x.lower < limit) & (x.upper > -limit))


@dataclass(frozen=True)
class Allowances:
    profile: Profile
    format: Format

    @property
    def _underflow(self) -> float:
        """The most that a result under the smallest normal loses."""
        return self.format.smallest_normal if self.profile.flush else self.format.smallest_subnormal

    def flushed(self, x: np.ndarray) -> np.ndarray:
        return np.where(self.profile.flush & (np.abs(x) < self.format.smallest_normal), np.abs(x), 0.0)

    def is_kept(self, x: Form) -> np.ndarray:
        """Where all members have one float, which no rounding or flushing changes."""
        return np.asarray((x.radius == 0) & (rounded(x.near, self.format) == x.near) & (self.flushed(x.near) == 0))

    def rounding(self, exact: Form) -> np.ndarray:
        """By the lemmas "spacing" and "nearest". What is under the largest float plus half a step rounds to it."""
        format = self.format
        half_step = 0.0 if format == FLOAT64 else format.largest_spacing / 2
        _require_finite(exact.size < format.largest + half_step)
        small = np.where(_reaches_under(exact, format.smallest_normal), np.minimum(exact.size, self._underflow), 0.0)
        return np.maximum(up(exact.size * format.unit_roundoff), small)

    def rounding_of(self, exact: np.ndarray, nearest: np.ndarray) -> np.ndarray:
        """For a known number, by the lemma "nearer": no wider format takes it further than `nearest` is."""
        _require_finite(np.isfinite(nearest))
        vanishes = (self.flushed(exact) > 0) | (self.flushed(nearest) > 0)
        moved = np.where(nearest == exact, 0.0, up(np.abs(nearest - exact)))
        return np.maximum(moved, np.where(vanishes, np.abs(exact), 0.0))

    def addition(self, exact: Form, a: Form, b: Form) -> np.ndarray:
        """By the lemma "nearer": if a is a float, then a + b is rounded by at most |b|."""
        error, normal = self.rounding(exact), ~_reaches_under(exact, self.format.smallest_normal)
        for kept, other in ((a, b), (b, a)):
            error = np.where(normal & self.is_kept(kept), np.minimum(error, other.size), error)
        return error

    def flushing(self, x: Form) -> np.ndarray:
        """Of a result that is not rounded."""
        flushes = self.profile.flush & _reaches_under(x, self.format.smallest_normal)
        return np.where(flushes, np.minimum(x.size, self.format.smallest_normal), 0.0)

    def function(self, op: str, exact: Form, operand: Form | None = None) -> np.ndarray:
        """The profile's own formula, with the lemma "spacing" for an ulp. Then the result may be flushed."""
        allowed, format = self.profile.functions.of(op), self.format
        ulp = np.maximum(up(exact.size * (2 * format.unit_roundoff)), format.smallest_subnormal)
        error = up(allowed.ulps * ulp + allowed.units * format.unit_roundoff + allowed.normals * format.smallest_normal)
        if op == "exp" and operand and format != FLOAT64:
            error = up(error + exact.size * np.minimum(operand.size, EXP_REACH) * (self.profile.exp_growth * 2.0**-23))
        result = Form.around(exact.centre, exact.radius).widened(error)
        _require_finite(result.size <= format.largest)
        return up(error + self.flushing(result))

    def rescaling(self, weights: Form) -> np.ndarray:
        """An online softmax multiplies a weight by up to n − 1 more exponentials, which are at most 1.

        Their arguments and its own add up to x − max(x), and are rounded, and grow an exp's error, no more in all than
        that is and does. What is left for each is the exp's other errors, the product's rounding, and underflow.
        """
        allowed, format, more = self.profile.functions.exp, self.format, weights.centre.shape[-1] - 1
        each = up((2 * allowed.ulps + (4 if self.profile.truncate else 1)) * format.unit_roundoff)
        relative = _compounded(float(up(each * (1 + 4 * format.unit_roundoff))), more)
        fixed = allowed.ulps * format.smallest_subnormal + allowed.units * format.unit_roundoff
        lost = up(fixed + allowed.normals * format.smallest_normal + 2 * self._underflow)
        relative = float(up(relative + (1 + relative) * _compounded(self._underflow, more)))
        return up(weights.size * relative + (1 + relative) * _compounded(float(lost), more))

    def narrowing(self, x: Form) -> np.ndarray:
        """An operand of a matrix product goes to a neighbour in the profile's format, or is flushed."""
        narrow = Allowances(self.profile, OPERAND_FORMATS[self.profile.operands or ""])
        _require_finite(x.size <= narrow.format.largest)
        small = np.where(_reaches_under(x, narrow.format.smallest_normal) & (x.size > 0), narrow._underflow, 0.0)
        return np.maximum(up(x.size * (2 * narrow.format.unit_roundoff)), small)

    def summation(self, terms: int, sizes: np.ndarray, result: np.ndarray, products: bool) -> np.ndarray:
        """For a sum with Σ|x| ≤ sizes and |Σx| ≤ result, in any tree. It is the lesser of two bounds.

        The lemma "one more addition" gives the first, by induction on the depth. Each of under 2n results may also
        underflow. By "partial sums", no result exceeds (sizes + result) ÷ 2 plus the first bound, and each of the
        n − 1 additions loses a unit of that at most. The lemma "aligned terms" gives the unit for truncation.
        """
        unit = self.format.unit_roundoff * (4 if self.profile.truncate else 1)
        relative = _compounded(unit, self.profile.additions(terms) + products)
        underflow = up(2 * terms * (1 + relative) * self._underflow)
        by_depth = up(sizes * relative + underflow)
        greatest = up((sizes + np.minimum(result, sizes)) / 2 + by_depth)
        _require_finite(greatest <= self.format.largest)
        by_count = up(greatest * (max(terms - 1, 0) * unit) + sizes * (products * unit) + underflow)
        return np.minimum(by_depth, by_count)

    def splitting(self, parts: int, format: Format, sizes: np.ndarray, result: np.ndarray) -> np.ndarray:
        """The parts of a split sum are rounded to nearest in that format, and added there in any tree."""
        plain = replace(self.profile, truncate=False, sum_depth=None)
        return Allowances(plain, format).summation(parts, sizes, result, True)
