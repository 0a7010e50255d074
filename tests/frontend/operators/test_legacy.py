import numpy as np
import pytest

import nnbounds
from tests.frontend.numpy_meaning import assert_agrees, assert_refused, floats
from tests.onnx_models import Fed, single_node

X, IMAGE = floats(3, 4), floats(2, 3, 4, 4)
CHANNELS = [np.abs(floats(3, seed=seed).value) for seed in range(4)]
PLACES = [np.abs(floats(3, 4, 4, seed=seed).value) for seed in range(4)]
OLD = [
    (7, "Clip", [X], {"min": -0.5, "max": 0.25}),
    (10, "Clip", [Fed(np.float32([-np.inf, 1, np.inf]))], {}),
    (7, "Pad", [X], {"pads": [1, 0, 2, -1], "value": 1.5}),
    (10, "Pad", [X], {"pads": [1, 2, 0, 1], "mode": "reflect"}),
    (9, "Slice", [X], {"starts": [1, -3], "ends": [99, -1]}),
    (7, "Slice", [X], {"starts": [1], "ends": [3], "axes": [1]}),
    (10, "Slice", [X, [3], [0], [1], [-2]], {}),
    (9, "Scatter", [X, [[1, 0]], floats(1, 2)], {"axis": 1}),
    (9, "OneHot", [Fed([0, 2, 5]), 3, [0.5, 2.0]], {}),
    (7, "BatchNormalization", [IMAGE, *CHANNELS], {}),
    (8, "BatchNormalization", [IMAGE, *PLACES], {"spatial": 0}),
    (9, "BatchNormalization", [IMAGE, *CHANNELS], {"epsilon": 0.1}),
    (7, "Dropout", [X], {"ratio": 0.3}),
    (9, "TopK", [X], {"k": 2, "axis": 0, "outputs": 2}),
    (10, "TopK", [X, [3]], {"outputs": 2}),
    (7, "Softmax", [IMAGE], {}),
    (8, "Gemm", [X, floats(2, 4), floats(2)], {"transB": 1, "alpha": 0.5}),
    (7, "Conv", [IMAGE, floats(2, 3, 3, 3)], {"auto_pad": "SAME_UPPER", "strides": [2, 2]}),
    (8, "MaxPool", [IMAGE], {"kernel_shape": [2, 2], "outputs": 2}),
    (7, "AveragePool", [IMAGE], {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1]}),
    (7, "Split", [X], {"split": [1, 3], "axis": 1, "outputs": 2}),
    (7, "Unsqueeze", [X], {"axes": [0, 3]}),
    (7, "ReduceMean", [X], {"axes": [1], "keepdims": 0}),
    (7, "PRelu", [IMAGE, floats(3, 1, 1)], {}),
]


@pytest.mark.parametrize(("opset", "op", "operands", "attributes"), OLD)
def test_an_old_form_agrees_with_onnxruntime(opset, op, operands, attributes):
    assert_agrees(op, *operands, opset=opset, **attributes)


def run(op, *operands, **options):
    model, feeds = single_node(op, *operands, **options)
    return list(nnbounds.load(model).run(feeds).values())


def test_an_old_dropout_has_a_mask_of_floats():
    np.testing.assert_array_equal(run("Dropout", X, opset=9, outputs=2)[1], np.ones((3, 4), np.float32), strict=True)


def test_an_old_one_hot_does_not_count_from_the_end():
    assert run("OneHot", Fed([-1, 1]), 2, [0, 1], opset=9)[0].tolist() == [[0, 0], [0, 1]]


def test_a_form_of_another_opset_is_refused():
    assert_refused("takes at most 1", "Clip", X, 0.0, opset=10)
    assert_refused("does not exist at the model's opset", "Clip", X, min=0.0, opset=11)
