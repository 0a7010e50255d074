from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from nnbounds.errors import ModelError
from nnbounds.frontend.graph import read_model
from nnbounds.frontend.importer import import_program
from nnbounds.ir.dims import NeedsSizes, symbol
from nnbounds.ir.lower import lower
from nnbounds.ir.program import Source
from nnbounds.semantics.formats import FLOAT16, Arithmetic
from tests.frontend.numpy_meaning import assert_model_agrees, floats, run
from tests.onnx_models import ModelBuilder

EXAMPLES = Path(__file__).parents[2] / "examples"


def attention_model():
    """Positions and heads, with the shape arithmetic that TorchScript exports."""
    m = ModelBuilder(opset=11)
    x = m.input("x", ["batch", "length", 4])
    shape = m.node("Shape", x)
    batch, length = (m.node("Unsqueeze", m.node("Gather", shape, axis), axes=[0]) for axis in (0, 1))
    table = m.node("Constant", value=floats(8, 4).value, name="table")
    placed = m.node("Add", x, m.node("Slice", table, [0], length), name="/embed/Add")
    projected = m.node("MatMul", placed, m.weight(floats(4, 4).value, "w"))
    split = m.node("Reshape", projected, m.node("Concat", batch, length, [2, -1], axis=0))
    queries, keys = (m.node("Transpose", split, perm=perm) for perm in ([0, 2, 1, 3], [0, 2, 3, 1]))
    m.node("Neg", x, name="unused")
    return m.finish(m.node("Softmax", m.node("MatMul", queries, keys), axis=3, name="y"))


def test_declared_shapes_give_a_symbolic_program():
    program = import_program(read_model(attention_model()))
    assert program.outputs["y"].shape == (symbol("batch"), 2, symbol("length"), symbol("length"))


@pytest.mark.parametrize("shape", [(1, 1, 4), (3, 8, 4)])
def test_concrete_shapes_give_a_program_that_runs(shape):
    assert_model_agrees(attention_model(), {"x": floats(*shape).value})


def test_concrete_programs_hold_plain_integers():
    program = import_program(read_model(attention_model()), {"x": tuple(np.int64([2, 3, 4]))})
    for binding in program.bindings:
        numbers = list(binding.var.shape)
        for key in binding.params.keys() & {"shape", "perm", "axis", "start", "step", "size"}:
            value = binding.params[key]
            numbers += value if isinstance(value, tuple) else [value]
        assert {type(number) for number in numbers} <= {int}
        assert binding.op != "constant" or binding.params["value"].dtype != object


def test_a_shape_error_that_needs_sizes_names_its_node():
    with pytest.raises(ModelError, match=r"node '/embed/Add' \(Add\): shapes .* do not broadcast"):
        import_program(read_model(attention_model()), {"x": (1, 9, 4)})


def test_every_tensor_is_kept_with_its_source():
    model = attention_model()
    program = import_program(read_model(model), {"x": (2, 3, 4)})
    names = {"x", *(w.name for w in model.graph.initializer), *(n.output[0] for n in model.graph.node)}
    assert program.tensors.keys() == names
    sources = {name: program.definition[var].source for name, var in program.tensors.items()}
    assert sources["x"] == Source("x", "Input")
    assert sources["w"] == Source("w", "Initializer")
    assert sources["/embed/Add"] == Source("/embed/Add", "Add", "embed")
    assert all(binding.source.node and binding.source.op_type for binding in program.bindings)


@pytest.mark.parametrize("name", ["w", "table"])
def test_imports_share_their_weights(name):
    graph = read_model(attention_model())
    programs = [import_program(graph, {"x": (batch, 3, 4)}) for batch in (1, 2)]
    first, second = (p.definition[p.tensors[name]].params["value"] for p in programs)
    assert first is second


@pytest.mark.parametrize("rows", [1, 2])
def test_whether_a_node_rounds_does_not_depend_on_shapes(rows):
    m = ModelBuilder()
    flat = m.node("Reshape", m.node("Exp", m.input("x", ["rows", 2])), [1, -1], name="flat")
    program = import_program(read_model(m.finish(m.node("Log", flat))), {"x": (rows, 2)})
    lowered = lower(program, Arithmetic(FLOAT16, keep_float32="Exp|Log"))
    assert lowered.tensors["flat"].dtype == np.float16


def test_an_input_without_a_rank_needs_sizes():
    m = ModelBuilder()
    graph = read_model(m.finish(m.input("x", None)))
    with pytest.raises(NeedsSizes, match="input 'x'"):
        import_program(graph)
    assert import_program(graph, {"x": (2,)}).outputs["x"].shape == (2,)


def test_an_output_must_have_its_declared_type():
    model = attention_model()
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", TensorProto.DOUBLE, None))
    with pytest.raises(ModelError, match="output 'y' is declared float64, but node 'y'"):
        import_program(read_model(model))


def test_a_deep_graph_stored_backwards_imports():
    m = ModelBuilder()
    x = m.input("x", [1])
    for _ in range(5000):
        x = m.node("Neg", x)
    m.nodes.reverse()
    assert len(import_program(read_model(m.finish(x))).bindings) == 5001


def test_the_example_agrees_with_onnxruntime_and_its_labels():
    model, feeds = onnx.load(EXAMPLES / "max_of_two.onnx"), dict(np.load(EXAMPLES / "max_of_two_inputs.npz"))
    assert_model_agrees(model, feeds, tolerance=1e-4)
    labels = np.load(EXAMPLES / "max_of_two_labels.npy")
    assert len(np.unique(feeds["tokens"], axis=0)) == 4096
    np.testing.assert_array_equal(labels, feeds["tokens"].max(1))
    np.testing.assert_array_equal(run(model, feeds)[0].argmax(1), labels)
