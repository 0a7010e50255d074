import numpy as np
import onnx
import pytest

import nnbounds
from tests.frontend.numpy_meaning import assert_model_agrees, floats

HEADER = '<ir_version: 10, opset_import: ["": 18, "my": 1]>\n'
FUNCTION = '<domain: "my", opset_import: ["": 18, "my": 1]>\n'


def parsed(graph, *functions):
    return onnx.parser.parse_model(HEADER + graph + "".join(FUNCTION + function for function in functions))


def calling(call, *functions):
    return parsed(f"g (float[n] x) => (float[n] y) {{ {call} }}", *functions)


def test_functions_pass_attributes_defaults_and_optional_inputs():
    model = calling(
        "t = my.outer<slope = 0.5>(x) u = my.inner(t) low = Constant<value = float {-0.01}>() y = my.inner(u, low)",
        "outer<slope>(x) => (y) { t = Neg(x) y = my.inner<a: float = @slope>(t) }",
        "inner<a: float = 0.25>(x, low) => (y) { t = LeakyRelu<alpha: float = @a>(x) y = Clip(t, low) }",
    )
    x = np.float32([-2, 0.125, 8])
    np.testing.assert_array_equal(nnbounds.load(model).run({"x": x})["y"], np.float32([2, -1 / 256, -0.01]))


def test_a_fault_in_a_function_names_the_call_and_the_node():
    model = calling("[first] t = my.f(x) [second] y = my.f(t)", "f(x) => (y) { [grow] y = Exp(x) }")
    assert nnbounds.certify(model, [{"x": np.float32([5])}]).inputs[0].first_fault == "second/grow"


BRANCHING = """g (float[n] x) => (float[n] y) {
    size = Size(x) two = Constant<value_int = 2>() long = Greater(size, two)
    y = If(long) <
        then_branch = a () => (float[n] r) <float w = {3}> { r = Mul(later, w) },
        else_branch = b () => (float[n] r) {
            r = If(long) <
                then_branch = c () => (float[n] s) { s = Exp(x) }, else_branch = d () => (float[n] s) { s = Neg(x) }
            >
        }
    >
    later = Abs(x)
}"""


@pytest.mark.parametrize("size", [2, 3])
def test_if_follows_a_condition_on_shapes(size):
    assert_model_agrees(parsed(BRANCHING), {"x": floats(size).value})


def test_if_on_the_values_of_inputs_is_refused():
    model = parsed(BRANCHING.replace("size = Size(x)", "size = ArgMax<keepdims = 0>(x)"))
    with pytest.raises(nnbounds.ModelError, match=r"\(If\): the condition must be computed from shapes"):
        nnbounds.load(model)


@pytest.mark.parametrize(
    ("cause", "call", "function"),
    [
        ("recursive", "y = my.f(x)", "f(x) => (y) { y = my.f(x) }"),
        (r"Atan \(1 node\), Det \(2 nodes\)", "t = my.f(x) u = my.f(t) y = Atan(u)", "f(x) => (y) { y = Det(x) }"),
        ("leaves out 'z'", "y = my.f(x)", "f(x, z) => (y) { y = Add(x, z) }"),
        ("more inputs or outputs", "y = my.f(x, x)", "f(x) => (y) { y = Neg(x) }"),
        ("'y' is unsupported or undefined", "y = my.f(x)", "f(x) => (y) { t = Neg(x) }"),
        ("'x', which nothing defines", "y = my.f(x)", "f(a) => (y) { y = Neg(x) }"),
    ],
)
def test_a_bad_function_is_refused(cause, call, function):
    with pytest.raises(nnbounds.ModelError, match=cause):
        nnbounds.load(calling(call, function))


def test_calls_that_double_at_each_level_meet_the_node_limit():
    levels = [f"f{n}(x) => (y) {{ t = my.f{n + 1}(x) y = my.f{n + 1}(t) }}" for n in range(30)]
    with pytest.raises(nnbounds.ModelError, match="limit of 1,000,000 nodes"):
        nnbounds.load(calling("y = my.f0(x)", *levels, "f30(x) => (y) { y = Neg(x) }"))
