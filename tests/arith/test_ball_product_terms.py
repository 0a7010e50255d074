"""Products in which one small term of the radius is all that keeps the exact result inside."""

from fractions import Fraction

import numpy as np
import pytest

from nnbounds.arith.balls import by_blas
from nnbounds.arith.balls.algebra import widen
from nnbounds.arith.balls.products import matmul
from nnbounds.arith.balls.slices import left_operand, right_operand
from nnbounds.arith.balls.tensor import LIMB_BITS, Balls
from nnbounds.arith.native import instruction_sets
from tests.ball_samples import HALF, assert_contains, draw, ends, with_digits
from tests.instruction_sets import instruction_set


@pytest.mark.parametrize("name", instruction_sets())
def test_radii_that_a_float32_sum_drops_still_count(name):
    radii = np.array([[1.0] + [2.0**-25] * 1000])
    a, b = widen(Balls.exactly(0 * radii), Balls.exactly(radii)), Balls.exactly(np.ones(radii.T.shape))
    with instruction_set(name):
        assert_contains(matmul(a, b, 3), ends(a)[1].sum(-1, keepdims=True))


@pytest.mark.parametrize("name", instruction_sets())
@pytest.mark.parametrize("limbs", [3, 4, 6])
def test_an_exact_column_beside_a_wide_one_allows_for_the_digits_left_out(name, limbs):
    """No product of slices is dropped here, but residues give the leading digits only approximately."""
    a, b = np.random.default_rng(0).integers(-99, 99, (2, 5, 5))
    radii = np.zeros((5, 5))
    radii[0, 0] = 2.0**-10
    with instruction_set(name):
        result = matmul(Balls.exactly(a), widen(Balls.exactly(b), Balls.exactly(radii)), limbs)
    assert_contains(result, (a @ b).astype(object))


@pytest.mark.parametrize("width", ["exact", "wide"])
def test_slices_bound_each_entrys_size_and_what_they_leave_out(width):
    x = draw(np.random.default_rng(0), (1, 3, 40), 4, width, (-3, 3))
    x.planes[1:3, ..., 0] -= np.float32([220 * (width == "wide"), 10])[:, None, None]  # far under float32's range
    sliced, exact = left_operand(x, 2), np.vectorize(lambda x: Fraction(float(x)), otypes=[object])
    top, unit = (Fraction(2) ** plane.astype(int).astype(object) for plane in sliced.summary[:2])
    kept = (exact(sliced.digits[0]) + exact(sliced.digits[1]) / 2**LIMB_BITS) * top / HALF
    for end in ends(x):
        assert (abs(end) <= exact(sliced.sizes) * top).all()
        assert (abs(end - kept) <= exact(sliced.radii) * unit).all()


@pytest.mark.parametrize(("left", "right"), [(1, 2), (2, 2), (8, 20)])
def test_every_product_of_slices_that_blas_leaves_out_counts(left, right):
    a, b = (with_digits([HALF - 1] + [HALF] * (count - 1))[None] for count in (left, right))
    result = Balls.uninitialised((1, 1, 1), 30)
    by_blas.multiply(left_operand(a, left), right_operand(b, right), result)
    assert_contains(result[0], ends(a)[0] * ends(b)[0])


def test_a_radius_far_under_the_largest_in_its_row_still_counts():
    a = widen(Balls.exactly(np.zeros((1, 2))), Balls.exactly(np.array([[1, 2.0**-200]])))
    assert_contains(matmul(a, Balls.exactly(np.array([[0.0], [1.0]])), 3), ends(a)[1][:, 1:])
