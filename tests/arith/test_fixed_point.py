"""Each kernel in fixed point against exact rationals, or Arb. Operands have the largest digits and the widest gaps."""

import math
import operator
from fractions import Fraction

import numpy as np
import pytest
from flint import arb, ctx, fmpq

from nnbounds.arith.balls.tensor import Balls
from nnbounds.arith.fixed import algebra, functions, moduli, products
from nnbounds.arith.fixed.algebra import in_common_places
from nnbounds.arith.fixed.chains import evaluated
from nnbounds.arith.fixed.tensor import Fixed, OutOfReach, computed
from nnbounds.arith.fixed.weights import grid_of
from nnbounds.arith.native import computing, instruction_sets
from tests.instruction_sets import instruction_set

BASE, HALF = 2**22, 2**21
fractions = np.frompyfunc(Fraction, 1, 1)


@pytest.fixture(autouse=True, params=instruction_sets())
def on_each_instruction_set(request):
    with instruction_set(request.param), computing(2):
        yield


def made(digits, radii, last):
    planes = np.float32([radii, *digits])
    leading = np.abs(planes[-1] * float(BASE) + (planes[-2] if len(digits) > 1 else 0), dtype=np.float64).max()
    size = math.log2(leading + 1) + 22 * (last + len(digits) - 2)
    return Fixed(planes, last, size, math.log2(planes[0].max()) + 22 * last if planes[0].any() else -math.inf)


def drawn(rng, shape, count=None, last=None, top_bits=None):
    count = count or rng.integers(1, 7)
    digits = rng.integers(-HALF, HALF + 1, (count, *shape))
    style = rng.integers(4)
    if style == 0:
        digits = rng.choice([-HALF, HALF, 0, 1, -1], digits.shape)
    elif style == 1:
        digits = HALF - rng.integers(0, 3, digits.shape)  # every error has the same sign
    digits[-1] >>= 21 - (rng.integers(0, 22) if top_bits is None else top_bits)
    radii = rng.choice([0, 0, 1, 300, 2.0**30]) * rng.random(shape) * rng.integers(0, 2, shape)
    return made(digits, radii, int(rng.integers(-6, 2)) if last is None else last)


def exact(x):
    """Midpoints and radii."""
    unit = Fraction(BASE) ** x.last
    assert (x.planes[1:] == np.rint(x.planes[1:])).all()
    assert np.abs(x.planes[1:]).max() <= HALF
    whole = sum(plane.astype(np.int64).astype(object) * BASE**at for at, plane in enumerate(x.planes[1:]))
    return whole * unit, fractions(x.planes[0].astype(np.float64)) * unit


def ends(x):
    middle, radius = exact(x)
    return middle - radius, middle + radius


def assert_encloses(result, lower, upper, looser=4, floor=None):
    """And that it is not much wider than the widest of them needs, or than a few units of its last place."""
    middle, radius = exact(result)
    assert middle.shape == lower.shape
    assert (middle - radius <= lower).all()
    assert (upper <= middle + radius).all()
    assert radius.max() <= looser * (upper - lower).max() + (floor or 64 * Fraction(BASE) ** result.last)


def hull(values):
    return np.minimum.reduce(values), np.maximum.reduce(values)


SHAPES = [((3, 37), (3, 37)), ((2, 48), (2, 1)), ((1,), (5, 7)), ((2, 32), (32,))]
OPERATIONS = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "max": np.maximum, "min": np.minimum}


def step(op, a, b):
    return algebra.mul(a, b, 40) if op == "mul" else algebra.aligned(op, a, b)


@pytest.mark.parametrize("op", OPERATIONS)
def test_an_elementwise_step_holds_every_corner(op):
    rng = np.random.default_rng(len(op) + ord(op[1]))
    for turn in range(24):
        a, b = (drawn(rng, shape) for shape in SHAPES[turn % 4])
        if op in ("max", "min") and turn % 4 == 0:  # near ties
            b = made([-a.planes[1], *a.planes[2:]], a.planes[0, ::-1], a.last)
        result = evaluated(step(op, a, b))
        corners = hull([OPERATIONS[op](x, y) for x in ends(a) for y in ends(b)])
        loose = 8 * Fraction(2) ** math.ceil(max(result.doubt, 22 * result.last)) if op != "add" else None
        assert_encloses(result, *corners, floor=loose)


@pytest.mark.parametrize(("op", "sign"), [("max", 1), ("min", -1)])
def test_a_wide_operand_may_pass_one_whose_midpoint_is_ahead(op, sign):
    a, b = made([[10 * sign]], [0], 0), made([[9 * sign]], [300], 0)
    assert_encloses(evaluated(step(op, a, b)), *hull([OPERATIONS[op](x, y) for x in ends(a) for y in ends(b)]))


@pytest.mark.parametrize("counts", [(3, 3), (9, 7), (14, 14), (17, 19), (2, 12)])
def test_a_product_of_long_operands_holds_every_corner(counts):
    rng = np.random.default_rng(counts)
    for _ in range(4):
        a, b = (made(drawn(rng, (5,), count).planes[1:], np.full(5, 0.01), -count) for count in counts)
        result = evaluated(algebra.mul(a, b, 40))
        assert_encloses(result, *hull([x * y for x in ends(a) for y in ends(b)]))


def test_a_chain_holds_what_its_steps_give_one_by_one():
    """The last is longer than one kernel takes. Operands are whole, or one for each row, column or tensor."""
    rng = np.random.default_rng(4)
    for length in (2, 3, 5, 8, 40):
        chain = drawn(rng, (3, 37), 3, -2, 2)
        lower, upper = ends(chain)
        for turn in range(length):
            op, other = rng.choice(list(OPERATIONS)), drawn(rng, [(3, 37), (3, 1), (37,), (1,)][turn % 4], 3, -2, 0)
            chain = step(op, chain, other)
            lower, upper = hull([OPERATIONS[op](x, y) for x in (lower, upper) for y in ends(other)])
        assert_encloses(evaluated(chain), lower, upper, looser=2**length, floor=Fraction(1, 2**20))


@pytest.mark.parametrize("power", [1, 2])
def test_an_inverse_holds_both_ends(power):
    """From radii that are a quarter of the operand, down to none."""
    rng = np.random.default_rng(power)
    for count, radius in [(1, 0.2), (2, 2.0**-4), (2, 2.0**-12), (3, 2.0**-43), (4, 0), (7, 2.0**-130), (12, 0)]:
        digits = rng.integers(-HALF, HALF, (count, 21))
        digits[-1] = rng.integers(200, 400, 21) * (rng.choice([-1, 1], 21) if power == 1 else 1)
        x = made(digits, np.full(21, radius * 200 * 2.0 ** (22 * min(count - 1, 6))), int(rng.integers(-2, 2)) - count)
        middle, width = exact(evaluated(algebra.inverse(x, 22 * count, root=power == 2)))
        assert (width < abs(middle) * max(8 * radius, 2.0 ** (4 - 22 * count))).all()
        assert power == 1 or (middle > width).all()
        for end in ends(x):
            assert ((abs(middle) - width) ** power * abs(end) <= 1).all()
            assert ((abs(middle) + width) ** power * abs(end) >= 1).all()
            assert (middle * end > 0).all()


@pytest.mark.parametrize(("digit", "radius", "root"), [(0, 0, False), (5, 5, False), (5, 5, True), (-5, 0, True)])
def test_an_inverse_that_may_not_exist_is_out_of_reach(digit, radius, root):
    with pytest.raises(OutOfReach):
        evaluated(algebra.inverse(made([[2**20, digit]], [0, radius], 0), 40, root))


def test_a_near_maximum_is_exact_and_near():
    rng = np.random.default_rng(5)
    for last in (-5, -2, 0):
        x = drawn(rng, (3, 37), 4, last)
        middle, radius = exact(algebra.near_maximum(x))
        assert not radius.any()
        assert (abs(middle - exact(x)[0].max(axis=1, keepdims=True)) <= 1).all()


def test_sums_of_exact_operands_are_exact():
    values = np.float32([[1e30, 1e-30, -3.5, 0.0] * 5]).T
    x, y = Fixed.of(Balls.exactly(values)), Fixed.of(Balls.exactly(values.T))
    middle, radius = exact(evaluated(algebra.aligned("sub", x, y)))
    assert not radius.any()
    assert (middle == fractions(values.astype(float)) - fractions(values.T.astype(float))).all()


@pytest.mark.parametrize("op", ["add", "max"])
def test_a_fold_holds_both_ends(op):
    rng = np.random.default_rng(2)
    for turn, shape in enumerate([(19, 1), (3, 5), (2, 16), (18, 33), (1, 300), (2, 64)] * 2):
        x = drawn(rng, shape) if turn % 3 else drawn(rng, shape[::-1]).moved(lambda planes: planes.swapaxes(1, 2))
        lower, upper = ((np.sum if op == "add" else np.max)(end, axis=-1, keepdims=True) for end in ends(x))
        assert_encloses(algebra.reduce(op, x), lower, upper, floor=exact(x)[1].max() * 2 or None)


def test_conversions_and_common_places_lose_nothing():
    rng = np.random.default_rng(3)
    for _ in range(12):
        x, y = drawn(rng, (21,)), drawn(rng, (21,))
        balls = x.as_balls()
        lower, upper = (np.array(end) for end in zip(*balls.intervals(), strict=True))
        assert (lower <= ends(x)[0]).all()
        assert (ends(x)[1] <= upper).all()
        assert_encloses(Fixed.of(balls), lower, upper)
        both = in_common_places([x, y])
        assert len({(one.last, one.top) for one in both}) == 1
        for before, after in zip((x, y), both, strict=True):
            assert_encloses(after, *ends(before))


def test_common_places_hold_the_largest_top_digit():
    """0.5 has it, as when a select sets that beside smaller values."""
    x, y = made([[0, -5, HALF], [HALF, -HALF, -HALF]], [0, 0, 0], -2), made([[1, 2, 3]], [0, 0, 0], -4)
    for before, after in zip((x, y), in_common_places([x, y]), strict=True):
        assert (after.last, after.top) == (-4, -1)
        assert np.array_equal(exact(after), exact(before))


def test_what_does_not_fit_is_out_of_reach():
    x = made(np.full((2, 20), HALF), np.zeros(20), 0)
    with pytest.raises(OutOfReach):  # a size that is wrong leaves too few places
        evaluated(algebra.aligned("add", *[Fixed(x.planes, 0, 0.0, -math.inf)] * 2))
    with pytest.raises(OutOfReach):
        evaluated(algebra.mul(*[Fixed(made([[1]], [2.0**100], 0).planes, 0, 0.0, 0.0)] * 2, 40))
    with pytest.raises(OutOfReach):
        computed((1,), 0, 500, None)
    for value in (14.0, 1e30):
        with pytest.raises(OutOfReach):
            functions.FUNCTIONS["exp"](Fixed.of(Balls.exactly(np.array([0.0, value]))), 40)
    with pytest.raises(OutOfReach):
        evaluated(functions.erf(made([[0]], [0.01], 0), 40))


def as_fraction(x):
    mantissa, exponent = x.man_exp()
    return int(mantissa) * Fraction(2) ** int(exponent)


@pytest.mark.parametrize("name", functions.FUNCTIONS)
@pytest.mark.parametrize("places", [2, 3, 6])
def test_a_function_holds_arbs_values(name, places):
    rng, top = np.random.default_rng(places), {"exp": 13, "erf": 1e38}.get(name, 200)
    edges = [0, 1e-30, 1 / 256, 3 / 256, 0.5, 1.3863, 6, 13, 16.6, 40, 160, 1e4, 1e38]
    points = np.concatenate([edges, np.negative(edges), rng.normal(0, 2, 40), rng.normal(0, 30, 20)]).clip(
        -1e38 if name in ("exp", "erf") else -top, top
    )
    for radius in (0, 1, 700):
        whole = Fixed.of(Balls.exactly(np.float32(points)))
        x = algebra.aligned(
            "add", whole, made(rng.integers(-HALF, HALF, (1, len(points))), points * 0 + radius, -places)
        )
        result, x = evaluated(functions.FUNCTIONS[name](x, 22 * places)), evaluated(x)
        with ctx.workprec(400):
            function = (lambda x: 1 / (1 + (-x).exp())) if name == "sigmoid" else getattr(arb, name)
            clipped = (np.clip(end, -1000, 1000) for end in ends(x))
            low, high = ([function(arb(fmpq(*Fraction(y).as_integer_ratio()))) for y in end] for end in clipped)
            lower, upper = [as_fraction(y.lower()) for y in low], [as_fraction(y.upper()) for y in high]
        assert_encloses(
            result,
            np.array(lower),
            np.array(upper),
            floor=Fraction(BASE) ** max(result.last, -places) * 64 * math.ceil(max(upper)),
        )


def test_erf_takes_in_the_number_that_scales_its_operand():
    rng = np.random.default_rng(6)
    x, factor = drawn(rng, (2, 19), 4, -3, 2), made([[[5]], [[-HALF // 3]]], [[0.25]], -2)
    result = evaluated(functions.erf(algebra.mul(x, factor, 60), 60))
    with ctx.workprec(200):
        erf = np.frompyfunc(lambda y: as_fraction(arb(fmpq(*y.as_integer_ratio())).erf().mid()), 1, 1)
        assert_encloses(result, *hull([erf(a * b) for a in ends(x) for b in ends(factor)]))


def weights_of(rng, shape, style):
    weights = rng.normal(0, 0.05, shape)
    if style == "strays":
        weights.flat[:: weights.size // 7] *= 2.0 ** rng.integers(-100, -20, len(weights.flat[:: weights.size // 7]))
    weights = {"equal": np.full(shape, 2 - 2.0**-23), "integers": np.rint(weights * 900)}.get(style, weights)
    weights = weights.astype(np.float32)
    return {"transposed": np.asfortranarray(weights), "wide": weights * (1 + 2.0**-9 * np.ones(1))}.get(style, weights)


def product(a, b):
    """Of arrays of dyadic fractions, by integers."""
    units = [max(x.denominator for x in operand.flat) for operand in (a, b)]
    whole = [np.frompyfunc(int, 1, 1)(operand * unit) for operand, unit in zip((a, b), units, strict=True)]
    return (whole[0] @ whole[1]) * Fraction(1, units[0] * units[1])


@pytest.mark.parametrize("style", ["normal", "strays", "equal", "integers", "transposed", "wide"])
def test_a_product_with_weights_holds_both_ends(style):
    rng = np.random.default_rng(len(style))
    for rows, depth, columns in [(1, 7, 3), (7, 40, 35), (3, 530, 17), (200, 3, 4), (2, 16, 130)]:
        weights, a = weights_of(rng, (depth, columns), style), drawn(rng, (rows, depth))
        result = products.times_weights(a, weights, grid_of(weights), 60)
        (middle, radius), weights = exact(a), fractions(weights.astype(np.float64))
        middle, radius = product(middle, weights), product(radius, np.abs(weights))
        floor = Fraction(2) ** math.ceil(a.size - 50) * depth + 64 * Fraction(BASE) ** result.last
        assert_encloses(result, middle - radius, middle + radius, looser=8, floor=floor)


@pytest.mark.parametrize("depth", [64, 1000])
def test_a_product_holds_the_largest_residues(depth):
    """Whatever the number of moduli, some row and column have only the largest for the first, with either sign."""
    first, *others = (int(m) for m in moduli.constants(6)[:, 0])
    values = [sign * (first // 2 * math.prod(others[:count]) % first) for count in range(6) for sign in (1, -1)]
    whole, weights = np.repeat([values], depth, 0).T, np.tile(np.float32([1, -1]) * (first // 2), (depth, 1))
    result = products.times_weights(made([whole], np.zeros(whole.shape), 0), weights, grid_of(weights), 60)
    assert_encloses(result, *[(whole @ weights.astype(np.int64)).astype(object)] * 2)


@pytest.mark.parametrize("count", [8, 9, 17, 90])
def test_a_product_of_many_of_the_largest_digits_is_exact(count):
    """Their sums for the residues must be reduced on the way."""
    rng = np.random.default_rng(count)
    a, weights = made(rng.choice([-HALF, HALF - 1], (count, 5, 33)), np.zeros((5, 33)), -count), np.ones((33, 1))
    real = exact(a)[0].sum(axis=1, keepdims=True)
    assert_encloses(products.times_weights(a, weights, grid_of(weights), 22 * count + 22), real, real)


def test_weights_that_no_grid_holds_have_none():
    assert grid_of(np.float32([[1, np.inf]])) is None
    for bad in (np.nan, np.inf, 1e30):  # which the sample misses
        weights = np.full((300, 300), 0.1, np.float32)
        weights[1, 1] = bad
        assert grid_of(weights) is None


@pytest.mark.parametrize("shapes", [((5, 3, 20), (5, 20, 18)), ((1, 2, 400), (1, 400, 2)), ((2, 7, 5), (1, 5, 33))])
def test_a_product_holds_its_corners(shapes):
    rng = np.random.default_rng(shapes[0][0])
    for turn in range(4):
        a, b = drawn(rng, shapes[0]), drawn(rng, shapes[1])
        if turn % 2:
            b = b.moved(lambda planes: np.ascontiguousarray(planes.swapaxes(-1, -2)).swapaxes(-1, -2))
        (x, r), (y, s) = exact(a), exact(b)
        # The first row and column have the corners that move their entry most.
        toward = (
            r * np.where(y[..., :1] < 0, -1, 1).swapaxes(-1, -2),
            s * np.where(x[..., :1, :] < 0, -1, 1).swapaxes(-1, -2),
        )
        corners = hull([product(x + sign * toward[0], y + sign * toward[1]) for sign in (-1, 1)])
        result = products.matmul(a, b, 60)
        floor = Fraction(2) ** math.ceil(a.size + b.size - 45) + 64 * Fraction(BASE) ** result.last
        assert_encloses(result, *corners, looser=2**24, floor=floor)
