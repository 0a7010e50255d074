import hashlib
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from nnbounds.errors import ModelError
from nnbounds.frontend.graph import Declared, read_model
from nnbounds.ir.dims import Symbolic, symbol
from tests.onnx_models import ModelBuilder

EXAMPLE = Path(__file__).parents[2] / "examples" / "max_of_two.onnx"


def small_model(opset=18):
    m = ModelBuilder(opset)
    return m.finish(m.node("Add", m.input("x", ["batch", 2]), m.weight([1.0, 2.0], "w"), name="y"))


def test_a_file_is_hashed_as_its_bytes():
    graph = read_model(str(EXAMPLE))
    assert (graph.path, graph.external_sha256) == (EXAMPLE, {})
    assert graph.sha256 == hashlib.sha256(EXAMPLE.read_bytes()).hexdigest()
    assert graph.inputs == {"tokens": Declared(np.dtype(np.int64), (symbol("batch"), 2))}
    assert graph.outputs == ("logits",)


def test_a_proto_is_hashed_as_its_serialisation_and_left_unchanged():
    model = small_model()
    before = model.SerializeToString(deterministic=True)
    graph = read_model(model)
    assert (graph.path, graph.sha256) == (None, hashlib.sha256(before).hexdigest())
    assert model.SerializeToString(deterministic=True) == before


def test_an_initializer_is_not_an_input():
    model = small_model()
    model.graph.input.append(helper.make_tensor_value_info("w", TensorProto.FLOAT, [2]))
    assert list(read_model(model).inputs) == ["x"]


def test_each_unnamed_dimension_is_a_fresh_symbol():
    m = ModelBuilder()
    m.input("x", [None, -1, "?", 0])
    m.input("y", [None, "?"])
    inputs = read_model(m.finish(m.input("z", None))).inputs
    *unknown, last = inputs["y"].shape + inputs["x"].shape
    assert all(isinstance(size, Symbolic) for size in unknown)
    assert (len(set(unknown)), last, inputs["z"].shape) == (5, 0, None)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "is empty"),
        (b"<html>Not found</html>", "not an ONNX model"),
        (b"PK\x03\x04" + bytes(40), "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
)
def test_a_file_that_is_no_model_is_named(tmp_path, content, cause):
    path = tmp_path / "model.onnx"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(ModelError, match=rf"model\.onnx.*{cause}"):
        read_model(path)


def test_a_folder_is_no_model(tmp_path):
    with pytest.raises(ModelError, match="is a folder"):
        read_model(tmp_path)


def test_every_truncation_is_refused(tmp_path):
    data, path = small_model().SerializeToString(), tmp_path / "model.onnx"
    for length in range(1, len(data)):
        path.write_bytes(data[:length])
        with pytest.raises(ModelError, match="truncated"):
            read_model(path)


@pytest.mark.parametrize(("opset", "cause"), [(6, "oldest supported is 7"), (999, "installed onnx")])
def test_opsets_out_of_range_are_refused(opset, cause):
    with pytest.raises(ModelError, match=cause):
        read_model(small_model(opset))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda g: g.output.pop(), "no outputs"),
        (lambda g: g.output.add(name="lost"), "nothing defines the output 'lost'"),
        (lambda g: g.input.append(g.input[0]), "input 'x' is declared twice"),
        (lambda g: g.initializer.append(g.initializer[0]), "initializer 'w' is defined twice"),
        (lambda g: g.input.append(onnx.ValueInfoProto(name="list")), "'list' is not declared as a tensor"),
        (lambda g: g.input.append(helper.make_tensor_value_info("s", TensorProto.STRING, [])), "'s'.*string"),
        (lambda g: g.sparse_initializer.add(), "sparse initializer"),
    ],
)
def test_bad_declarations_are_named(damage, cause):
    model = small_model()
    damage(model.graph)
    with pytest.raises(ModelError, match=cause):
        read_model(model)
