"""`fix`, from model to file. onnx.checker and onnxruntime are the second opinions."""

import hashlib
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import nnbounds
from nnbounds.analysis.fix import repair
from nnbounds.analysis.fix.search import Choice
from nnbounds.api.fixing import fix
from nnbounds.api.model import workspace_of
from nnbounds.errors import ModelError, UsageError
from nnbounds.frontend import model_files
from nnbounds.inputs.input_reading import read_inputs
from tests.example_files import MODEL, some_tokens
from tests.onnx_models import ModelBuilder
from tests.onnxruntime_runs import by_onnxruntime

X = {"x": np.float32([[1, 2, 300], [0.5, -1, 2]])}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "mixed.onnx"


def fixed(model, inputs, out, **options):
    """Also holds the file to everything that is promised of it."""
    result = fix(model, inputs, out, jobs=1, **options)
    assert result, result.reason
    onnx.checker.check_model(out, full_check=True)
    assert result.certificate.model.sha256 == hashlib.sha256(out.read_bytes()).hexdigest()
    before, after = nnbounds.load(model), nnbounds.load(out)
    assert (after.input_names, after.output_names) == (before.input_names, before.output_names)
    if options.get("format") != "bfloat16":  # the CPU provider has few kernels for it
        session = onnxruntime.InferenceSession(out, providers=["CPUExecutionProvider"])
        feeds = {name: array[:1] for name, array in inputs.items()}
        for theirs, ours in zip(session.run(None, feeds), before.enclose(feeds).values(), strict=True):
            np.testing.assert_allclose(theirs, ours.lower, atol=0.02 * np.abs(ours.lower).max())
        assert [x.dtype for x in after.run(feeds).values()] == [x.dtype for x in before.run(feeds).values()]
    return result


def kept(result):
    return {entry.node: entry.reason for entry in result.conversion.kept}


def length(m, x):
    """Its squares overflow float16 for X."""
    square = m.node("Mul", x, x, name="square")
    return m.node("Sqrt", m.node("ReduceMean", square, [-1], name="mean"), name="root")


def test_only_the_nodes_that_hold_a_large_value_are_kept(out):
    m = ModelBuilder()
    x = m.node("MatMul", m.input("x", ["batch", 3]), np.eye(3, dtype=np.float32))
    model = m.finish(m.node("Div", x, length(m, x), name="div"))
    assert nnbounds.certify(model, X, format="float16").status == "refuted"
    result = fixed(model, X, out)
    assert kept(result) == {"square": "range", "mean": "range", "root": "together", "div": "together"}
    assert [(x.converted, x.total) for x in (result.conversion.weights, result.conversion.multiply_adds)] == [
        (9, 9),
        (18, 18),
    ]
    same = nnbounds.load(model).run(X, "float16", keep_float32="square|mean|root|div")
    np.testing.assert_array_equal(*nnbounds.load(out).run(X).values(), *same.values())


@pytest.mark.parametrize("format", ["float16", "bfloat16"])
def test_a_tighter_tolerance_keeps_more_but_not_everything(out, format):
    inputs = {"tokens": some_tokens(40)}
    loose = fixed(MODEL, inputs, out, format=format, atol=1)
    assert not kept(loose)
    tight = loose.certificate.max_error / 3
    nodes = fixed(MODEL, inputs, out, format=format, atol=tight).conversion.nodes
    assert 0 < nodes.converted < nodes.total
    assert nnbounds.certify(out, inputs, reference=MODEL, atol=tight).status == "proved"


def test_the_error_is_traced_to_a_cancellation(out):
    m = ModelBuilder()
    x = m.node("Relu", m.input("x", ["batch", 3]))
    model = m.finish(m.node("Tanh", m.node("Sub", m.node("Add", x, 1000.0, name="up"), 1000.0, name="down")))
    result = fixed(model, {"x": np.float32([[0.1, 0.2, 0.3]])}, out, rtol=2e-3)
    assert kept(result) == {"up": "error", "down": "error"}


def test_a_decision_that_rounding_changes_is_repaired(out):
    m = ModelBuilder()
    whole = m.node("Floor", m.input("x", ["batch", 1]), name="floor")
    result = fixed(m.finish(m.node("Exp", m.node("Neg", whole))), {"x": np.float32([[0.99999]])}, out, atol=0.01)
    assert kept(result) == {"floor": "error"}


def test_a_fault_that_earlier_rounding_causes_is_traced_back(out):
    m = ModelBuilder()
    gap = m.node("Sub", m.input("x", ["batch", 1]), 1.0, name="gap")
    result = fixed(m.finish(m.node("Log", gap, name="log")), {"x": np.float32([[1.0001]])}, out)
    assert kept(result) == {"gap": "fault"}


@pytest.mark.parametrize("held_by", ["initializer", "Constant", "ConstantOfShape"])
def test_a_mask_is_made_to_fit(out, held_by):
    m = ModelBuilder()
    x, mask, lowest = m.input("x", ["batch", 3]), m.input("mask", ["batch", 3]), np.float32([-3.4e38])
    constant = {
        "initializer": lambda: m.weight(lowest),
        "Constant": lambda: m.node("Constant", value=lowest),
        "ConstantOfShape": lambda: m.node("ConstantOfShape", m.node("Shape", x), value=lowest),
    }[held_by]()
    model = m.finish(m.node("Softmax", m.node("Add", x, m.node("Mul", mask, constant))))
    result = fixed(model, {"x": np.float32([[1, 2, -90]]), "mask": np.float32([[0, 0, 1]])}, out, atol=1e-3)
    assert not kept(result)
    assert [(change.tensor, change.new) for change in result.conversion.constants] == [(constant, -16384)]


def test_a_mask_that_the_scores_would_overcome_is_not_shrunk(out):
    m = ModelBuilder()
    model = m.finish(m.node("Softmax", m.node("Add", m.input("x", ["batch", 2]), [0.0, -1e9])))
    result = fixed(model, {"x": np.float32([[0, 30000]])}, out)
    assert not result.conversion.constants
    assert result.certificate.max_error < 1e-3


@pytest.mark.parametrize(("factor", "x"), [(1e6, 1e-3), (-1e6, 1e-3), (1e-9, 6e4)])
def test_a_constant_that_is_a_number_is_never_clamped(out, factor, x):
    m = ModelBuilder()
    model = m.finish(m.node("Neg", m.node("Mul", m.input("x", ["batch", 1]), factor, name="scale")))
    result = fixed(model, {"x": np.float32([[x]])}, out)
    assert (kept(result), result.conversion.constants) == ({"scale": "range"}, ())


def test_an_epsilon_that_would_vanish_stays_positive(out):
    m = ModelBuilder()
    x = m.input("x", ["batch", 2])
    model = m.finish(m.node("Div", x, m.node("Add", m.node("Abs", x), 1e-12)))
    result = fixed(model, {"x": np.float32([[0, 3]])}, out)
    assert (kept(result), [change.new for change in result.conversion.constants]) == ({}, [2.0**-24])


def test_a_shared_weight_is_stored_in_each_type_that_reads_it(out):
    m = ModelBuilder()
    x, w = m.input("x", ["batch", 3]), m.weight([300.1, 300.2, 300.3], "w")
    model = m.finish(m.node("Mul", x, w, name="large"), m.node("Add", x, w), x, w)
    model.graph.input.append(helper.make_tensor_value_info("w", TensorProto.FLOAT, [3]))
    assert kept(fixed(model, X, out)) == {"large": "range"}
    stored = {numpy_helper.to_array(tensor).dtype.name for tensor in onnx.load(out).graph.initializer}
    assert stored == {"float32", "float16"}


def test_nodes_may_be_unnamed_share_names_and_be_out_of_order(out):
    m = ModelBuilder()
    x = m.node("Cast", m.input("x", ["batch", 3]), to=TensorProto.FLOAT, name="x_float16")
    model = m.finish(m.node("Div", x, length(m, x)))
    for node, name in zip(model.graph.node, ["x", "", "twin", "twin", ""], strict=True):
        node.name = name
    model.graph.node.reverse()
    result = fixed(model, X, out)
    assert [entry.op_type for entry in result.conversion.kept] == ["Mul", "ReduceMean", "Sqrt", "Div"]
    assert result.conversion.node_block_list == ("twin",)


def test_nodes_that_feed_structure_stay_as_stored(out):
    m = ModelBuilder()
    position = m.node("Mul", [2049.0], 1.0, name="position")  # 2048 in float16
    index = m.node("Cast", position, to=TensorProto.INT64, name="index")
    model = m.finish(
        m.node("Mul", m.input("x", ["batch", 3]), m.node("Gather", np.float32(np.arange(2050) % 2), index))
    )
    result = fixed(model, X, out, atol=1e-9)
    assert kept(result) == {"position": "structure", "index": "structure"}


def test_each_call_of_a_function_gets_its_own_types(out):
    scale = helper.make_node("Constant", [], ["k"])
    scale.attribute.add(name="value_float", ref_attr_name="factor", type=onnx.AttributeProto.FLOAT)
    body = [scale, helper.make_node("Mul", ["a", "k"], ["b"]), helper.make_node("Sqrt", ["b"], ["c"])]
    m = ModelBuilder()
    x = m.node("Abs", m.input("x", ["batch", 3]))
    model = m.finish(m.node("Root", m.node("Root", x, domain="own", factor=1000.0), domain="own"))
    default = [helper.make_attribute("factor", 2.0)]
    model.functions.append(helper.make_function("own", "Root", ["a"], ["c"], body, model.opset_import, [], default))
    model.opset_import.append(helper.make_opsetid("own", 1))
    result = fixed(model, X, out, rtol=2e-3)
    assert [entry.op_type for entry in result.conversion.kept] == ["Mul", "Sqrt"]
    assert result.conversion.nodes.total == 5


def test_the_branch_that_is_taken_is_converted_and_the_other_still_works(out):
    def branch(nodes, weights=()):
        return helper.make_graph(nodes, "branch", [], [helper.make_tensor_value_info("r", 1, None)], weights)

    three = [numpy_helper.from_array(np.float32(3), "k")]
    steps = [("Mul", ["h", "h"], "s"), ("Sqrt", ["s"], "t"), ("Mul", ["t", "k"], "r")]
    taken = branch([helper.make_node(op, operands, [name], name) for op, operands, name in steps], three)
    other = branch([helper.make_node("Add", ["h", "k"], ["r"], "r")], three)
    m = ModelBuilder()
    h = m.node("Neg", m.input("x", ["batch", "n"]), name="h")
    wide = m.node("Greater", m.node("Gather", m.node("Shape", h), 1), 2)
    model = m.finish(m.node("Neg", m.node("If", wide, then_branch=taken, else_branch=other)))
    result = fixed(model, X, out)
    assert [(entry.op_type, entry.reason) for entry in result.conversion.kept] == [
        ("Mul", "fault"),
        ("Sqrt", "fault"),
        ("Add", "unused"),
    ]
    assert by_onnxruntime(out, {"x": np.float32([[1, 2]])})[0].tolist() == [[-2, -1]]


def test_a_model_that_is_stored_in_float16_is_widened_where_it_must_be(out):
    m = ModelBuilder()
    x = m.input("x", ["batch", 3], np.float16)
    result = fixed(m.finish(length(m, x)), {"x": X["x"].astype(np.float16)}, out, headroom=1)
    assert kept(result).keys() == {"square", "mean"}


def test_a_float64_model_keeps_float64(out):
    m = ModelBuilder()
    x = m.input("x", ["batch", 3], np.float64)
    inputs = {"x": np.array([[1, 2, 3e30]])}
    assert kept(fixed(m.finish(length(m, x)), inputs, out, format="float32")).keys() == {
        "square",
        "mean",
        "root",
    }


def test_bfloat16_goes_only_where_the_opset_allows(out):
    def model(opset):
        m = ModelBuilder(opset)
        return m.finish(m.node("Sin", m.node("Mul", m.input("x", ["batch", 3]), 2.0**-8), name="sin"))

    assert kept(fixed(model(17), X, out, format="bfloat16")) == {"sin": "unsupported"}
    assert not kept(fixed(model(22), X, out, format="bfloat16"))
    with pytest.raises(UsageError, match="bfloat16 at its opset, 12"):
        fix(model(12), X, out, format="bfloat16")


def test_external_data_is_read_and_written_when_it_must_be(tmp_path, out, monkeypatch):
    m = ModelBuilder()
    weight = np.random.default_rng(0).normal(size=(3, 400)).astype(np.float32)
    product = m.node("MatMul", m.input("x", ["batch", 3]), weight)
    model = m.finish(m.node("Add", product, m.node("Constant", value=weight[0])))
    (tmp_path / "from").mkdir()
    source = tmp_path / "from" / "model.onnx"
    onnx.save(model, source, save_as_external_data=True, location="weights", convert_attribute=True)
    assert not fixed(source, X, out).certificate.model.external_data
    monkeypatch.setattr(model_files, "MOST_INLINE_BYTES", 0)
    ((name, sha256),) = fixed(source, X, out).certificate.model.external_data.items()
    assert hashlib.sha256((tmp_path / name).read_bytes()).hexdigest() == sha256
    with pytest.raises(UsageError, match="would replace"):
        fix(source, X, source.with_name("weights"))


@pytest.mark.parametrize("name", ["bert.dynamo", "t5.torchscript", "llama.dynamo"])
def test_exported_transformers(out, name):
    path = Path(__file__).parents[2] / "exports" / f"{name}.onnx"
    (run,) = read_inputs(workspace_of(path).graph, {"input_ids": np.array([[3, 1, 4, 1, 5]])}).runs
    result = fixed(path, {name: array[0] for name, array in run.arrays.items()}, out)
    assert result.conversion.weight_multiply_adds.converted == result.conversion.weight_multiply_adds.total > 0


def test_nothing_is_written_if_no_precision_helps(out):
    m = ModelBuilder()
    model = m.finish(m.node("Softmax", m.node("Add", m.input("x", ["batch", 3]), -np.inf)))
    out.write_bytes(b"earlier")
    result = fix(model, X, out)
    assert (result.status, result.output, out.read_bytes()) == ("refuted", None, b"earlier")
    assert "no precision helps" in result.reason
    assert "masked entirely" in str(result)


def test_a_tolerance_that_float32_misses_is_explained(out):
    result = fix(MODEL, {"tokens": some_tokens(2)}, out, atol=1e-12)
    assert "keeping every node in float32 is not enough" in result.reason
    assert not out.exists()


def test_a_choice_that_is_not_proved_is_not_written(out, monkeypatch):
    monkeypatch.setattr(repair, "choose", lambda *_: Choice({}, {}))
    m = ModelBuilder()
    result = fix(m.finish(length(m, m.input("x", ["batch", 3]))), X, out)
    assert result.status == "refuted"
    assert not list(out.parent.iterdir())


def test_a_file_that_changed_after_loading_is_refused(tmp_path, out):
    source = tmp_path / "model.onnx"
    source.write_bytes(MODEL.read_bytes())
    model = nnbounds.load(source)
    source.write_bytes(MODEL.read_bytes() + b"\x32\x01x")
    with pytest.raises(ModelError, match="has changed"):
        fix(model, {"tokens": some_tokens(2)}, out)
