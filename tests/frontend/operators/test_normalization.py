import numpy as np
import pytest
from onnx import TensorProto

from tests.frontend.numpy_meaning import arithmetic_steps, assert_agrees, assert_refused, floats, imported
from tests.onnx_models import single_node

X = floats(2, 3, 4)


@pytest.mark.parametrize("opset", [11, 12, 13])
@pytest.mark.parametrize("axis", [None, 0, 1, -1])
def test_softmax_flattens_only_before_opset_13(opset, axis):
    assert_agrees("Softmax", X, axis=axis, opset=opset)
    assert arithmetic_steps("Softmax", X, axis=axis, opset=opset) == ["softmax"]


def test_softmax_of_empty_rows():
    assert_agrees("Softmax", floats(2, 0))


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("with_bias", [False, True])
def test_layer_normalization_and_its_statistics(axis, with_bias):
    shape = X.value.shape[axis:]
    bias = floats(*shape, seed=2) if with_bias else None
    assert_agrees("LayerNormalization", X, floats(*shape, seed=1), bias, axis=axis, epsilon=0.1, outputs=3)


@pytest.mark.parametrize("shape", [(4,), (3, 1), (2, 1, 4)])
def test_scale_and_bias_broadcast(shape):
    assert_agrees("LayerNormalization", X, floats(*shape), floats(*shape, seed=1), axis=1)


def test_a_statistic_may_be_left_out():
    assert_agrees("LayerNormalization", X, floats(4), outputs=["y", "", "inverse_deviation"])


@pytest.mark.parametrize("axis", [1, -1])
def test_rms_normalization(axis):
    assert_agrees("RMSNormalization", X, floats(*X.value.shape[axis:]), axis=axis, epsilon=0.1, opset=23)


@pytest.mark.parametrize(("op", "body"), [("LayerNormalization", "layer_norm"), ("RMSNormalization", "rms_norm")])
def test_a_norm_is_one_composite_with_a_float32_epsilon(op, body):
    last = imported(*single_node(op, X, floats(4), opset=23)).bindings[-1]
    assert (last.op, last.params["epsilon"]) == (body, float(np.float32(1e-5)))
    assert arithmetic_steps(op, X, floats(4), opset=23) == [body]


@pytest.mark.parametrize("op", ["LayerNormalization", "RMSNormalization"])
def test_bad_norms_are_refused(op):
    assert_refused("cannot broadcast", op, floats(2, 1), floats(4), opset=23)
    assert_refused("axis 3 is out of range", op, X, floats(4), axis=3, opset=23)
    assert_refused("stash_type bfloat16", op, X, floats(4), stash_type=TensorProto.BFLOAT16, opset=23)
