"""The local error of one step in any member of a profile: its result less the exact result on the same operands.

This is where each of a profile's freedoms has its price. A checker proves a bound again from prices of its own, so a
price here must not be under the checker's, however sound. That is why a sum has two, and why `SharpError` is apart.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import partial
from typing import Any, Self

import numpy as np

from nnbounds.arith.directed import (
    TINY,
    above,
    compounded,
    down,
    growth,
    on_grid,
    over,
    plus,
    product_above,
    row_sums,
    sum_above,
    sum_below,
    times,
    ulp,
    up,
)
from nnbounds.arith.intervals import ONE, Interval, exp_above, is_even, is_whole
from nnbounds.ir.allowances.products import Split
from nnbounds.ir.primitives import PRIMITIVES, primitives_with
from nnbounds.ir.program import Binding
from nnbounds.semantics.formats import FLOAT32, FLOAT64, FORMATS, OPERAND_FORMATS, Format
from nnbounds.semantics.profiles import EXP_REACH, Profile

DEAD_GAP = 2000.0
"""A softmax's score this far under another has a weight under 2^-1400, even after rounding their difference."""


@dataclass(frozen=True)
class Error:
    """|computed − exact| ≤ relative × size + absolute. The size is |exact|, or Σ|terms| for a sum."""

    relative: Fraction = Fraction(0)
    absolute: Fraction = Fraction(0)

    def __add__(self, other: Error) -> Error:
        return Error(self.relative + other.relative, self.absolute + other.absolute)

    def at(self, size: np.ndarray) -> np.ndarray:
        return sum_above(product_above(size, above(self.relative)), above(self.absolute))

    def floats(self) -> tuple[float, float]:
        """The two parts, for the fast upper bounds."""
        return above(self.relative), above(self.absolute + Fraction(TINY))


@dataclass(frozen=True)
class Function:
    """A library function's domain and error. Each test takes an interval for each operand."""

    undefined: Mapping[str, Callable[..., np.ndarray]] = field(default_factory=dict)
    """Each way to leave the domain, in words, and where the operands may do so."""
    never_negative: Callable[..., Any] = lambda *operands: False
    """Where no member's result is negative, whatever its error."""
    error: Error = Error()
    """Before any flushing. `LocalError.function` fills it in from the profile."""


LIBRARY = {
    "sqrt": Function({"the operand of a root may be negative": lambda x: x.lower < 0}, lambda x: True),
    "log": Function({"the operand of a logarithm may be 0 or negative": lambda x: x.lower <= 0}),
    "exp": Function(never_negative=lambda x: True),
    "pow": Function(
        {
            "0 may be raised to a negative power": lambda x, y: (x.mig == 0) & (y.lower < 0),
            "a negative number may be raised to a fractional power": lambda x, y: (x.lower < 0) & ~is_whole(y),
        },
        lambda x, y: is_even(y),
    ),
    **dict.fromkeys(("erf", "tanh", "sigmoid", "sin", "cos"), Function()),
}


@dataclass(frozen=True)
class LocalError:
    """For steps in one format. `exact` always holds the exact result on any member's operands.

    A method that returns an array bounds the error of each element, and is infinite where the step may overflow.
    One that returns an `Error` supposes that it does not.
    """

    profile: Profile
    format: Format

    @classmethod
    def of(cls, binding: Binding, profile: Profile) -> Self:
        return cls(profile, FORMATS[binding.var.dtype])

    @property
    def unit(self) -> float:
        return self.format.unit_roundoff

    @property
    def flush_limit(self) -> float:
        """A magnitude under this may become 0."""
        return self.format.smallest_normal if self.profile.flush else 0.0

    @property
    def underflow(self) -> float:
        """At least what is lost of a result under the smallest normal."""
        return max(self.flush_limit, self.format.smallest_subnormal, TINY)

    def fits(self, size: np.ndarray) -> np.ndarray:
        """Whether numbers up to `size` round to finite ones: those under the largest float plus half an ulp do."""
        margin = 0.0 if self.format == FLOAT64 else self.format.largest_spacing / 2
        return np.asarray(size < self.format.largest + margin)

    def holds(self, x: Interval) -> np.ndarray:
        """Where x is one number that no member changes by rounding or flushing."""
        kept = x.lower.astype(self.format.dtype).astype(np.float64) == x.lower
        return np.asarray(kept & x.is_point & np.isfinite(x.lower) & (self.flushing(x) == 0))

    def flushing(self, x: Interval) -> np.ndarray:
        """What flushing may take from a value in x."""
        small = x.mig < self.flush_limit
        return np.where(small, np.minimum(x.mag, self.flush_limit), 0.0) if small.any() else np.zeros(())

    def flushed(self, x: Interval) -> Interval:
        """Holds the values of x, flushed or not."""
        if not self.profile.flush:
            return x
        lower = np.where((x.lower > 0) & (x.lower < self.flush_limit), 0, x.lower)
        return Interval(lower, np.where((x.upper < 0) & (x.upper > -self.flush_limit), 0, x.upper))

    def step(self, op: str, exact: Interval, *operands: Interval) -> np.ndarray:
        """Of any elementwise primitive."""
        return ELEMENT_ERRORS[op](self, exact, *operands)

    def step_error(self, op: str) -> Error:
        """Of a function, or else of one rounding to nearest."""
        if PRIMITIVES[op].library:
            grown = Fraction(self._growth(op)) * Fraction(EXP_REACH)
            return self.function(op).error + Error(grown, Fraction(self.flush_limit))
        return Error(Fraction(self.unit), max(Fraction(self.flush_limit), Fraction(self.format.smallest_subnormal) / 2))

    def nearest(self, exact: Interval) -> np.ndarray:
        """|e| ≤ u|y| for a normal y, and else at most |y| and the underflow."""
        small = np.where(exact.mig < self.format.smallest_normal, np.minimum(exact.mag, self.underflow), 0.0)
        return np.where(self.fits(exact.mag), np.maximum(times(exact.mag, self.unit), small), np.inf)

    def rounding(self, exact: Interval) -> np.ndarray:
        """The same, but 0 for a known number that the format holds."""
        error = self.nearest(exact)
        return np.where(self.holds(exact), 0.0, error) if exact.is_point.any() else error

    def addition(self, exact: Interval, *terms: Interval) -> np.ndarray:
        """If b is a float, the float nearest a ± b is no further than ±b is. So a mask does not swamp a score."""
        error = self.rounding(exact)
        for a, b in (terms, terms[::-1]):
            if b.is_point.any():
                nearer = np.minimum(error, plus(a.mag, self.flushing(exact)))
                error = np.where(self.holds(b) & np.isfinite(error), nearer, error)
        return error

    def product(self, exact: Interval, a: Interval, b: Interval) -> np.ndarray:
        return self.rounding(exact)

    def quotient(self, exact: Interval, numerator: Interval, denominator: Interval) -> np.ndarray:
        """x × (1/y + e) is within |x||e| of x/y, and is then rounded. It is infinite too where y may be 0."""
        if not self.profile.reciprocal:
            return np.where(denominator.mig > 0, self.nearest(exact), np.inf)
        first = self.nearest(ONE / denominator)
        carried = np.where(np.isfinite(first), times(numerator.mag, first), np.inf)
        return plus(carried, self.nearest(exact.widened(carried)))

    def function(self, op: str) -> Function:
        """An ulp is at most 2u|f| plus the smallest subnormal."""
        ulps = Fraction(self.profile.functions.of(op).ulps)
        in_ulps = Error(2 * ulps * Fraction(self.unit), ulps * Fraction(self.format.smallest_subnormal))
        return replace(LIBRARY[op], error=in_ulps + Error(absolute=self._besides_ulps(op)))

    def _besides_ulps(self, op: str) -> Fraction:
        stated, normal = self.profile.functions.of(op), self.format.smallest_normal
        return Fraction(stated.units) * Fraction(self.unit) + Fraction(stated.normals) * Fraction(normal)

    def _growth(self, op: str) -> float:
        return up(self.profile.exp_growth * 2.0**-23).item() if self._grows(op) else 0.0

    def _grows(self, op: str) -> bool:
        return op == "exp" and self.profile.exp_growth > 0 and self.format != FLOAT64

    def grown(self, op: str, size: np.ndarray, x: Interval) -> np.ndarray:
        """What `exp_growth` adds to a function's error at x, where its exact magnitude is at most `size`."""
        return times(size, np.minimum(x.mag, EXP_REACH), self._growth(op)) if self._grows(op) else np.zeros(())

    def call(self, op: str, exact: Interval, *operands: Interval) -> np.ndarray:
        """Of a library function, whose result may then be flushed. It is infinite outside the domain too."""
        function = self.function(op)
        relative, absolute = function.error.floats()
        error = plus(times(exact.mag, relative), absolute, self.grown(op, exact.mag, operands[0]))
        error = plus(error, self.flushing(exact.widened(error)))
        bounded = plus(exact.mag, error) <= self.format.largest
        for outside in function.undefined.values():
            bounded = bounded & ~outside(*operands)
        return np.where(bounded, error, np.inf)

    @property
    def operand_format(self) -> Format | None:
        """What a matrix product may first round or truncate its operands to.

        One that was widened from a half format is no exception: a member may have skipped that rounding.
        """
        return OPERAND_FORMATS[self.profile.operands] if self.profile.operands and self.format == FLOAT32 else None

    def narrowing_error(self) -> Error:
        """Of reading an operand in that format. Truncation loses under one ulp, and flushing under a normal."""
        format = self.operand_format
        return Error(2 * Fraction(format.unit_roundoff), Fraction(format.smallest_normal)) if format else Error()

    def narrowing(self, x: Interval) -> np.ndarray:
        """The same for each element, which is charged for underflow only where it may."""
        assert self.operand_format
        narrow = LocalError(self.profile, self.operand_format)
        small = np.where(x.mig < narrow.format.smallest_normal, narrow.underflow, 0.0)
        small = np.minimum(x.mag, small) if self.profile.flush else small * (x.mag > 0)
        return np.where(x.mag <= narrow.format.largest, np.maximum(times(x.mag, 2 * narrow.unit), small), np.inf)

    @property
    def _addition_unit(self) -> float:
        """Truncation loses up to 2u of an addition's result, and 2u of its largest term."""
        return 4 * self.unit if self.profile.truncate else self.unit

    def _summing(self, terms: int, products: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """(r, a) with |e| ≤ r Σ|terms| + a: a term is rounded once for each addition that it passes through."""
        relative = growth(self._addition_unit, self.profile.additions(terms) + products)
        return relative, times(plus(1.0, relative), 2.0 * terms, self.underflow)

    def sum_error(self, terms: int) -> Error | None:
        """The same in the form that range proofs state: γ = k u ÷ (1 − k u), or None if k u ≥ 1.

        Here k always counts one rounding more than the additions, for the term itself. Then truncation needs only 2u
        for u: what a largest term loses to alignment is, with its own rounding, under one ulp, and is charged to the
        product or addition that made it. Each of under 2 × terms results may also underflow.
        """
        first_order = (self.profile.additions(terms) + 1) * Fraction(self.unit) * (2 if self.profile.truncate else 1)
        if first_order >= 1:
            return None
        gamma = first_order / (1 - first_order)
        return Error(gamma, 2 * terms * Fraction(max(self.flush_limit, self.format.smallest_subnormal)) * (1 + gamma))

    def sum(self, terms: int, total_size: np.ndarray, result_size: np.ndarray, products: bool = False) -> np.ndarray:
        """For terms with Σ|x| ≤ total_size and |Σx| ≤ result_size, in any tree that the profile allows.

        No subset of the terms sums to more than M = (Σ|x| + |Σx|) ÷ 2 in size. So if E is the bound of `_summing`,
        no partial sum exceeds M + E, and the n − 1 additions lose at most u(M + E) each. That halves E for long chains.
        """
        relative, absolute = self._summing(terms, products)
        by_depth = plus(times(total_size, relative), absolute)
        partial = plus(np.minimum(times(plus(total_size, result_size), 0.5), total_size), by_depth)
        rounded = plus(times(partial, max(terms - 1.0, 0.0)), total_size if products else 0.0)
        error = np.minimum(by_depth, plus(times(rounded, self._addition_unit), absolute))
        return np.where(partial <= self.format.largest, np.where(total_size == 0, 0.0, error), np.inf)

    def biased_sum(self, terms: int, total_size: np.ndarray, result_size: np.ndarray, bias: Interval) -> np.ndarray:
        """For so many products, whether or not the bias b is one more term.

        The second rule is for b at the end of the format's range, such as a mask of −3.4e38. If b is a float, the
        float nearest b + y is within 2|y| of b, in this format and any wider one. Let X bound the sizes of the
        computed sums that join b, taken together. After k additions the sum is within 2^k X of b. If that fits the
        format, nothing overflows or nears zero, and the error is at most 2^k X + Σ|x|.
        """
        error = self.sum(terms + 1, plus(total_size, bias.mag), plus(result_size, bias.mag), products=True)
        if np.isfinite(error).all() or self.profile.truncate:
            return error
        relative, absolute = self._summing(terms + 1, products=True)
        joined = plus(total_size, times(total_size, relative), absolute)
        drift = times(joined, np.ldexp(1.0, self.profile.additions(terms + 1)))
        absorbs = self.holds(bias) & (bias.mag > 0.75 * self.format.largest) & self.fits(plus(bias.mag, drift))
        return np.where(absorbs & ~np.isfinite(error), plus(drift, total_size), error)

    def splitting(self, split: Split, terms: int, total_size: np.ndarray, result_size: np.ndarray) -> np.ndarray:
        """What rounding the parts of a sum to a half format, and adding them in it, adds to its error.

        The sizes must hold the parts as computed. They are the terms of a second sum, and are rounded as products are.
        """
        return self._in_parts(split).sum(self.profile.parts(terms) + split.biased, total_size, result_size, True)

    def splitting_error(self, split: Split, terms: int) -> Error | None:
        """The same in the form of `sum_error`."""
        return self._in_parts(split).sum_error(self.profile.parts(terms) + split.biased)

    def _in_parts(self, split: Split) -> LocalError:
        return LocalError(replace(self.profile, truncate=False, sum_depth=None), split.format)

    def online_drift(self, count: int) -> Fraction:
        """A running maximum rescales a weight of at most 1 up to `count` times, by an exponential and a product."""
        error = self.step_error("exp")
        return count * (error.relative + error.absolute + 4 * Fraction(self.unit)) * self.profile.online_softmax

    def softmax(self, weights: np.ndarray, depth: np.ndarray) -> np.ndarray:
        """How far a member's result is from the exact softmax of its own scores, which is at most `weights`.

        With z = score − maximum, and |z| ≤ depth, it computes e^z (1 + θ) + α: rounding z moves it by u|z| or the
        underflow, and exp adds its error, whose growth is as if z moved more. An online softmax does so up to n times,
        on parts of z, and multiplies. The exact e^z sum to at least 1, so the computed sum is theirs times 1 + σ, with
        |σ| ≤ (1 + Σ p θ + nα)(1 + γ) − 1 plus the sum's own underflow.
        """
        count = weights.shape[-1]
        exp_relative, absolute = self.function("exp").error.floats()
        stages = count if self.profile.online_softmax else 1
        relative = growth(compounded(exp_relative, self._addition_unit), stages) if stages > 1 else exp_relative
        moved = plus(times(depth, plus(self.unit, self._growth("exp"))), times(self.underflow, float(stages)))
        by_shift = times(moved, plus(1.0, moved))
        theta = compounded(
            by_shift if np.all(moved <= 1) else np.where(moved <= 1, by_shift, exp_above(moved)), relative
        )
        alpha = plus(absolute, self.underflow, self.underflow, TINY)
        if stages > 1:
            alpha = times(growth(alpha, stages), plus(1.0, theta.max(-1, keepdims=True)))
        summing, lost = self._summing(count)
        sigma = plus(compounded(plus(row_sums(times(weights, theta)), times(alpha, float(count))), summing), lost)
        inverse = over(sigma, sum_below(1.0, -sigma))
        # The reciprocal of a sum under 2n may underflow, and the quotient may.
        dividing = compounded(growth(self.unit, 2), times(self.underflow, 2.0 * count))
        scale = compounded(inverse, dividing)
        error = plus(times(weights, compounded(theta, scale)), times(alpha, plus(1.0, scale)), self.underflow)
        return np.where((sigma < 0.5) & (2 * count < self.format.largest), error, np.inf)


class SharpError(LocalError):
    """In true ulps, which are as little as half of 2u|y|, for results that no checker proves again.

    It supposes that no step meets a fault. It never calls a step exact just because its operands are known, so that
    its price at one point says what the best price near that point is.
    """

    def nearest(self, exact: Interval) -> np.ndarray:
        """Half the last place of the largest magnitude. A power of two is exact, so it counts with what is under it."""
        half = np.maximum(ulp(down(exact.mag), self.format) / 2, FLOAT64.smallest_subnormal)
        return np.where(np.isfinite(exact.mag), np.maximum(half, self.flushing(exact)), np.inf)

    def rounding(self, exact: Interval) -> np.ndarray:
        return self.nearest(exact)

    def addition(self, exact: Interval, *terms: Interval) -> np.ndarray:
        return self.nearest(exact)

    def product(self, exact: Interval, a: Interval, b: Interval) -> np.ndarray:
        return self._unless_scaled(self.nearest(exact), exact, a, b)

    def quotient(self, exact: Interval, numerator: Interval, denominator: Interval) -> np.ndarray:
        return self._unless_scaled(super().quotient(exact, numerator, denominator), exact, denominator)

    def _unless_scaled(self, error: np.ndarray, exact: Interval, *factors: Interval) -> np.ndarray:
        """If every operand is a value of the format, a power of two scales it exactly but for underflow."""
        if self.profile.rounds_as_written:
            small = np.where(exact.mig < self.format.smallest_normal, self.format.smallest_subnormal, 0.0)
            for x in factors:
                error = np.where(x.is_point & (np.abs(np.frexp(x.lower)[0]) == 0.5), small, error)
        return error

    def allowance(self, op: str, size: np.ndarray, x: Interval) -> np.ndarray:
        """The profile's own words for a function at x, whose exact magnitude is at most `size`, before any flushing."""
        in_ulps = product_above(ulp(size, self.format), self.profile.functions.of(op).ulps)
        besides = above(self._besides_ulps(op))
        return np.where(np.isfinite(size), sum_above(sum_above(in_ulps, self.grown(op, size, x)), besides), np.inf)

    def call(self, op: str, exact: Interval, *operands: Interval) -> np.ndarray:
        if self.profile.rounds_as_written:
            return self.nearest(exact)
        error = self.allowance(op, exact.mag, operands[0])
        return sum_above(error, self.flushing(exact.widened(error)))

    def conversion(self, binding: Binding, x: Interval) -> np.ndarray:
        """Of a cast, which may clamp. No wider format takes a known number further than this one does."""
        format, source = self.format, FORMATS.get(binding.args[0].dtype)
        if source and format.holds(source):
            return np.zeros_like(x.lower)
        known = np.maximum(np.abs(on_grid(x.lower, format, np.rint) - x.lower), self.flushing(x))
        error = np.where(x.is_point, known, self.nearest(x))
        if "clamp" not in binding.params:
            return np.where(on_grid(x.mag, format, np.rint) > format.largest, np.inf, error)
        raised = np.where((x.mig < format.smallest_subnormal) & (x.mag > 0), format.smallest_subnormal, 0.0)
        return sum_above(error, np.maximum(sum_above(x.mag, -format.largest), raised))

    def saving(self, values: np.ndarray) -> np.ndarray:
        """How far a number may be from `values` and still be saved as them.

        Rounding in any direction, once or by way of wider formats, gives one of the number's two neighbours in the
        format. So it is within the gap above |value|. A zero may also be a flushed subnormal.
        """
        gaps = ulp(np.minimum(np.abs(values.astype(np.float64)), self.format.largest), self.format)
        return np.where(values == 0, np.maximum(gaps, self.flush_limit), gaps)


def _call(op: str, model: LocalError, exact: Interval, *operands: Interval) -> np.ndarray:
    return model.call(op, exact, *operands)


ELEMENT_ERRORS: dict[str, Callable[..., np.ndarray]] = {
    **dict.fromkeys(primitives_with("elementwise", "exact"), lambda model, exact, *operands: np.zeros(())),
    **dict.fromkeys(("neg", "abs", "max", "min"), lambda model, exact, *operands: model.flushing(exact)),
    **{op: partial(_call, op) for op in primitives_with("library")},
    "cast": lambda model, exact, x: model.rounding(exact),
    "add": lambda model, exact, a, b: model.addition(exact, a, b),
    "sub": lambda model, exact, a, b: model.addition(exact, a, b),
    "mul": lambda model, exact, a, b: model.product(exact, a, b),
    "fma": lambda model, exact, a, b, c: model.rounding(exact),
    "div": lambda model, exact, a, b: model.quotient(exact, a, b),
}
"""`rule(model, exact, *operands)`."""
