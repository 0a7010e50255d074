import numpy as np
import pytest

import nnbounds
from tests.frontend.numpy_meaning import floats
from tests.onnx_models import Fed, single_node
from tests.onnxruntime_runs import by_onnxruntime

SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1, "activation_alpha": 1.7, "activation_beta": 1.0}


@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"k": 2, "activation_type": "silu"},
        {"k": 3, "activation_type": "gelu", "normalize_routing_weights": 1},
        {"k": 2, "activation_type": "identity"},
        {"k": 2, **SWIGLU},
        {"k": 2, "swiglu_limit": 0.5, **SWIGLU},
    ],
)
def test_moe_agrees_with_onnxruntime(attributes):
    inner = 6 * (1 + ("swiglu_fusion" in attributes))
    weights = [floats(*shape).value / 2 for shape in ((4, inner, 8), (4, inner), (4, 8, 6), (4, 8))]
    model, feeds = single_node("MoE", floats(2, 3, 8), floats(6, 4), *weights, domain="com.microsoft", **attributes)
    (theirs,) = by_onnxruntime(model, feeds)
    np.testing.assert_allclose(nnbounds.load(model).run(feeds)["it"], theirs, atol=1e-5)


def test_only_a_chosen_expert_can_overflow():
    first, second = np.float32([[[1]], [[3e38]]]), np.ones((2, 1, 1), np.float32)
    model, feeds = single_node(
        "MoE", np.float32([[2]]), Fed(np.float32([[1, 0]])), first, None, second, domain="com.microsoft"
    )
    certificate = nnbounds.certify(model, [feeds, {"x1": np.float32([[0, 1]])}])
    assert [result.verdict for result in certificate.inputs] == ["finite", "overflow"]
