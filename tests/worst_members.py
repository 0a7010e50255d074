"""All that a profile lets one step give, in exact rationals, and the terms that hurt a sum most."""

import math
from fractions import Fraction

from nnbounds.arith.rational import round_to_format
from nnbounds.arith.rational.interval import exponent_of
from nnbounds.semantics.formats import FLOAT16
from nnbounds.semantics.profiles import PORTABLE, FunctionError, FunctionErrors, Profile

U, NORMAL, LEAST = FLOAT16.unit_roundoff, FLOAT16.smallest_normal, FLOAT16.smallest_subnormal
NUDGE = 2.0**-45
KEEPING = Profile("keeping", flush=False)
TRUNCATING = Profile("truncating", truncate=True)
LANDMARKS = [
    0,
    LEAST / 2,
    1.5 * LEAST,
    LEAST,
    NORMAL - NUDGE,
    NORMAL,
    NORMAL + 3 * LEAST,
    1,
    1 + U,
    1.9,
    65504,
    65519,
    65520,
]
"""Ties and limits of float16."""


def with_functions(*error, **settings):
    return Profile("functions", functions=FunctionErrors(*[FunctionError(*error)] * 9), **settings)


FUNCTION_PROFILES = [PORTABLE, *(with_functions(*error, flush=False) for error in [(4,), (0.5, 9), (0.5, 0, 9)])]
FUNCTION_PROFILES.append(with_functions(4))


def nearest(value, format=FLOAT16):
    rounded = round_to_format(Fraction(value), format)
    return Fraction(rounded) if math.isfinite(rounded) else rounded


def results(value, profile, format=FLOAT16):
    """Of a rounding. Those in wider formats lie no further away."""
    found = {Fraction(value), nearest(value, format)}
    return found | {Fraction(0)} if profile.flush and abs(value) < format.smallest_normal else found


def function_results(value, function, profile):
    """The furthest that a float16 function may give for this exact value."""
    allowed, value = profile.functions.of(function), Fraction(value)
    ulp = max(Fraction(2) ** (exponent_of(value) + 1 - FLOAT16.precision) if value else 0, Fraction(LEAST))
    error = Fraction(allowed.ulps) * ulp + Fraction(allowed.units * U + allowed.normals * NORMAL)
    found = {value - error, value + error}
    if profile.flush and abs(value) - error < NORMAL:
        found.add(Fraction(0))
    return {result if math.isfinite(nearest(result)) else math.inf for result in found}


def covers(bound, error):
    """An infinite bound is over any error, so it counts only for an infinite one."""
    return bound == math.inf if error == math.inf else error <= bound < math.inf


def worst(value, found):
    return max(abs(result - Fraction(value)) for result in found)


def chain(terms, profile, products):
    """Their float16 sum from left to right, with all that can be flushed flushed."""

    def rounded(value):
        return Fraction(0) if profile.flush and abs(value) < NORMAL else nearest(value)

    total, *others = (rounded(term) if products else Fraction(term) for term in terms)
    for term in others:
        total = rounded(total + term) if math.isfinite(total) else total
    return total


SUMS = {
    "ties": ([1] + [U] * 20, PORTABLE, False, None),
    "one product at a tie": ([1 + U], PORTABLE, True, None),
    "a product and a sum at ties": ([1 + U, U], PORTABLE, True, None),
    "flushed products": ([NORMAL - NUDGE] * 9, PORTABLE, True, None),
    "products that round to zero": ([LEAST / 2] * 9, KEEPING, True, None),
    "a partial sum that overflows": ([4e4, 4e4, -4e4, -4e4], PORTABLE, False, None),
    "roundings that overflow": ([65504 - 320] + [17] * 11, PORTABLE, False, None),
    "aligned terms": ([1 + 2 * U - NUDGE, 2 * U - NUDGE], TRUNCATING, False, 1),
}
"""The terms, a profile, whether the terms are products, and a member's result if it is not that of `chain`."""


def sum_and_error(name):
    """The terms, the profile, whether they are products, and how far a member is off."""
    terms, profile, products, result = SUMS[name]
    return terms, profile, products, worst(sum(map(Fraction, terms)), [result or chain(terms, profile, products)])
