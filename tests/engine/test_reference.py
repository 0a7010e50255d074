from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

import nnbounds
from tests.onnx_models import ModelBuilder


def scaling(dtype, output="y", source="x"):
    m = ModelBuilder()
    return m.finish(m.node("Mul", m.input(source, ["batch", 1], dtype), np.array([0.1], dtype), name=output))


def test_the_error_includes_what_the_conversion_did_to_weights_and_inputs(tmp_path):
    x = np.float32([[0.7]])
    computed = float(np.float16(x[0, 0]) * np.float16(0.1))
    true_error = abs(Fraction(computed) - Fraction(float(x[0, 0])) * Fraction(float(np.float32(0.1))))
    certificate = nnbounds.certify(scaling(np.float16), {"x": x}, reference=scaling(np.float32))
    assert true_error <= certificate.max_error <= 1.01 * true_error + 1e-8
    certificate.save(tmp_path / "c.json")
    assert nnbounds.Certificate.load(tmp_path / "c.json").reference == certificate.reference != certificate.model


def test_an_input_that_the_converted_model_cannot_take_is_its_fault():
    certificate = nnbounds.certify(scaling(np.float16), {"x": np.float32([[7e4]])}, reference=scaling(np.float32))
    assert (certificate.inputs[0].verdict, certificate.inputs[0].first_fault) == ("overflow", "x")


@pytest.mark.parametrize(("other", "named"), [({"output": "z"}, "no output 'y'"), ({"source": "w"}, "takes 'w'")])
def test_an_unrelated_reference_is_refused(other, named):
    with pytest.raises(nnbounds.ModelError, match=named):
        nnbounds.certify(scaling(np.float16), {"x": np.float32([[1]])}, reference=scaling(np.float32, **other))


def test_arb_checks_against_the_reference():
    models = {"model": scaling(np.float16), "reference": scaling(np.float32)}
    inputs = {"x": np.float32([[0.7], [7e4]])}
    assert nnbounds.check(nnbounds.certify(inputs=inputs, **models), **models, jobs=1)
    # The half-precision model is much nearer its own real meaning than the reference's.
    own = nnbounds.certify(models["model"], {"x": np.float16([[0.5]])})
    true = nnbounds.certify(inputs={"x": np.float32([[0.5]])}, **models)
    false = replace(true, inputs=own.inputs, max_error=own.max_error)
    assert nnbounds.check(false, **models, jobs=1).status == "refuted"
