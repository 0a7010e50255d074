"""Containment and width of matrix products of balls, against exact integers."""

from fractions import Fraction

import numpy as np
import pytest

from nnbounds import memory
from nnbounds.arith.balls.algebra import widen
from nnbounds.arith.balls.by_blas import EXACT_DEPTH
from nnbounds.arith.balls.products import matmul
from nnbounds.arith.balls.tensor import DIGITS, MAX_LIMBS, NONE, Balls, all_reals, where
from nnbounds.arith.balls.weights import times_weights
from nnbounds.arith.native import computing, instruction_sets
from nnbounds.arith.reals import Reals, times_floats
from tests.ball_samples import HALF, WIDTHS, assert_contains, assert_narrow, draw, ends
from tests.instruction_sets import instruction_set


@pytest.fixture
def rng():
    return np.random.default_rng(5)


def exact_product(a, b):
    """Of binary fractions, in integers for speed."""
    unit = max((x.denominator for x in (*a.flat, *b.flat)), default=1)
    whole = np.frompyfunc(lambda x: x.numerator * (unit // x.denominator), 1, 1)
    return (whole(a) @ whole(b)) * Fraction(1, unit**2)


def extremes(a, b):
    """Products of ends that push the first row by the first column as far up and down as they can."""
    (a_low, a_high), (b_low, b_high) = ends(a), ends(b)
    if a.is_exact() and b.is_exact():
        return [exact_product(a_low, b_low)]
    a_positive = (a.leading_digit()[..., :1, :] > 0).swapaxes(-1, -2)
    b_positive = (b.leading_digit()[..., :1] > 0).swapaxes(-1, -2)
    return [
        exact_product(np.where(b_positive == up, a_high, a_low), np.where(a_positive == up, b_high, b_low))
        for up in (True, False)
    ]


def sizes(a, b):
    """Precision is relative to the largest entries of the row and the column."""
    return a.shape[-1] * abs(ends(a)[0]).max(-1, keepdims=True) * abs(ends(b)[0]).max(-2, keepdims=True)


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize(
    ("left", "right", "limbs"),
    [
        ((1, 1), (1, 1), 2),
        ((9, 1), (1, 9), 3),
        ((5, 17), (17, 7), 4),
        ((3, 2, 33), (1, 33, 2), 7),
        ((2, 1, 3, 5), (1, 3, 5, 2), 5),
        ((20, 1, 6), (20, 6, 1), 3),
        ((2, 1, 4, 18), (1, 2, 18, 4), 4),  # too large to multiply term by term
    ],
)
def test_products(rng, left, right, limbs, width):
    a, b = draw(rng, left, limbs + 1, width, (-25, 25)), draw(rng, right, limbs + 1, width)
    expected = extremes(a, b)
    for name in instruction_sets():
        with instruction_set(name), computing(2):
            result = matmul(a, b, limbs)
        assert_contains(result, *expected)
        if width != "wide":
            assert_narrow(result, sizes(a, b), limbs, 8)


@pytest.mark.parametrize("wide_side", [0, 1])
def test_each_operands_radius_counts_whichever_norm_is_best(rng, wide_side):
    for spread in (1, 8, 40):
        operands = [draw(rng, shape, 3, binades=(-spread, 1)) for shape in [(12, 1, 40), (12, 40, 1)]]
        radii = draw(rng, operands[wide_side].shape, 1, binades=(-20 - 40 // spread, -19))
        operands[wide_side] = widen(operands[wide_side], radii)
        assert_contains(matmul(*operands, 6), *extremes(*operands))


@pytest.mark.parametrize("depth", [EXACT_DEPTH, 2 * EXACT_DEPTH + 3])
@pytest.mark.parametrize("limbs", [2, 4, 9])
def test_long_sums_of_the_largest_digits(rng, depth, limbs):
    """The sums are odd, so one beyond 2^53 would lose a bit. At 9 limbs nothing may be dropped."""
    planes = np.zeros((DIGITS + 3, 2, depth), np.float32)
    planes[1] = NONE
    planes[DIGITS:] = HALF - 1 - 2 * (rng.random((3, 2, depth)) < 0.01)
    planes[DIGITS:, :, 0] = HALF
    planes[DIGITS + 1 :, 1] *= -1
    a, b = Balls(planes), Balls(planes.swapaxes(1, 2))
    for name in instruction_sets():  # the baseline goes through BLAS, and the others through residues
        with instruction_set(name):
            result = matmul(a, b, limbs)
        assert_contains(result, *extremes(a, b))
        assert_narrow(result, depth * HALF**2, limbs, 6)
        assert result.is_exact() == (limbs == 9)


@pytest.mark.parametrize(("batch", "rows", "depth", "columns"), [(1, 141, 389, 131), (3, 7, 193, 65), (50, 2, 3, 17)])
def test_both_routes_give_the_exact_product_across_their_blocks(rng, batch, rows, depth, columns):
    a, b = (rng.integers(-(2**22), 2**22, (batch, *shape)) for shape in [(rows, depth), (depth, columns)])
    for name in instruction_sets():
        with instruction_set(name), computing(2):
            result = matmul(Balls.exactly(a), Balls.exactly(b), 5)
        assert result.is_exact()
        np.testing.assert_array_equal(result.bounds().outward()[0], a @ b)


def test_the_greatest_precision(rng):
    a, b = draw(rng, (2, 3), MAX_LIMBS), draw(rng, (3, 2), MAX_LIMBS)
    result = matmul(a, b, MAX_LIMBS)
    assert_contains(result, *extremes(a, b))
    assert_narrow(result, sizes(a, b), MAX_LIMBS, 13)


@pytest.mark.parametrize(("left", "right"), [((2, 0), (0, 3)), ((0, 2), (2, 3)), ((2, 2), (2, 0))])
def test_empty_operands(rng, left, right):
    a, weights = draw(rng, left, 3), np.ones(right, np.float32)
    for result in (matmul(a, Balls.exactly(weights), 3), times_weights(a, weights, 3)):
        assert_contains(result, np.zeros((left[0], right[1]), object))
        assert result.is_exact()


def test_an_unbounded_entry_or_a_mask_affects_only_its_row(rng):
    a, b = draw(rng, (3, 5), 4), draw(rng, (5, 2), 4)
    a = where(np.arange(15).reshape(3, 5) == 7, Balls.exactly(np.float32(-3.4e38)), a)
    result = matmul(where(np.arange(15).reshape(3, 5) == 0, all_reals(), a), b, 4)
    assert result[0].intervals() == [None, None]
    assert_contains(result, *extremes(a, b))
    assert_narrow(result[1:], sizes(a, b)[1:], 4, 8)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("tiny_share", [0, 0.002, 0.5])
def test_weights_with_tiny_entries(rng, dtype, width, tiny_share):
    weights = rng.normal(size=(150, 12)).astype(dtype)
    tiny = rng.random(weights.shape) < tiny_share
    weights[tiny] = np.finfo(dtype).smallest_subnormal * rng.integers(-99, 99, tiny.sum())
    weights[:, 3] = 0
    weights.flags.writeable = False
    a, b = draw(rng, (2, 150), 9, width), Balls.exactly(weights)
    expected = extremes(a, b)
    for limbs in (2, 8):
        result = times_weights(a, weights, limbs)
        assert_contains(result, *expected)
        if width != "wide":
            assert_narrow(result, sizes(a, b), limbs, 8)


@pytest.mark.parametrize(("rows", "columns"), [(700, 9), (270, 90), (8, 900)])
def test_products_that_are_split_into_blocks(rng, rows, columns):
    a, weights = draw(rng, (rows, 24), 4, "narrow"), rng.normal(size=(24, columns)).astype(np.float32)
    with computing(3):
        result = times_weights(a, weights, 4)
    some_rows, some_columns = slice(None, None, -rows // 8), slice(None, None, -columns // 8)
    left, right = a[some_rows], Balls.exactly(weights[:, some_columns])
    assert_contains(result[some_rows, some_columns], *extremes(left, right))
    assert_narrow(result[some_rows, some_columns], sizes(left, right), 4, 12)
    rough = a.bounds().outward()[0] @ weights.astype(np.float64)
    np.testing.assert_allclose(result.bounds().outward(), [rough, rough], rtol=0, atol=1e-10)


def test_entries_below_the_first_slice_count_in_the_radius():
    a = widen(Balls.exactly(np.zeros((1, 64))), Balls.exactly(1.0))
    b = Balls.exactly(np.array([[1.0]] + [[0.49 * 2.0**-20]] * 63))
    assert_contains(matmul(a, b, 4), *extremes(a, b))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("transposed", [False, True])
def test_tiles_of_weights_at_the_ends_of_their_format(rng, monkeypatch, dtype, transposed):
    monkeypatch.setattr(memory, "piece_bytes", lambda: 12 * 16 * 500)
    limits = np.finfo(dtype)
    weights = rng.uniform(-1, 1, (500, 48)).astype(dtype)
    weights[:, 0] *= limits.max
    weights[:, 16] *= limits.smallest_normal * 4
    weights[:, 47], weights[499, 47] = 0, np.nextafter(dtype(1), 0)
    weights[7, [0, 17, 33]] = limits.smallest_subnormal
    weights = np.asfortranarray(weights) if transposed else weights
    a = np.zeros((3, 500))
    a[0, 7], a[1, 499], a[2] = 1, 1, rng.normal(size=500)
    result = times_floats(Reals.exactly(a), weights, 8).balls[:, [0, 16, 17, 33, 47]]
    assert_contains(result, *extremes(Balls.exactly(a), Balls.exactly(weights[:, [0, 16, 17, 33, 47]])))
    assert result[:2].is_exact()


@pytest.mark.parametrize(("dtype", "weight"), [(np.float32, 0.7), (np.float64, 0.7), (np.float64, 2.0**-100)])
def test_the_size_of_every_weight_counts_in_the_radius(dtype, weight):
    weights = np.array([[0.5], [weight]], dtype)
    a = widen(Balls.exactly(np.zeros((1, 2))), Balls.exactly(np.array([[0.0, 1.0]])))
    assert_contains(times_weights(a, weights, 8), *extremes(a, Balls.exactly(weights)))
