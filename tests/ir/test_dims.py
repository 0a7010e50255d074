import random

import numpy as np
import pytest

from nnbounds.ir.dims import NeedsSizes, Symbolic, maximum, may_equal, minimum, steps_within, symbol

n, m = symbol("n"), symbol("m")


def value(dim, **sizes):
    if not isinstance(dim, Symbolic):
        return dim
    return sum(factor * int(np.prod([sizes[name] for name in monomial])) for monomial, factor in dim.terms)


def random_pairs():
    rng = random.Random(0)
    for _ in range(300):
        a, b = (sum(rng.randint(-1, 2) * term for term in (1, n, m, n * m, n * n)) for _ in range(2))
        yield a, b, {"n": rng.randrange(4), "m": rng.randrange(4)}


def test_arithmetic_commutes_with_giving_sizes():
    for a, b, sizes in random_pairs():
        x, y = value(a, **sizes), value(b, **sizes)
        assert [value(dim, **sizes) for dim in (a + b, a - b, a * b, -a)] == [x + y, x - y, x * y, -x]


def test_a_product_divides_exactly():
    for a, b, _ in random_pairs():
        assert b == 0 or a * b // b == a


def test_decided_comparisons_hold_for_all_sizes():
    decided = 0
    for a, b, sizes in random_pairs():
        x, y = value(a, **sizes), value(b, **sizes)
        assert may_equal(a, b) or x != y
        try:
            answers = (a < b, a >= b, b > a, b <= a)
        except NeedsSizes:
            continue
        decided += 1
        assert answers == (x < y, x >= y, y > x, y <= x)
    assert decided > 20


def test_equal_polynomials_are_equal_and_constants_are_integers():
    assert (n + m) * (n - m) == n * n - m * m
    assert hash(n + m) == hash(m + n)
    assert type(n + 3 - n) is int


def test_an_inexact_quotient_is_a_new_variable():
    assert n // 2 == n // 2 != m // 2
    assert n // 2 * 2 != n
    assert may_equal(n // 2 * 2, n)


def test_division_by_zero():
    with pytest.raises(ZeroDivisionError):
        n // 0


@pytest.mark.parametrize(
    "question",
    [
        lambda: n > 0,
        lambda: n < m,
        lambda: int(n),
        lambda: n * 0.5,
        lambda: (n - 3) // 2,
        lambda: minimum(n - 3, m),
        lambda: maximum(n - 3, m - 3),
    ],
)
def test_open_questions_need_sizes(question):
    with pytest.raises(NeedsSizes):
        question()


def test_minimum_and_maximum_are_decided_where_they_can_be():
    assert (minimum(n, n + m), maximum(n, n + m)) == (n, n + m)
    assert (minimum(-2, 3), maximum(-2, 3), minimum(n, -1)) == (-2, 3, -1)
    assert minimum(n, 512) == minimum(512, n) != maximum(n, 512)
    assert maximum(n - 3, 0) >= 0


def test_formulas_do_not_grow_without_limit():
    size = n
    with pytest.raises(NeedsSizes, match="formula"):
        for _ in range(20):
            size = maximum(size - minimum(1, size), 0)


def test_steps_within_counts_a_range():
    for span in range(-3, 10):
        assert [steps_within(span, step) for step in (1, 2, 5)] == [len(range(0, span, s)) for s in (1, 2, 5)]
    assert steps_within(6 * n, 3) == 2 * n


def test_sizes_print_as_formulas():
    assert [str(dim) for dim in (n, 2 * n * m + 1, n - 1, -n)] == ["n", "2*m*n+1", "n-1", "-n"]


def test_object_arrays_compute_with_symbols():
    assert (np.array([n, 3], object) * np.int64([2, 2])).tolist() == [2 * n, 6]
