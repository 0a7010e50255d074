"""Each rule for ellipsoids against exact rationals, or Arb, at points that it moves as far as any."""

from fractions import Fraction

import numpy as np
import pytest
from flint import arb, ctx, fmpq

from nnbounds.arith.balls.tensor import Balls
from nnbounds.arith.fixed import algebra, ellipsoids, products
from nnbounds.arith.fixed.chains import evaluated
from nnbounds.arith.fixed.ellipsoids import Ellipsoids, around
from nnbounds.arith.fixed.tensor import Fixed, OutOfReach
from nnbounds.arith.fixed.weights import grid_of, stretch_of
from tests.arith.test_fixed_point import (
    HALF,
    as_fraction,
    exact,
    fractions,
    made,
    on_each_instruction_set,  # noqa: F401
    product,
    weights_of,
)


def rows(rng, shape, radius, length=0.0, axes=None):
    """Midpoints of about 1 in four digits. Their radius and the ellipsoids' length are in units of 2^-66."""
    digits = rng.integers(-HALF, HALF, (4, *shape))
    digits[-1] >>= 19
    core = made(digits, np.full(shape, radius), -3)
    return around(core, (rng.uniform(0.5, 1, (shape[0], 1)) * length, -66), axes)


def point(x, direction):
    """As far along the direction as each row reaches, but for a millionth."""
    direction = np.broadcast_to(direction, x.shape)
    middle, radius = exact(x.core if isinstance(x, Ellipsoids) else x)
    found = middle + radius * np.sign(direction).astype(int)
    if isinstance(x, Ellipsoids):
        u = x.axes * direction / np.linalg.norm(x.axes * direction, axis=-1, keepdims=True) * (1 - 2.0**-20)
        found += fractions(u) * fractions(x.axes) * fractions(x.lengths) * Fraction(2) ** x.exponent
    return found


def share_of_length(x, real):
    """The largest share of a row's length that it takes to reach `real` from the core, squared."""
    middle, radius = exact(evaluated(x.core))
    u = np.maximum(abs(real - middle) - radius, 0) / fractions(x.axes)
    return ((u * u).sum(-1, keepdims=True) / (fractions(x.lengths) * Fraction(2) ** x.exponent) ** 2).max()


def assert_holds(x, real):
    middle, radius = exact(x)
    assert (abs(real - middle) <= radius).all()


SIZES = [(2.0**20, 0), (0, 2.0**24), (2.0**20, 2.0**23)]


@pytest.mark.parametrize("style", ["normal", "strays", "equal", "transposed", "wide"])
def test_a_product_stretches_no_row_further_than_it_says(style):
    rng = np.random.default_rng(len(style))
    for shape, (radius, length) in zip([(24, 9), (5, 20), (40, 3)], SIZES, strict=True):
        weights, x = weights_of(rng, shape, style), rows(rng, (2, shape[0]), radius, length)
        grid, (left, largest, _) = grid_of(weights), np.linalg.svd(weights.astype(np.float64))
        stretch = stretch_of(weights, grid)
        assert 1 <= stretch * 2.0**grid.exponent / largest[0] < 1.3
        real = product(point(x, left[:, 0]), fractions(weights.astype(np.float64)))
        assert 0.2 < share_of_length(products.times_weights(x, weights, grid, 80, stretch), real) <= 1


def test_a_stretch_holds_what_float32_sums_lose():
    """Each small square, and each sum of 512 of them, vanishes beside the first."""
    weights = np.full((2**18, 2), 2.0**-17, np.float32)
    weights[0] = 1
    grid = grid_of(weights)
    stretch = Fraction(stretch_of(weights, grid)) * Fraction(2) ** grid.exponent
    assert stretch**2 >= 2 * (1 + Fraction(len(weights) - 1, 2**34))


def test_a_stretch_holds_for_the_weights_without_their_strays():
    """Those stretch by the golden ratio, and the whole by only √2."""
    weights = np.array([[1, 1], [1, -1 - 2.0**-52]])
    grid = grid_of(weights)
    assert stretch_of(weights, grid) * 2.0**grid.exponent > 1.619


@pytest.mark.parametrize(("depth", "own_radius"), [(3, 9), (40, 9), (3, 2.0**24)])
def test_a_product_of_ellipsoids_holds_each_columns_farthest_point(depth, own_radius):
    rng = np.random.default_rng(depth)
    for axes in (np.ones(depth), rng.uniform(0.5, 1, depth) * np.where(np.arange(depth) % 9, 1, 30)):
        weights = weights_of(rng, (depth, 3), "strays" if depth > 3 else "")
        x = rows(rng, (2, depth), own_radius, 2.0**24, axes)
        result = products.times_weights(x, weights, grid_of(weights), 80)
        middle, radius = exact(result)
        for column, direction in enumerate(weights.T.astype(np.float64)):
            real = product(point(x, direction), fractions(weights.astype(np.float64)))
            assert_holds(result, real)
            assert (abs(real - middle) > radius / 2)[:, column].all()


def in_arb(row, centred, epsilon):
    mean = row.sum() / len(row) * centred
    d = [arb(fmpq(*(x - mean).as_integer_ratio())) for x in row]
    return [as_fraction((x / (sum(y * y for y in d) / len(d) + epsilon).sqrt()).mid()) for x in d]


@pytest.mark.parametrize("centred", [False, True])
@pytest.mark.parametrize("epsilon", [0, 1e-5, 3.0])
def test_a_norm_moves_no_row_further_than_it_says(centred, epsilon):
    """Nearly every direction is at right angles to the row and to the mean, so is among the worst."""
    rng = np.random.default_rng(1)
    for count, (radius, length) in zip((37, 64, 20, 20), [*SIZES, (0, 2.0**55)], strict=True):
        x = rows(rng, (3, count), radius, length)
        result = ellipsoids.normalised(x, centred, epsilon, 80)
        with ctx.workprec(400):
            real = np.array([in_arb(row, centred, epsilon) for row in point(x, rng.choice([-1, 1], x.shape))])
        assert 0.7 < share_of_length(result, real) <= 1


def test_a_norm_of_exact_rows_is_in_its_radii():
    x = rows(np.random.default_rng(2), (3, 37), 0)
    with ctx.workprec(400):
        real = np.array([in_arb(row, True, 1e-5) for row in exact(x)[0]])
    assert_holds(evaluated(ellipsoids.normalised(x, True, 1e-5, 60)), real)


def test_a_norm_of_rows_that_may_be_flat_is_out_of_reach():
    with pytest.raises(OutOfReach):
        ellipsoids.normalised(rows(np.random.default_rng(3), (2, 8), 0, 2.0**62), True, 0, 80)


def test_linear_steps_hold_the_farthest_points():
    rng = np.random.default_rng(4)
    a, b = (rows(rng, (3, 5), 2.0**12, length, np.full(5, size)) for length, size in ((2.0**24, 0.7), (2.0**21, 3.0)))
    for direction in (np.ones(5), -np.eye(5)[2]):
        first, second, factors = point(a, direction), point(b, direction), np.float32([3, 0.1, -1e9, 0, 1e-30])
        assert 0.99 < share_of_length(ellipsoids.add(a, b), first + second) <= 1
        assert 0.99 < share_of_length(ellipsoids.add(a, b.core), first + point(b.core, direction)) <= 1
        scaled = ellipsoids.scaled(a, factors, Fixed.of(Balls.exactly(factors)), 80)
        assert share_of_length(scaled, first * fractions(factors.astype(np.float64))) <= 1
        assert_holds(a.as_fixed(), first)


def test_a_sum_reaches_as_far_as_the_longest_axes():
    rng = np.random.default_rng(6)
    a, b = (rows(rng, (3, 5), 2, 2.0**24, np.array([1, 1, size, 1, 1])) for size in (40.0, 7.0))
    assert 0.99 < share_of_length(ellipsoids.add(a, b), point(a, np.eye(5)[2]) + point(b, np.eye(5)[2])) <= 1


def test_rows_that_are_joined_keep_their_own_lengths():
    rng = np.random.default_rng(5)
    parts = [rows(rng, (2, 5), 1, length) for length in (2.0**15, 2.0**24)]
    first, second = algebra.in_common_places([x.core for x in parts])
    core = first.moved(lambda planes: np.concatenate([planes, second.planes], axis=1))
    joined = ellipsoids.rows_moved(lambda *lengths: np.concatenate(lengths), core, parts)
    assert 0.99 < share_of_length(joined, np.concatenate([point(x, np.ones(5)) for x in parts])) <= 1
    with pytest.raises(OutOfReach):
        ellipsoids.rows_moved(None, core, [parts[0], rows(rng, (2, 5), 1, 1, np.arange(1.0, 6))])
