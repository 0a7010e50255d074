import numpy as np
import pytest

import nnbounds
from tests.frontend.numpy_meaning import assert_agrees, assert_refused, floats
from tests.onnx_models import Fed, single_node
from tests.onnxruntime_runs import by_onnxruntime

MS = {"domain": "com.microsoft"}
X, SKIP = floats(2, 3, 8), floats(2, 3, 8, seed=1)
GAMMA, BETA, BIAS = (floats(8, seed=seed).value for seed in range(3))
PROJECTED = [X, floats(8, 24).value / 3, floats(24).value]
IDS, FLAGS = Fed(np.int32([[3, 0, 1], [2, 2, 0]])), Fed(np.int32([[1, 1, 0], [1, 1, 1]]))
WORDS, PLACES, SEGMENTS = (floats(rows, 8).value for rows in (4, 5, 2))
WITH_SUM = {"outputs": ["y", "", "", "sum"], "epsilon": 0.01}
FUSIONS = [
    ("Attention", [*PROJECTED, FLAGS], MS | {"num_heads": 2, "mask_filter_value": -2.0}),
    ("Attention", [*PROJECTED, Fed(np.int32([2, 3]))], MS | {"num_heads": 2, "scale": 0.25}),
    (
        "Attention",
        [*PROJECTED, None, None, floats(2, 2, 3, 3)],
        MS | {"num_heads": 2, "qkv_hidden_sizes": [4, 4, 16]},
    ),
    ("EmbedLayerNormalization", [IDS, FLAGS, WORDS, PLACES, SEGMENTS, GAMMA, BETA, FLAGS], MS | {"outputs": 3}),
    ("EmbedLayerNormalization", [IDS, None, WORDS, PLACES, None, GAMMA, BETA, None, IDS], MS | {"outputs": 2}),
    ("Gelu", [X], MS),
    ("BiasGelu", [X, BIAS], MS),
    ("FastGelu", [X], MS),
    ("FastGelu", [X, BIAS], MS),
    ("QuickGelu", [X], MS),
    ("QuickGelu", [X], MS | {"alpha": 1.0}),
    ("SimplifiedLayerNormalization", [X, GAMMA], {"epsilon": 0.01}),
    ("LayerNormalization", [X, GAMMA, BETA], {"opset": 12}),
    ("SkipLayerNormalization", [X, SKIP, GAMMA], MS),
    ("SkipLayerNormalization", [X, floats(3, 8), GAMMA, BETA], MS),
    ("SkipLayerNormalization", [X, SKIP, GAMMA, BETA, BIAS], MS | WITH_SUM),
    ("SkipSimplifiedLayerNormalization", [X, SKIP, GAMMA, BIAS], MS | WITH_SUM),
    ("FusedMatMul", [X, SKIP], MS | {"transB": 1, "alpha": 0.3}),
    ("FusedMatMul", [X, SKIP], MS | {"transA": 1}),
    ("FusedMatMul", [floats(3, 2, 8), floats(8, 2, 5)], MS | {"transBatchA": 1, "transBatchB": 1}),
    ("FusedMatMul", [floats(8, 2, 3), floats(2, 8, 5)], MS | {"transBatchA": 1, "transA": 1}),
    ("FusedGemm", [floats(3, 4), floats(4, 8), BIAS], MS | {"activation": "Tanh"}),
    ("FusedGemm", [floats(3, 4), floats(4, 8)], MS | {"activation": "LeakyRelu", "activation_alpha": 0.2}),
    (
        "FusedConv",
        [floats(1, 2, 4, 4), floats(8, 2, 3, 3), BIAS, floats(1, 8, 2, 2)],
        MS | {"activation": "Clip", "activation_params": [0.0, 2.0]},
    ),
]


@pytest.mark.parametrize(("op", "operands", "attributes"), FUSIONS)
def test_a_fusion_agrees_with_onnxruntime(op, operands, attributes):
    model, feeds = single_node(op, *operands, **attributes)
    ours = nnbounds.load(model)
    theirs = by_onnxruntime(model, feeds)
    for pinned, real, expected in zip(ours.run(feeds).values(), ours.enclose(feeds).values(), theirs, strict=True):
        np.testing.assert_allclose(pinned, expected, atol=1e-5, strict=True)
        np.testing.assert_allclose(real.lower, expected, atol=1e-5)


def test_a_norm_may_hold_its_scale_in_another_type():
    assert_agrees("RMSNormalization", X, GAMMA, opset=23)
    model, feeds = single_node("SimplifiedLayerNormalization", X, GAMMA.astype(np.float16))
    assert nnbounds.load(model).run(feeds)["it"].dtype == np.float16


def test_what_is_left_out_is_named():
    assert_refused("'mean' is unsupported", "SkipLayerNormalization", X, SKIP, GAMMA, outputs=["y", "mean"], **MS)
    assert_refused("Celu", "FusedGemm", floats(3, 4), floats(4, 8), activation="Celu", **MS)
