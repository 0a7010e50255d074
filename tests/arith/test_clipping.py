from fractions import Fraction

import numpy as np
import pytest

from nnbounds.arith.balls import algebra, clipping
from nnbounds.arith.balls.tensor import Balls


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("limit", [0, 1, -3, Fraction(1, 3), Fraction(-1, 2**30), 2**40, 2**200])
def test_a_ball_that_is_clear_of_a_limit_lies_wholly_on_its_side(limit, sign):
    rng, unit = np.random.default_rng(0), abs(limit) or 1
    sizes = [unit * Fraction(2.0**size) for size in rng.uniform(-30, 4, 600)]
    middles = [limit + int(side) * size for side, size in zip(rng.choice([-1, 1], 300), sizes, strict=False)]
    ends = [(middle - radius, middle + radius) for middle, radius in zip(middles, sizes[300:], strict=True)]
    x, bound = Balls.between(*zip(*ends, strict=True), 4), Balls.between([Fraction(limit)], [Fraction(limit)], 4)
    clear = clipping.clear_of(x, bound, sign)
    assert clear.any() or limit == 2**200
    assert all(sign * end >= sign * limit for pair in x[clear].intervals() for end in pair)


@pytest.mark.parametrize("limit", [-9.0, -3.1, 0.0, 3.1, 9.0])
def test_clipping_gives_what_the_plain_kernels_give(limit):
    x = Balls(Balls.exactly(np.random.default_rng(0).normal(size=(70, 64))).planes.swapaxes(1, 2))
    before, bound = x.planes.copy(), Balls.exactly(np.float32([[limit]]))
    for quick, plain in ((clipping.maximum, algebra.maximum), (clipping.minimum, algebra.minimum)):
        assert algebra.sub(quick(x, bound, 5), plain(x, bound, 5), 6).is_zero()
    np.testing.assert_array_equal(x.planes, before)
