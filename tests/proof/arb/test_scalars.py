"""Wide balls: a result allows the value at each end, and a decision stays open unless the ends agree."""

import pytest
from flint import arb

from nnbounds.proof.arb import claims, scalars
from nnbounds.proof.common.functions import nearest
from nnbounds.semantics.formats import FLOAT32

WIDE = arb(1, 0.5)


@pytest.mark.parametrize(
    "operation",
    [
        lambda x: scalars.function("exp", x),
        lambda x: scalars.maximum(x, arb(1.25)),
        lambda x: scalars.maximum(arb(0.75), x),
        lambda x: claims._error(arb(0), x),
    ],
)
def test_a_result_allows_that_of_each_end(operation):
    assert all(operation(WIDE).contains(operation(arb(end))) for end in (0.5, 1.5))


def test_an_open_condition_allows_both_branches():
    assert all(scalars.select(None, arb(1), arb(5)).contains(branch) for branch in (1, 5))


def test_a_decision_on_which_the_ends_differ_stays_open():
    assert scalars.less(WIDE, arb(1.25)) is None
    assert scalars.truncated(WIDE) is None
    assert claims._at_most(WIDE, arb(1.25)) is None


@pytest.mark.parametrize("side", [-1, 1])
def test_a_value_just_beside_a_tie_needs_more_bits(side):
    for below in (1, 1 + 2.0**-23):
        found = nearest(lambda below=below: arb(below + 2.0**-24) + side * arb(2) ** -100, FLOAT32)
        assert found == below + (side > 0) * 2.0**-23
