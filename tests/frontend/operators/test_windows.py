import numpy as np
import pytest

import nnbounds
from tests.frontend.numpy_meaning import assert_agrees, assert_refused, floats
from tests.onnx_models import Fed, single_node


@pytest.mark.parametrize("seed", range(20))
def test_random_windows_agree_with_onnxruntime(seed):
    random = np.random.default_rng(seed)
    rank, group = int(random.integers(1, 4)), int(random.integers(1, 4))
    kernel, strides, dilations = random.integers([[2], [1], [1]], [[4], [4], [3]], (3, rank)).tolist()
    window = {"kernel_shape": kernel, "strides": strides, "pads": random.integers(0, 2, 2 * rank).tolist()}
    x = floats(2, 2 * group, *random.integers(5, 9, rank).tolist())
    assert_agrees(
        "Conv", x, floats(3 * group, 2, *kernel), floats(3 * group), group=group, dilations=dilations, **window
    )
    assert_agrees("MaxPool", x, outputs=2, ceil_mode=seed % 2, dilations=dilations, **window)
    assert_agrees("AveragePool", x, count_include_pad=seed // 2 % 2, ceil_mode=seed % 2, opset=19, **window)


def test_a_chain_runs_by_channel_then_position_and_the_bias_comes_last():
    """In that order 2^24 absorbs one 1 and is cancelled. The other 1 and the bias survive."""
    x = Fed(np.float32([[[2**24, 1], [-(2**24), 1]]]))
    model, feeds = single_node("Conv", x, np.ones((1, 2, 2), np.float32), [0.25])
    assert nnbounds.load(model).run(feeds)["it"].item() == 1.25
    assert nnbounds.load(model).enclose(feeds)["it"].lower.item() == pytest.approx(2.25)


def test_the_padding_of_a_maximum_is_no_fault():
    model, feeds = single_node("MaxPool", floats(1, 1, 4), kernel_shape=[3], pads=[1, 1])
    assert nnbounds.certify(model, [feeds], format="float16").status == "proved"


@pytest.mark.parametrize(
    ("cause", "weights", "attributes"),
    [
        ("cannot convolve", (2, 3, 2), {}),
        ("cannot convolve", (2, 2, 2), {"group": 0}),
        ("longer than axis 2", (2, 2, 6), {}),
        ("too small", (2, 2, 2), {"strides": [0]}),
        ("does not fit", (2, 2, 2, 2), {}),
        ("no auto_pad", (2, 2, 2), {"auto_pad": "SAME"}),
    ],
)
def test_an_ill_formed_convolution_is_refused(cause, weights, attributes):
    assert_refused(cause, "Conv", floats(1, 2, 5), floats(*weights), **attributes)
