"""What a model declares: the types and shapes of its tensors, and inputs that have defaults."""

import numpy as np
import onnxruntime
import pytest
from onnx import numpy_helper, parser

import nnbounds

ONES = np.ones((1, 2), np.float32)


def parsed(text, ir_version=10, **weights):
    model = parser.parse_model(f'<ir_version: {ir_version}, opset_import: ["" : 18]> g {text}')
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in weights.items())
    return model


def warnings_of(output, inner=""):
    model = parsed(f"(float[N,2] x) => ({output} y) {inner} {{ a = Neg(x)  b = Neg(a)  y = Neg(b) }}")
    return nnbounds.certify(model, [{"x": np.ones((3, 2), np.float32)}]).warnings


@pytest.mark.parametrize("output", ["float[N,2]", "float[3,2]", "float[M,K]", "float[?,2]", "float[]"])
def test_a_true_declaration_gets_no_warning(output):
    assert warnings_of(output, "<float[N,2] a, float[] b>") == ()


@pytest.mark.parametrize("shape", ["[N, 3]", "[N, N]", "[N]", "[N, 2, 1]"])
def test_an_output_of_another_shape_is_named(shape):
    assert warnings_of(f"float{shape}") == (
        f"node 'y' (Neg): 'y' is float32[3, 2] here, but the model declares float32{shape}",
    )


def test_the_first_inner_tensor_that_differs_is_named():
    (warning,) = warnings_of("float[N,2]", "<float[N,5] b, double[N,2] a>")
    assert warning.startswith("node 'a' (Neg): 'a' is float32[3, 2] here, but the model declares float64[N, 2]")
    assert "1 later tensor" in warning


def quotient(ir_version=10):
    return parsed("(float[1,2] x, float[1,2] d) => (float[1,2] y) { y = Div(x, d) }", ir_version, d=2 * ONES)


def test_an_initializer_that_is_an_input_is_a_default():
    model, session = nnbounds.load(quotient()), onnxruntime.InferenceSession(quotient().SerializeToString())
    assert model.input_names == ("x",)
    for feeds in ({"x": ONES}, {"x": ONES, "d": 4 * ONES}):
        assert np.array_equal(model.run(feeds)["y"], session.run(None, feeds)[0])
    certificate = nnbounds.certify(model, [{"x": ONES}, {"d": 0 * ONES, "x": ONES}])
    assert [one.verdict for one in certificate.inputs] == ["finite", "overflow"]
    assert nnbounds.check(certificate, model=quotient(), checker="arb")


def test_a_region_covers_a_default_or_says_that_it_does_not():
    frozen = nnbounds.certify(quotient(), ranges={"x": (0, 1)}, budget=0)
    assert frozen.status == "proved" and "input 'd' can be fed" in frozen.warnings[0]
    free = nnbounds.certify(quotient(), ranges={"x": (0, 1), "d": (0, 1)}, budget=0)
    assert free.status == "refuted" and not free.warnings
    assert nnbounds.check(free, model=quotient())


def test_fix_keeps_a_default_that_is_fed_as_an_input(tmp_path):
    feeds = {"x": ONES, "d": 4 * ONES}
    nnbounds.fix(quotient(), feeds, output=tmp_path / "fixed.onnx")
    assert np.array_equal(nnbounds.load(tmp_path / "fixed.onnx").run(feeds)["y"], ONES / 4)


def test_before_ir_version_4_no_initializer_can_be_fed():
    with pytest.raises(nnbounds.InputError, match="no input 'd'"):
        nnbounds.load(quotient(3)).run({"x": ONES, "d": ONES})
