"""The checker's arithmetic against exact rationals."""

from fractions import Fraction

import numpy as np
import pytest

from nnbounds.proof.linear.ends import Ends, product_above, quotient_above, sum_above
from nnbounds.proof.linear.integers import QUICK, WIDE, Scaled

exact = np.frompyfunc(Fraction, 1, 1)
BOTH = pytest.mark.parametrize("integers", [QUICK, WIDE], ids=["quick", "wide"])


def drawn(seed, *shape, spread=30):
    random = np.random.default_rng(seed)
    return random.normal(size=shape) * 2.0 ** random.integers(-spread, spread + 1, shape) * (random.random(shape) < 0.9)


def test_single_operations_end_above_the_exact_result_even_when_they_underflow():
    for scale in (1.0, 2.0**-530):
        a, b = drawn(0, 200) * scale, drawn(1, 200) * scale + 2.0**-600
        assert (exact(sum_above(a, b)) >= exact(a) + exact(b)).all()
        assert (exact(product_above(a, b)) >= exact(a) * exact(b)).all()
        assert (exact(quotient_above(a, b)) >= exact(a) / exact(b)).all()
        total = Ends.at(a) + Ends.at(b)
        assert ((exact(total.lower) <= exact(a) + exact(b)) & (exact(a) + exact(b) <= exact(total.upper))).all()


@BOTH
@pytest.mark.parametrize("spread", [0, 30, 300])
def test_matrix_products_hold_the_exact_ones_closely(integers, spread):
    a, b = drawn(2, 2, 3, 40, spread=spread), drawn(3, 1, 40, 4, spread=spread)
    ends, product = integers.matrix_ends(a, b), exact(a) @ exact(b)
    assert ((exact(ends.lower) <= product) & (product <= exact(ends.upper))).all()
    assert (ends.upper - ends.lower).max() < 2.0**-36 * np.abs(a).max() * np.abs(b).max()
    assert (exact(integers.matrix_above(np.abs(a), np.abs(b))) >= exact(np.abs(a)) @ exact(np.abs(b))).all()
    assert (exact(integers.total_above(np.abs(a), (2,))) >= exact(np.abs(a)).sum(2, keepdims=True)).all()
    covering = integers.covering(np.abs(a[0]), 12)
    assert ((exact(covering.digits) * exact(2.0**covering.exponent)).sum(-1) >= exact(np.abs(a[0]))).all()


def test_a_tiny_term_beside_a_huge_one_is_not_lost():
    assert QUICK.matrix_above(np.array([[2.0**700, 2.0**-700]]), np.array([[0.0], [1.0]])) > 0


@BOTH
def test_shortened_coefficients_are_short_and_lose_under_a_unit_for_each_part(integers):
    parts = [integers.nearest(drawn(seed, 2, 3, 9, spread=0), 50, 2)[0] for seed in range(3)]
    short = integers.shortened(parts)

    def value(x: Scaled):
        return exact(x.digits) * exact(2.0**x.exponent)

    assert np.abs(short.digits).max() <= 2**integers.row_bits
    assert (np.abs(value(short) - sum(map(value, parts))) < 3 * exact(2.0**short.exponent)).all()
