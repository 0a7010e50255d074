from dataclasses import replace

import numpy as np
import pytest

from nnbounds.arith.native import computing
from nnbounds.certificate.claims import Claims, Tolerance
from nnbounds.engine.options import Effort
from nnbounds.engine.prepared import Workspace
from nnbounds.engine.profiles.shard import certify_profile_shard
from nnbounds.engine.shard import Shard
from nnbounds.engine.tensors import Query
from nnbounds.engine.work import error_bounds
from nnbounds.frontend.graph import read_model
from nnbounds.inputs.input_set import Stacked
from nnbounds.semantics.formats import Arithmetic
from nnbounds.semantics.profiles import PORTABLE
from tests import example_files
from tests.onnx_models import Fed, ModelBuilder, single_node

SHALLOW = replace(PORTABLE, name="shallow", sum_depth=2)


def certified(model, inputs, tolerance=None, profile=PORTABLE):
    workspace, stacked = Workspace(read_model(model)), Stacked.of(inputs)
    prepared = workspace.prepare(stacked.shapes, Arithmetic())
    with computing(1):
        return certify_profile_shard(prepared, Shard(0, stacked, Claims(profile, tolerance=tolerance)), Effort(jobs=1))


def one(op, values, **options):
    model, feeds = single_node(op, Fed(np.array(values, np.float32)))
    return certified(model, [feeds], **options).inputs[0]


def trained(**options):
    return certified(example_files.MODEL, [{"tokens": row[None]} for row in example_files.some_tokens(8)], **options)


def test_a_trained_model_has_no_fault_and_a_stable_argmax():
    for result in trained().inputs:
        assert (result.verdict, result.argmax_stable, result.reason) == ("finite", True, None)
        assert 0 < result.max_error < 1e-2


@pytest.mark.parametrize(
    ("tolerance", "profile", "within"),
    [
        (Tolerance(1e-2), PORTABLE, True),
        (Tolerance(5e-5), PORTABLE, None),
        (Tolerance(1e-9), PORTABLE, False),
        (Tolerance(1e-9), SHALLOW, None),
    ],
)
def test_a_tolerance_is_refuted_only_by_a_member(tolerance, profile, within):
    results = trained(tolerance=tolerance, profile=profile).inputs
    assert {result.within_tolerance for result in results} == {within}
    assert all((result.reason is not None) == (within is None) for result in results)


def test_a_relative_tolerance_scales_with_the_real_value():
    assert one("Exp", [20.0, -20.0], tolerance=Tolerance(rtol=1e-6)).within_tolerance is True
    assert one("Exp", [20.0, -20.0], tolerance=Tolerance(rtol=2e-7)).within_tolerance is None


def test_a_fault_is_refuted_only_by_a_member():
    in_order, interleaved = [3e38, 3e38, -3e38, -3e38, 1], [3e38, -3e38, 3e38, -3e38, 1]
    assert (one("ReduceSum", in_order).verdict, one("ReduceSum", in_order).first_fault) == ("overflow", "it")
    assert one("ReduceSum", [np.inf, 1, 1, 1, 1], profile=SHALLOW).first_fault == "x0"
    for result in (one("ReduceSum", interleaved), one("ReduceSum", in_order, profile=SHALLOW)):
        assert (result.verdict, result.first_fault, result.max_error) == ("unknown", None, None)
        assert "'it'" in result.reason


def test_a_near_tie_is_not_called_stable():
    assert one("Exp", [[1.0, 1.0000002]]).argmax_stable is None
    assert one("Exp", [[1.0, 1.00001]]).argmax_stable is True


def test_ranges_take_over_where_linearisation_diverges():
    """The row's spread is under its rounding errors, so nothing but the norm's structure bounds the result."""
    m = ModelBuilder()
    shifted = m.node("Add", m.input("x", [1, 4]), 1e6)
    model = m.finish(m.node("LayerNormalization", shifted, np.ones(4, np.float32), name="norm"))
    feeds = {"x": np.array([[0.01, 0.02, 0.03, 0.04]], np.float32)}
    found = certified(model, [feeds])
    result = found.inputs[0]
    assert result.verdict == "finite"
    assert "'norm'" in result.reason
    assert found.warnings == [result.reason]

    workspace, stacked = Workspace(read_model(model)), Stacked.of([feeds])
    query = Query(workspace.prepare(stacked.shapes, Arithmetic()), stacked, Effort(jobs=1))
    with computing(1):
        bound, pinned = error_bounds(query, PORTABLE)["norm"], query.error_bounds()["norm"]
    assert (pinned <= bound).all()
    assert bound.max() <= result.max_error < 4
