"""Each rule's linear form and bound hold for a member whose errors are known exactly.

The form is |d − Σ J d′ − shift| ≤ local, and the bound is |d| ≤ error. A later step may cancel the linear part, so the
form must hold even where the bound has room to spare.
"""

import math
import operator
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import product

import numpy as np
import pytest
from flint import arb, ctx

from nnbounds.arith.intervals import Interval
from nnbounds.backends.linearised import reductions
from nnbounds.backends.linearised.adjoints import Deviation
from nnbounds.backends.linearised.bounded import Bounded
from nnbounds.backends.linearised.elementwise import elementwise, floor
from nnbounds.backends.linearised.reductions import summed_again
from nnbounds.backends.linearised.softmax import softmax
from nnbounds.backends.local_error import LocalError
from nnbounds.semantics.formats import FLOAT16, FLOAT32, FLOAT64
from nnbounds.semantics.profiles import PORTABLE, Profile
from tests.arith.test_intervals import exact
from tests.arith.test_rational_enclosures import ball
from tests.worst_members import LEAST, NORMAL, NUDGE, U, chain, covers, nearest, results

WIDE, HALF = LocalError(PORTABLE, FLOAT64), LocalError(PORTABLE, FLOAT16)
EXACTLY = {
    "add": operator.add,
    "mul": operator.mul,
    "div": operator.truediv,
    "floor": lambda x: x // 1,
    "fma": lambda a, b, c: a * b + c,
}
each_kind = pytest.mark.parametrize("linear", [True, False], ids=["with a linear form", "without"])


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


@dataclass
class Run:
    """A tensor of one input, with its real value and one member's."""

    bounded: Bounded
    real: np.ndarray
    member: np.ndarray


def given(real, error=0.0, linear=True):
    """The member is off by `error`, which is as far as the bound allows."""
    real, error = np.broadcast_arrays(np.array([real], float), np.array([error], float))
    deviation = Deviation((), None, np.abs(error), np.abs(error)) if linear and error.any() else None
    return Run(Bounded(Interval.point(real), np.abs(error), deviation), exact(real), exact(real) + exact(error))


def enclosed(real):
    middle = real.astype(float)
    return Interval.around(middle, np.where(exact(middle) == real, 0, np.spacing(np.abs(middle))))


def step(op, *operands, rounding=WIDE):
    real, member = (EXACTLY[op](*(getattr(x, field) for x in operands)) for field in ("real", "member"))
    if op == "floor":
        return Run(floor(rounding, enclosed(real), operands[0].bounded), real, member)
    return Run(elementwise(op, rounding, enclosed(real), [x.bounded for x in operands]), real, member)


def unfolded(deviation, known):
    """The middle and the radius of a linear form, flat, given the errors that it starts from."""
    if deviation in known:
        return known[deviation], 0 * known[deviation]
    size, radius = deviation.bound.size, exact(deviation.local).ravel()
    middle = 0 * radius if deviation.shift is None else exact(deviation.shift).ravel()
    for term in deviation.terms:
        seeds = np.eye(size, dtype=np.float32).reshape(size, *deviation.bound.shape)
        slopes, inner = exact(term.pull(seeds).astype(float)).reshape(size, -1), unfolded(term.operand, known)
        middle, radius = middle + slopes @ inner[0], radius + abs(slopes) @ inner[1]
    return middle, radius


def assert_covered(result, *sources):
    if math.inf in abs(result.member):
        assert np.isinf(result.bounded.error).all()
        return
    error = (result.member - result.real).ravel()
    assert (abs(error) <= exact(result.bounded.error).ravel()).all()
    if result.bounded.deviation:
        known = {x.bounded.deviation: (x.member - x.real).ravel() for x in sources}
        middle, radius = unfolded(result.bounded.deviation, known)
        assert (abs(error - middle) <= radius).all()


@each_kind
@pytest.mark.parametrize(
    ("op", "operands"),
    [
        ("mul", [(0, 1 + U), (0, 1)]),
        ("mul", [(1 / 3, 0), (0, 1)]),
        ("mul", [(1 / 3, 1e-20), (0, 1)]),
        ("mul", [(1, 0.5), (1, 0.5)]),
        ("div", [(1, 0.5), (1, 0.5)]),
        ("fma", [(1, 0.5), (3, 0.25), (-3, 0.125)]),
        ("fma", [(1 + 2 * U, 0), (1.5, 0), (0.25, 0)]),
        ("floor", [(1, 0.25)]),
        ("add", [(0, 1 + U), (0, 0)]),
        ("add", [(-LEAST, 0), (NORMAL, 0)]),
        ("add", [(NUDGE, 0), (1 + U, 0)]),
        ("add", [(16, 0), (65504, 0)]),
    ],
    ids=str,
)
def test_an_elementwise_step(op, operands, linear):
    for signs in product([-1, 1], repeat=len(operands)):
        sources = [given([x], sign * error, linear) for (x, error), sign in zip(operands, signs, strict=True)]
        if op != "add":
            assert_covered(step(op, *sources), *sources)
        narrow = step(op, *sources, rounding=HALF)
        found = results(narrow.member.item(), PORTABLE)
        for result in [math.inf] if math.inf in found else found:
            assert_covered(replace(narrow, member=np.array([[result]], object)), *sources)


def test_zero_does_not_hide_a_step_that_may_fault():
    zero, unbounded = given([0]), given([1], 2)
    divides = LocalError(Profile(reciprocal=False), FLOAT32)
    quotient = step("div", zero, unbounded, rounding=divides)
    assert quotient.bounded.error == step("mul", zero, quotient).bounded.error == np.inf


EXPANSIONS = {
    "a constant's error on the left": lambda x, c: step("mul", step("add", x, c), x),
    "a constant's error on the right": lambda x, c: step("mul", x, step("add", x, c)),
    "a scaled rest": lambda x, c: step("mul", step("add", x, c), given([3])),
    "a scaled square": lambda x, c: step("mul", step("mul", x, x), given([3])),
    "a cube": lambda x, c: step("mul", step("mul", x, x), x),
}


@pytest.mark.parametrize("name", EXPANSIONS)
def test_a_run_of_steps_on_one_tensor(name):
    for error, constant, share in product([-0.5, 0.5], [-0.25, 0.25], [0, 1]):
        x = given([0], error)
        x = replace(x, member=x.member * share)
        assert_covered(EXPANSIONS[name](x, given([0], constant, linear=False)), x)


def product_of(a, b, rounding=WIDE):
    real = a.real @ b.real
    bounded, sums = reductions.matmul(rounding, enclosed(real), a.bounded, b.bounded, None)
    return Run(bounded, real, a.member @ b.member), sums


@each_kind
@pytest.mark.parametrize("operands", [[(0, 1), (0, 1)], [(0, 1), (1 / 3, 0)], [(1 / 3, 0), (0, 1)]], ids=str)
def test_a_matrix_product(operands, linear):
    for sign in (-1, 1):
        a, b = (given([[x]], sign * error, linear) for x, error in operands)
        assert_covered(product_of(a, b)[0], a, b)


@each_kind
def test_sums_round_the_members_terms_and_not_the_real_ones(linear):
    terms = [1] + [U] * 20
    lossy = np.array([[chain(terms, PORTABLE, False)]], object)
    x, row = given([0] * 21, terms, linear), given([[0] * 21], [terms], linear)
    total = reductions.total(HALF, Interval.point([[0]]), x.bounded, running=False)
    for sign in (-1, 1):
        x.member, row.member = sign * abs(x.member), sign * abs(row.member)
        for member in (sign * lossy, x.member.sum(-1, keepdims=True)):
            assert_covered(Run(total, 0 * lossy, member), x)
            assert_covered(replace(product_of(row, given([[1]] * 21), HALF)[0], member=member[None]), row)


def test_a_factor_with_no_bound_leaves_none_beside_zeros():
    a, zero = given([[1]]), given([[0]])
    a.bounded = replace(a.bounded, error=np.full((1, 1, 1), np.inf))
    assert product_of(a, zero)[0].bounded.error == np.inf


@pytest.mark.parametrize(
    ("left", "right", "flush"),
    [
        ((1 + 2 * U - NUDGE, 1), (1, 1), True),
        ((1, 1), (1 + 2 * U - NUDGE, 1), True),
        ((NORMAL - LEAST, 0), (1, 1), True),
        ((0.75 * LEAST, 0), (1, 1), False),
        ((0.51 * LEAST, LEAST), (0.51 * LEAST, LEAST), True),
        ((65520, math.inf), (1, 1), True),
        ((1 + 1.01 * U, 1 + 2 * U), (2.0**128 / (1 + 1.9 * U),) * 2, True),
    ],
)
def test_a_product_that_reads_its_operands_in_float16(left, right, flush):
    """Each operand is given with what is read of it."""
    rounding = LocalError(Profile(operands="float16", flush=flush), FLOAT32)
    result = product_of(given([[left[0]]]), given([[right[0]]]), rounding)[0]
    member = math.inf if left[1] == math.inf else nearest(left[1] * right[1], FLOAT32)
    assert_covered(replace(result, member=np.array([[[member]]], object)))


def test_two_sums_of_the_same_products_may_err_in_opposite_ways():
    """Each chains the terms that round its own way, and then adds the exact sum of the others."""
    up, down, rounding = [U + NUDGE] * 15, [U - NUDGE] * 15, LocalError(Profile(sum_depth=16), FLOAT16)
    first, second = (chain([1, *own], PORTABLE, False) + sum(exact(rest)) for own, rest in ((up, down), (down, up)))
    product, sums = product_of(given([[1, *up, *down]]), given([[1]] * 31), rounding)
    assert covers(summed_again(product.bounded, sums, Interval.point(0.0), 0.0).deviation.local.item(), first - second)
    assert covers(summed_again(product.bounded, sums, Interval.point(0.0), 0.5).deviation.local.item(), 0.5)


def test_two_sums_of_the_same_products_may_narrow_them_in_opposite_ways():
    rounding = LocalError(Profile(operands="float16"), FLOAT32)
    product, sums = product_of(given([[1 + 1.5 * U]]), given([[1]]), rounding)
    assert covers(summed_again(product.bounded, sums, Interval.point(0.0), 0.0).deviation.local.item(), 2 * U)


def weights(scores):
    with ctx.workprec(300):
        powers = [ball(x).exp() for x in scores.flat]
        middles = ((x / sum(powers, arb(0))).mid().man_exp() for x in powers)
    return np.array([[int(m) * Fraction(2) ** int(e) for m, e in middles]], object)


@pytest.mark.parametrize(
    ("scores", "errors"),
    [
        ([0, 0], [0.5, 0]),
        ([0, -9], [0, 0.9]),
        ([0, -9], [0, 3]),
        ([0, -30], [0, 0.25]),
        ([0, -4, -9], [0, 3, 3]),
        ([0, -3, -9], [0, 0.9, 0.9]),
        ([0, -60], [0, 2.0**-10]),
        ([0, 0], [9, 9]),
        ([0, -2], [9, 9]),
    ],
    ids=str,
)
def test_a_softmax_of_scores_with_errors(scores, errors):
    for signs in product(*({-1, 1} if error else {0} for error in errors)):
        x = given(scores, np.multiply(errors, signs))
        real = weights(x.real)
        assert_covered(Run(softmax(WIDE, enclosed(real), x.bounded, False), real, weights(x.member)), x)


def test_a_softmax_whose_real_weights_are_known_roughly():
    for sign in (-1, 1):
        x = given([0, 0], [0, sign * 2.0**-10])
        bounded = softmax(WIDE, Interval.around([[0.5, 0.375]], [[0, 0.125]]), x.bounded, False)
        assert_covered(Run(bounded, weights(x.real), weights(x.member)), x)


def test_any_element_that_a_member_may_pick_counts_in_a_maximum():
    x = given([1, 0], [0, 2])
    bounded = reductions.row_maximum(WIDE, Interval.point([[1]]), x.bounded)
    assert_covered(Run(bounded, x.real[:, :1], x.member[:, 1:]), x)


def test_no_member_picks_a_mask_that_is_the_real_maximum():
    x = replace(given([1, 5]).bounded, masked=np.array([[False, True]]))
    assert reductions.row_maximum(WIDE, Interval.point([[5]]), x).error == np.inf
