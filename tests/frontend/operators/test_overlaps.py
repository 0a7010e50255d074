import numpy as np
import pytest

from tests.frontend.numpy_meaning import assert_agrees, assert_refused, floats, imported, run
from tests.onnx_models import Fed, single_node

X, KERNEL = floats(2, 4, 3, 4), floats(4, 3, 3, 2)


@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"strides": [2, 3], "pads": [1, 0, 2, 1], "output_padding": [1, 2]},
        {"strides": [2, 2], "dilations": [2, 3], "group": 2},
        {"strides": [2, 1], "auto_pad": "SAME_UPPER"},
        {"strides": [2, 1], "auto_pad": "SAME_LOWER"},
        {"strides": [2, 2], "auto_pad": "VALID"},
        {"strides": [2, 2], "output_shape": [6, 5]},
        {"strides": [2, 2], "output_shape": [6, 5], "opset": 8},
        {"strides": [3, 2], "output_shape": [10, 9]},
    ],
)
def test_conv_transpose_agrees_with_onnxruntime(attributes):
    assert_agrees("ConvTranspose", X, KERNEL, floats(3 * attributes.get("group", 1)), **attributes)


def test_conv_transpose_takes_any_number_of_axes():
    assert_agrees("ConvTranspose", floats(1, 2, 5), floats(2, 1, 8), strides=[4], pads=[2, 2])
    assert_agrees("ConvTranspose", floats(1, 2, 2, 3, 2), floats(2, 2, 2, 2, 3), strides=[2, 1, 2])


def test_a_stride_beyond_the_kernel_gives_the_length_of_the_spec_and_a_warning():
    model, feeds = single_node(
        "ConvTranspose", Fed(np.float32([[[1, 2]]])), [[[3.0]]], strides=[2], auto_pad="SAME_UPPER"
    )
    assert run(model, feeds)[0].tolist() == [[[3, 0, 6, 0]]]
    assert imported(model, feeds).warnings


def test_col2im_agrees_with_onnxruntime():
    assert_agrees("Col2Im", floats(2, 12, 9), [5, 6], [2, 3], strides=[2, 1], dilations=[1, 2], pads=[1, 0, 0, 1])


def test_max_unpool_agrees_with_onnxruntime():
    indices = Fed([[[1, 2], [4, 7]]])
    assert_agrees("MaxUnpool", floats(1, 2, 2), indices, kernel_shape=[2], strides=[2])


def test_shapes_that_do_not_fit_are_refused():
    assert_refused("cannot convolve", "ConvTranspose", X, floats(3, 3, 2, 2))
    assert_refused("leave nothing", "ConvTranspose", X, KERNEL, pads=[9, 0, 0, 0])
    assert_refused("over the limit", "ConvTranspose", X, KERNEL, strides=[2**20, 2**20])
    assert_refused("does not hold 16 blocks", "Col2Im", floats(1, 4, 9), [5, 5], [2, 2])
