from itertools import product

import pytest

from nnbounds.semantics.order import CHAIN, Order


def spelled(order, terms):
    """The sum with its brackets, less the additions of +0."""

    def add(a, b):
        return f"({a}+{b})" if a and b else a or b

    return order.follow(terms, "", lambda total, k: add(total, "abcdefghijklmnop"[k]), add)


@pytest.mark.parametrize(
    ("order", "terms", "expected"),
    [
        (CHAIN, 4, "(((a+b)+c)+d)"),
        (Order(block=3), 8, "((((a+b)+c)+((d+e)+f))+(g+h))"),
        (Order(groups=(4,)), 7, "((((a+b)+c)+d)+((e+f)+g))"),
        (Order(groups=(4, 2, 1)), 7, "(((((a+b)+c)+d)+(e+f))+g)"),
        (Order(lanes=(4,)), 6, "(((a+e)+(b+f))+(c+d))"),
        (Order(lanes=(4,), fold="halves"), 6, "(((a+e)+c)+((b+f)+d))"),
        (Order(lanes=(4, 1)), 6, "((((a+b)+(c+d))+e)+f)"),
        (Order(lanes=(4, 2, 1), fold="halves"), 7, "((((a+c)+e)+((b+d)+f))+g)"),
        (Order(block=6, groups=(2,), lanes=(2,)), 8, "((((a+b)+(e+f))+(c+d))+(g+h))"),
    ],
)
def test_an_order_brackets_its_terms_as_documented(order, terms, expected):
    assert spelled(order, terms) == expected


def test_the_chain_is_the_terms_in_index_order():
    assert CHAIN.schedule(5) == [0, 1, 2, 3, 4]
    assert Order(block=2).schedule(3) == [0, 1, "start", 2, "add"]


def test_every_schedule_adds_each_term_once():
    for block, groups, lanes in product((None, 1, 7), ((1,), (3,), (4, 2, 1)), ((1,), (8,), (8, 4, 1), (4, 2))):
        for terms in range(40):
            found = Order(block, groups, lanes).follow(terms, [], lambda total, k: [*total, k], list.__add__)
            assert sorted(found) == list(range(terms))


@pytest.mark.parametrize(
    "fields", [{"block": 0}, {"groups": ()}, {"groups": (2, 2)}, {"lanes": (6,)}, {"lanes": (1, 4)}, {"fold": "odd"}]
)
def test_an_order_that_means_nothing_is_refused(fields):
    with pytest.raises(ValueError, match=r"must be|fold by"):
        Order(**fields)
