import numpy as np
import pytest

from nnbounds.ir.builder import Builder
from nnbounds.ir.program import Source
from nnbounds.proof.common.membership import outside
from nnbounds.semantics.order import CHAIN, Order
from nnbounds.semantics.profiles import Profile


def summing(dtype, order):
    """Sixteen terms, and a step after."""
    b = Builder()
    b.source = Source("x", "Input")
    x = b.bind("input", name="x", dtype=np.dtype(dtype), shape=(16,))
    b.source = Source("total", "ReduceSum")
    total = b.bind("sum", x, order=order)
    b.source = Source("after", "Neg")
    return b.finish({"y": b.bind("neg", total)}, {})


@pytest.mark.parametrize(
    ("order", "depth"), [(CHAIN, 15), (Order(block=8), 8), (Order(lanes=(4,)), 5), (Order(groups=(4,)), 6)]
)
def test_a_run_is_a_member_up_to_a_sum_that_is_too_deep(order, depth):
    program = summing(np.float32, order)
    assert not outside(program, Profile("deep", sum_depth=depth))
    assert outside(program, Profile("shallow", sum_depth=depth - 1)) == {"total", "after"}


def test_a_sum_of_integers_is_never_too_deep():
    assert not outside(summing(np.int64, CHAIN), Profile("shallow", sum_depth=4))
