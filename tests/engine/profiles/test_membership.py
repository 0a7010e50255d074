from dataclasses import replace

import numpy as np
import pytest

import nnbounds
from nnbounds.engine.prepared import Workspace
from nnbounds.engine.profiles.membership import nodes_outside
from nnbounds.frontend.graph import read_model
from nnbounds.semantics.formats import Arithmetic
from nnbounds.semantics.kernels import PINNED
from nnbounds.semantics.order import CHAIN, Order
from nnbounds.semantics.profiles import PORTABLE, Profile
from tests.onnx_models import ModelBuilder


def outside(order, terms, profile):
    m = ModelBuilder()
    product = m.node("MatMul", m.node("Neg", m.input("x", [1, terms])), np.ones((terms, 1), np.float32), name="dot")
    workspace = Workspace(read_model(m.finish(m.node("Exp", product, name="after"))))
    kernels = replace(PINNED, matmul_order=order)
    return nodes_outside(workspace.prepare({"x": (1, terms)}, Arithmetic(), kernels=kernels).program, profile)


@pytest.mark.parametrize(
    ("order", "terms", "depth"),
    [
        (CHAIN, 64, 63),
        (Order(block=16), 64, 15 + 3),
        (Order(lanes=(8,)), 64, 7 + 3),
        (Order(lanes=(8, 1)), 67, 7 + 3 + 3),
        (Order(groups=(4,), fused=False), 64, 3 + 15),
    ],
)
def test_a_run_is_a_member_until_a_sum_is_deeper_than_the_profile_allows(order, terms, depth):
    assert not outside(order, terms, PORTABLE)
    assert not outside(order, terms, Profile(sum_depth=depth))
    assert outside(order, terms, Profile(sum_depth=depth - 1)) == {"dot", "after"}


def test_a_balanced_tree_is_a_member_at_any_depth():
    assert not outside(Order(lanes=(16,)), 11, Profile(sum_depth=1))


def test_a_long_sum_of_integers_does_not_keep_a_witness_from_refuting():
    m = ModelBuilder()
    count = m.node("ReduceSum", m.input("n", [64], np.int64))
    model = m.finish(m.node("Exp", m.input("x", [1]), name="exp"), count)
    options = {"ranges": {"x": (0, 100), "n": (0, 9)}, "budget": 0}
    certificate = nnbounds.certify(model, profile=Profile("shallow", sum_depth=8), **options)
    assert certificate.status == "refuted"
    assert certificate.witness.first_fault == "exp"
    assert nnbounds.check(certificate, model=model, jobs=1).status == "proved"
    with np.errstate(over="ignore"):
        assert np.isinf(np.exp(certificate.witness.feeds["x"])).all()
