import pytest

from nnbounds.errors import ModelError
from nnbounds.frontend.graph import read_model
from nnbounds.ir.program import Source
from tests.frontend.numpy_meaning import assert_refused, floats, imported
from tests.onnx_models import ModelBuilder, single_node

X = floats(2, 2)


def test_all_unsupported_operators_are_named_at_once():
    m = ModelBuilder(opset=13)
    x = m.input("x", [2])
    for op in ("Frobnicate", "Relu", "Frobnicate", "RMSNormalization"):
        x = m.node(op, x)
    with pytest.raises(ModelError) as caught:
        read_model(m.finish(m.node("Relu", x, domain="com.example")))
    assert str(caught.value).startswith(
        "unsupported operators at opset 13: Frobnicate (2 nodes), RMSNormalization (1 node), com.example.Relu (1 node)"
    )
    assert "Frobnicate, com.example.Relu: define it from primitives" in str(caught.value)
    assert "RMSNormalization: it is supported at other opsets" in str(caught.value)


@pytest.mark.parametrize(
    ("op", "step"),
    [
        ("LSTM", "export one step"),
        ("RandomNormalLike", "make the noise an input"),
        ("Unique", "extract_model"),
        ("NonZero", "choose with Where"),
    ],
)
def test_what_stays_refused_has_a_next_step(op, step):
    with pytest.raises(ModelError, match=step):
        imported(*single_node(op, floats(3)))


@pytest.mark.parametrize(
    ("cause", "op", "operands", "options"),
    [
        ("'alpha' .* does not exist", "Relu", [X], {"alpha": 0.1}),
        ("'axes' .* does not exist", "ReduceSum", [X], {"axes": [0], "opset": 13}),
        ("'axis' .* must have type INT", "Softmax", [X], {"axis": 1.0}),
        ("lacks the attribute 'axis'", "Concat", [X, X], {}),
        ("has 1 input, and takes at least 2", "Add", [X], {}),
        ("has 2 inputs, and takes at most 1", "ReduceSum", [X, [0]], {"opset": 11}),
        ("has 2 outputs, and takes at most 1", "Relu", [X], {"outputs": 2}),
        ("leaves out its input 'B'", "Add", [X, None], {}),
        ("leaves out its input", "Max", [X, None], {}),
    ],
)
def test_a_node_must_fit_its_schema(cause, op, operands, options):
    assert_refused(cause, op, *operands, **options)


def test_an_attribute_is_given_once():
    model, _ = single_node("Softmax", X, axis=0)
    model.graph.node[0].attribute.append(model.graph.node[0].attribute[0])
    with pytest.raises(ModelError, match="given twice"):
        read_model(model)


def source_of(name, scopes=None):
    model, _ = single_node("Relu", X, outputs=["y"])
    model.graph.node[0].name = name
    if scopes:
        model.graph.node[0].metadata_props.add(key="pkg.torch.onnx.name_scopes", value=repr(scopes))
    return read_model(model).nodes[0].source


def test_a_nameless_node_is_known_by_its_output():
    assert source_of("") == Source("y", "Relu", "")


@pytest.mark.parametrize(
    ("name", "scopes", "module"),
    [
        ("/encoder/layer.0/attention/self/Relu_1", None, "encoder.layer.0.attention.self"),
        ("/features/features.3/features.3.0/Relu", None, "features.3.0"),
        ("/Relu", None, ""),
        ("node_relu", ["", "encoder", "encoder.layer.0", "relu"], "encoder.layer.0"),
        ("node_relu", ["", "relu"], ""),
    ],
)
def test_module_paths_come_from_either_exporter(name, scopes, module):
    assert source_of(name, scopes) == Source(name, "Relu", module)
