import operator
from fractions import Fraction
from itertools import permutations

import numpy as np
import pytest

from nnbounds.analysis.profiles import terms, upward
from nnbounds.analysis.profiles.adjoints import Deviation, back_substituted
from nnbounds.analysis.profiles.intervals import Interval

exact = np.vectorize(Fraction, otypes=[object])


def sizes(seed, *shape):
    """Near 1, where rounding matters, or so small that products underflow."""
    rng = np.random.default_rng(seed)
    return np.ldexp(rng.random(shape), rng.choice([0, 0, 0, -30, 30, -540, -1060], shape))


def test_upward_arithmetic_is_never_under_the_exact_result():
    a, b, c = (sizes(seed, 20, 20) for seed in range(3))
    assert (exact(upward.plus(a, b, c)) >= exact(a) + exact(b) + exact(c)).all()
    assert (exact(upward.times(a, b, c)) >= exact(a) * exact(b) * exact(c)).all()
    assert (exact(upward.over(a, b + 1)) >= exact(a) / exact(b + 1)).all()
    assert (exact(upward.above(a - b)) >= exact(a) - exact(b)).all()
    assert (exact(upward.dot(a, b)) >= exact(a) @ exact(b)).all()
    assert (exact(upward.row_sums(a)) >= exact(a).sum(-1, keepdims=True)).all()


@pytest.mark.parametrize("unit", [2.0**-53, 2.0**-24, 2.0**-8])
@pytest.mark.parametrize("count", [0, 1, 3, 1536])
def test_growth_is_just_above_the_power(unit, count):
    power = (1 + Fraction(unit)) ** count - 1
    assert power <= Fraction(float(upward.growth(unit, count))) <= power * Fraction(102, 100)


@pytest.mark.parametrize("operation", [operator.add, operator.sub, operator.mul])
@pytest.mark.parametrize("width", [0.0, 1.0])
def test_intervals_hold_the_exact_results_at_their_ends(operation, width):
    a, b = (Interval.around(sizes(seed, 200) - sizes(seed + 2, 200), width * sizes(seed + 4, 200)) for seed in (0, 1))
    result = operation(a, b)
    for x in (exact(a.middle) - exact(a.radius), exact(a.middle) + exact(a.radius)):
        for y in (exact(b.middle) - exact(b.radius), exact(b.middle) + exact(b.radius)):
            assert (abs(operation(x, y) - exact(result.middle)) <= exact(result.radius)).all()


@pytest.mark.parametrize(
    "column", [*permutations([1.0, 2.0**-60, -1.0]), [1 + 2.0**-40, 0.0, -1.0], [2.0**-200, 0.0, 0.0]]
)
def test_what_float32_adjoints_lose_is_still_in_the_bound(column):
    """One error is copied three times, then nearly cancelled. In some order of float32 terms its adjoint is 0."""
    current = Deviation((), None, np.ones((1, 1, 1)), np.ones((1, 1, 1)))
    for matrix in (np.ones((1, 1, 3)), np.reshape(column, (1, 3, 1))):
        term, left_out = terms.times_matrix(current, Interval.around(matrix), (1, 1, matrix.shape[-1]))
        current = Deviation((term,), None, left_out, upward.plus(term.spread, left_out))
    assert abs(sum(exact(column))) <= Fraction(back_substituted(current).item()) < 1e-5
