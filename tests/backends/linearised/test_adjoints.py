"""Chains of linear steps on which float32 adjoints lose all of the true error."""

from fractions import Fraction
from itertools import permutations

import numpy as np
import pytest

from nnbounds.arith import directed
from nnbounds.arith.intervals import ONE, Interval
from nnbounds.backends.linearised import terms
from nnbounds.backends.linearised.adjoints import Deviation, Term, back_substituted
from tests.arith.test_intervals import exact

CANCELLING = list(permutations([1.0, 2.0**-30, -1.0]))
"""In some order of float32 additions their sum is 0."""


def source(*bounds, shift=None):
    """Errors that may be as large as their bounds, or else are exactly the shift."""
    if shift is not None:
        return Deviation((), np.array([shift]), np.zeros((1, len(shift))), np.abs([shift]))
    return Deviation((), None, np.array([bounds]), np.array([bounds]))


def total(*parts, bound=None):
    spread = directed.plus(*(term.spread for term in parts))
    return Deviation(parts, None, np.zeros_like(spread), spread if bound is None else np.full_like(spread, bound))


def times(operand, factor, flush=False):
    """By powers of two, which only underflow can make inexact."""

    def pull(adjoint):
        return np.where(flush & (np.abs(adjoint) < 2.0**-126), 0, adjoint) * np.float32(factor)

    return Term(operand, pull, np.abs(factor) * operand.bound, 0, 1)


def bound_of(deviation):
    return Fraction(back_substituted(deviation).flat[0])


@pytest.mark.parametrize(
    "column", [*permutations([1.0, 2.0**-60, -1.0]), [1 + 2.0**-40, 0.0, -1.0], [2.0**-200, 0.0, 0.0]]
)
def test_what_float32_adjoints_lose_is_still_in_the_bound(column):
    """One error is copied three times, then nearly cancelled. In some order of float32 terms its adjoint is 0."""
    current = Deviation((), None, np.ones((1, 1, 1)), np.ones((1, 1, 1)))
    for matrix in (np.ones((1, 1, 3)), np.reshape(column, (1, 3, 1))):
        term, left_out = terms.times_matrix(current, Interval.point(matrix), (1, 1, matrix.shape[-1]))
        current = Deviation((term,), None, left_out, directed.plus(term.spread, left_out))
    assert abs(sum(exact(column))) <= Fraction(back_substituted(current).item()) < 1e-5


def column_times():
    """With a second column, since BLAS may take a lone dot product in float64."""
    both = terms.matrix_times(Interval.point(np.ones((1, 3, 1))), source([1.0, 1.0]), (1, 3, 2))[0]
    return terms.picked(total(both), lambda x: x[..., 0])


COPIES = {
    "broadcast": lambda: terms.scaled(source(1.0), ONE, (1, 3))[0],
    "gathered": lambda: terms.picked(source(1.0), lambda x: x[:, [0, 0, 0]]),
    "running sums": lambda: terms.accumulated(source(1.0, 0.0, 0.0)),
    "times a row": lambda: terms.times_matrix(source([1.0]), Interval.point(np.ones((1, 1, 3))), (1, 1, 3))[0],
    "a column times": column_times,
}


@pytest.mark.parametrize("how", COPIES)
def test_copies_of_one_error_may_cancel_in_float32_but_not_in_the_bound(how):
    copies = total(terms.reshaped(total(COPIES[how]()), (1, 3)))
    for factors in CANCELLING:
        assert bound_of(total(terms.summed(total(times(copies, np.array(factors)))))) >= 2.0**-30


def test_nor_do_the_adjoints_of_several_readers_or_their_shifts():
    error = source(1.0)
    for factors in CANCELLING:
        assert bound_of(total(*(times(error, factor) for factor in factors))) >= 2.0**-30
        assert bound_of(total(terms.summed(source(shift=factors)))) >= 2.0**-30


def test_errors_that_a_float32_sum_absorbs_still_count():
    bounds = [1.0] + [2.0**-25] * 2000
    assert bound_of(total(terms.summed(source(*bounds)))) >= sum(exact(bounds))


@pytest.mark.parametrize(
    ("size", "factors"),
    [(2.0**100, [2.0**-100, 2.0**-60]), (2.0**-69, [2.0**-100]), (2.0**-160, [2.0**100])],
    ids=["an adjoint", "an adjoint times an error", "an error"],
)
def test_what_underflows_in_float32_still_counts(size, factors):
    for current in (source(size), source(shift=[size])):
        for factor in factors:
            current = total(times(current, factor))
        assert bound_of(current) >= Fraction(size) * np.prod(exact(factors))


def test_a_blas_may_flush_every_product_of_a_step():
    size, count, tiny = 2.0**60, 256, 2.0**-64
    flushed = Term(source(size), lambda adjoint: 0 * adjoint[..., :1], np.full((1, count), tiny * size), 0, 2 * count)
    assert bound_of(total(terms.summed(total(times(total(flushed), tiny))))) >= count * tiny**2 * size


def test_a_blas_may_flush_an_adjoint_in_one_of_two_terms_that_cancel():
    error = source(2.0**60)
    nothing = total(times(error, 2.0**20, flush=True), times(error, -(2.0**20)), bound=0)
    assert bound_of(total(times(nothing, 2.0**-127), times(error, 2.0**-107))) >= 2.0**-47
