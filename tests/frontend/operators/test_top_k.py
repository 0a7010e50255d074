import numpy as np
import pytest

import nnbounds
from tests.frontend.numpy_meaning import assert_agrees, assert_refused, floats, integers
from tests.onnx_models import Fed, ModelBuilder

MASKED = Fed(np.float32([[-np.inf, 1, -np.inf, np.inf, np.inf], [0, -0.0, 0, -np.inf, 0]]))


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize(
    ("x", "k", "axis"), [(floats(2, 5, 3), 3, 1), (integers(4, 30), 30, -1), (MASKED, 5, 1), (floats(3), 0, 0)]
)
def test_of_equal_entries_the_earlier_comes_first(x, k, axis, largest):
    assert_agrees("TopK", x, [k], axis=axis, largest=largest, outputs=2)


def test_k_must_fit():
    assert_refused("cannot take 4 of 3", "TopK", floats(3), [4], outputs=2)


def router():
    m = ModelBuilder()
    _, chosen = m.node("TopK", m.node("Softmax", m.input("x", [1, 4])), [2], outputs=2)
    experts = m.node("Gather", np.float32([[1, 0], [0, 5], [0, -5], [3, 3]]), chosen)
    return m.finish(m.node("ReduceSum", experts, [1], keepdims=0))


@pytest.mark.parametrize(("format", "error"), [("float32", 0), ("bfloat16", 10)])
def test_a_router_that_picks_another_expert_in_floats_shows_as_an_error(format, error):
    model, inputs = router(), [{"x": np.float32([[2, 1.001, 1.003, -1]])}]
    certificate = nnbounds.certify(model, inputs, format=format)
    assert error <= certificate.max_error <= error * 1.01 + 1e-9
    assert nnbounds.check(certificate, model=model, inputs=inputs).status == "proved"
