"""Small exports of each family (made by benchmarks/export_small.py), as stored and as onnxruntime rewrites them."""

from functools import cache
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.transformers.float16 import convert_float_to_float16

import nnbounds
from nnbounds.frontend.graph import read_model
from nnbounds.inputs.feeds import completed

FOLDER = Path(__file__).parents[1] / "exports"
FAMILIES = ("bert", "distilbert", "gpt2", "t5", "llama", "mixtral", "vit", "dinov2", "whisper", "cnn")
EXPORTS = [f"{family}.{exporter}" for family in FAMILIES for exporter in ("torchscript", "dynamo")]
DECODERS = [name for name in EXPORTS if name.startswith(("gpt2", "llama", "mixtral"))]
TEXT = [name for name in EXPORTS if not name.startswith(("vit", "dinov2", "whisper", "cnn"))]
LEVELS = onnxruntime.GraphOptimizationLevel


def stored(name):
    return onnx.load(FOLDER / f"{name}.onnx")


def session(model, level=LEVELS.ORT_DISABLE_ALL, save_to=""):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.optimized_model_filepath = level, str(save_to)
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def feeds_for(model, length=6, past=0, left=0, right=0):
    """A batch of three, which is not the size that was traced. Its first row is padded."""
    random = np.random.default_rng(0)
    mask = np.ones((3, past + length), np.int64)
    mask[0, :left] = mask[0, past + length - right :] = 0
    positions = np.maximum(mask.cumsum(1) - 1, 0)[:, past:]
    feeds = {"input_ids": random.integers(0, 32, (3, length)), "attention_mask": mask, "position_ids": positions}
    for value in model.graph.input:
        if value.name not in feeds:
            shape = [3, *(dim.dim_value or past for dim in value.type.tensor_type.shape.dim[1:])]
            feeds[value.name] = random.standard_normal(shape).astype(np.float32)
    dtypes = {x.name: onnx.helper.tensor_dtype_to_np_dtype(x.type.tensor_type.elem_type) for x in model.graph.input}
    return {name: feeds[name].astype(dtype) for name, dtype in dtypes.items()}


def assert_proved_and_agrees(proto, feeds, oracle=None, tolerance=5e-5, padded=0):
    """`padded` leading positions of the first row see no token: there, masks absorb the scores only in floats."""
    model = nnbounds.load(proto)
    certificate = nnbounds.certify(model, [feeds], jobs=1)
    assert (certificate.status, certificate.tight) == ("proved", True)
    floats, reals, bounds = model.run(feeds, jobs=1), model.enclose(feeds, jobs=1), model.roundoff(feeds, jobs=1)
    for at, theirs in enumerate(session(oracle or proto).run(None, feeds)):
        name = model.output_names[at]
        meant = np.ones(theirs.shape, bool)
        meant[0, : padded * (at == 0)] = False
        assert floats[name].shape == theirs.shape
        for ours in (floats[name], reals[name].lower, reals[name].upper):
            np.testing.assert_allclose(ours[meant], theirs[meant], atol=tolerance, rtol=0)
        assert bounds[name][meant].max() < tolerance


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_is_proved_and_agrees_with_onnxruntime(name):
    model = stored(name)
    assert_proved_and_agrees(model, feeds_for(model, right=2))


@pytest.mark.parametrize("name", TEXT)
def test_left_padding_raises_no_alarm(name):
    model = stored(name)
    assert_proved_and_agrees(model, feeds_for(model, left=2), padded=2)


@pytest.mark.parametrize("name", DECODERS)
@pytest.mark.parametrize("length", [1, 4])
def test_a_step_with_a_left_padded_cache(name, length):
    model = stored(name)
    assert_proved_and_agrees(model, feeds_for(model, length, past=5, left=2))


@pytest.mark.parametrize("name", DECODERS)
def test_the_cache_gives_the_bits_of_the_whole_sequence(name):
    whole = feeds_for(stored(name))
    model = nnbounds.load(stored(name))
    first = model.run(whole | {key: whole[key][:, :5] for key in ("input_ids", "attention_mask", "position_ids")})
    step = whole | {key: whole[key][:, 5:] for key in ("input_ids", "position_ids")}
    step |= {f"past_key_values.0.{kind}": first[f"present.0.{kind}"] for kind in ("key", "value")}
    np.testing.assert_array_equal(model.run(step)["logits"], model.run(whole)["logits"][:, 5:])


@pytest.mark.parametrize(
    ("family", "fusions"),
    [
        ("bert", {"Attention", "EmbedLayerNormalization", "SkipLayerNormalization", "BiasGelu"}),
        ("gpt2", {"SkipLayerNormalization", "FastGelu"}),
        ("t5", {"SkipSimplifiedLayerNormalization", "FastGelu"}),
    ],
)
def test_the_transformer_optimisers_form(family, fusions):
    model = stored(f"{family}.optimised")
    assert fusions <= {node.op_type for node in model.graph.node}
    feeds = feeds_for(model, right=2)
    assert_proved_and_agrees(model, feeds)
    assert_proved_and_agrees(
        convert_float_to_float16(stored(f"{family}.optimised"), keep_io_types=True, disable_shape_infer=True),
        feeds,
        model,
        0.05,
    )


@pytest.fixture(scope="module")
def fused(tmp_path_factory):
    @cache
    def optimised(name):
        path = tmp_path_factory.mktemp("fused") / "model.onnx"
        session(stored(name), LEVELS.ORT_ENABLE_EXTENDED, path)
        return onnx.load(path)

    return optimised


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPORTS)
def test_onnxruntimes_fused_form(name, fused):
    assert_proved_and_agrees(fused(name), feeds_for(stored(name), right=2))


@pytest.mark.slow
def test_the_fused_forms_hold_fusions(fused):
    found = {node.op_type for name in EXPORTS for node in fused(name).graph.node}
    assert found >= {"FusedConv", "SimplifiedLayerNormalization", "BiasGelu", "QuickGelu", "FusedMatMul"}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:the float32 number")
@pytest.mark.parametrize("name", EXPORTS)
@pytest.mark.parametrize("form", ["stored", "fused"])
def test_onnxruntimes_float16_form_is_near_the_original(name, form, fused):
    source = onnx.ModelProto()
    source.CopyFrom(fused(name) if form == "fused" else stored(name))
    half = convert_float_to_float16(source, keep_io_types=True)
    assert any(weight.data_type == onnx.TensorProto.FLOAT16 for weight in half.graph.initializer)
    assert_proved_and_agrees(half, feeds_for(stored(name), right=2), oracle=stored(name), tolerance=0.05)


@pytest.mark.parametrize("path", sorted(FOLDER.iterdir()), ids=lambda path: path.stem)
def test_an_export_names_no_file(path):
    data = path.read_bytes()
    assert b".py" not in data
    assert b"site-packages" not in data


@pytest.mark.parametrize("name", ["llama.builder", "gpt-oss.builder"])
def test_a_model_from_onnxruntimes_builder_is_proved_with_an_empty_and_a_filled_cache(name):
    proto, ids = stored(name), np.int64([[5, 9, 30, 2, 17, 8]])
    graph = read_model(proto)
    prompt = completed(graph, {"input_ids": ids[:, :5]})[0]
    assert_proved_and_agrees(proto, prompt)
    cache = {key.replace("present", "past_key_values"): x for key, x in nnbounds.load(proto).run(prompt).items()}
    del cache["logits"]
    step = {"input_ids": ids[:, 5:], "attention_mask": np.ones_like(ids), **cache}
    assert_proved_and_agrees(proto, step)
    whole = nnbounds.load(proto).run({"input_ids": ids})["logits"]
    np.testing.assert_array_equal(nnbounds.load(proto).run(step)["logits"], whole[:, 5:])
