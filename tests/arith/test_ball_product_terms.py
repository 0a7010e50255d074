"""Products in which one small term of the radius is all that keeps the exact result inside."""

import numpy as np
import pytest

from nnbounds.arith.balls.algebra import widen
from nnbounds.arith.balls.products import matmul
from nnbounds.arith.balls.tensor import Balls
from nnbounds.arith.native import instruction_set, instruction_sets
from tests.ball_samples import assert_contains, ends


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
