from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

import nnbounds
from nnbounds.certificate.claims import Claims
from nnbounds.frontend.graph import read_model
from nnbounds.proof.common.subject import lowered
from nnbounds.semantics.formats import FLOAT16, Arithmetic
from nnbounds.semantics.profiles import PORTABLE
from tests.onnx_models import ModelBuilder
from tests.profile_members import hostile_members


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


@pytest.mark.parametrize("profile", ["pinned", "portable"])
def test_an_input_that_the_converted_model_cannot_take_is_its_fault(profile):
    inputs = {"x": np.float32([[7e4]])}
    certificate = nnbounds.certify(scaling(np.float16), inputs, reference=scaling(np.float32), profile=profile)
    assert certificate.max_error is None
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


def layers(first, second):
    m = ModelBuilder()
    hidden = m.node("Relu", m.node("MatMul", m.input("x", [1, len(first)]), np.float32(first)))
    return m.finish(m.node("MatMul", hidden, np.float32(second), name="y"))


@pytest.mark.parametrize("change", [1e-4, 1e-2, 1.0])
def test_no_member_of_a_profile_is_further_from_the_reference_than_the_bound(change):
    random, exact = np.random.default_rng(0), np.vectorize(lambda x: Fraction(float(x)), [object])
    x, first, second = (np.float32(random.normal(size=shape)) for shape in ((1, 6), (6, 5), (5, 3)))
    other = np.float32(first + change * random.normal(size=first.shape))
    model, real = layers(first, second), np.maximum(exact(x) @ exact(other), 0) @ exact(second)
    bound = nnbounds.certify(model, x, reference=layers(other, second), profile="portable", format="float16").max_error
    program = lowered(read_model(model), {"x": x.shape}, Claims(arithmetic=Arithmetic(FLOAT16)))[0]
    members = hostile_members(PORTABLE, program, {"x": x}, "y")
    worst = max(np.abs(exact(member.run(program, {"x": x})["y"]) - real).max() for member in members)
    assert worst <= bound <= 4 * worst


@pytest.mark.parametrize(
    ("own", "theirs", "status"),
    [([2, 1], [3, 1], "proved"), ([2, 1], [1, 2], "refuted"), ([1 + 2**-23, 1], [3, 1], "unknown")],
)
def test_every_member_of_a_profile_must_have_the_argmax_of_the_reference(own, theirs, status):
    models = {"model": layers([[1]], [own]), "reference": layers([[1]], [theirs])}
    certificate = nnbounds.certify(inputs=np.float32([[0.7]]), profile="portable", require="argmax", **models)
    assert certificate.status == status


@pytest.mark.parametrize(
    ("own", "theirs", "bounded"), [(-np.inf, -np.inf, True), (-np.inf, 0, False), (0, -np.inf, False)]
)
def test_under_a_profile_a_mask_is_near_only_to_a_mask(own, theirs, bounded):
    def masked(value):
        m = ModelBuilder()
        return m.finish(m.node("Concat", m.input("x", [1, 2]), np.float32([[value]]), axis=1, name="y"))

    certificate = nnbounds.certify(masked(own), np.float32([[1, 2]]), reference=masked(theirs), profile="portable")
    assert (certificate.max_error is not None) == bounded


@pytest.mark.parametrize(
    "gate", [{"require": "argmax"}, {"require": "top-k", "top_k": 2}, {"min_cosine": 0.9}, {"rtol": 0.1}], ids=str
)
def test_a_profile_misses_a_gate_of_the_reference_without_the_help_of_a_witness(gate, tmp_path):
    """The pinned chain is longer than this profile allows, so only the bounds stand between it and a false proof."""
    (profile := tmp_path / "shallow.toml").write_text('name = "shallow"\nsum_depth = 2\n')
    model, x = layers(np.ones((8, 1)), [[3, 2, 1]]), np.ones((1, 8), np.float32)
    references = (layers(np.ones((8, 1)), [row]) for row in ([3.01, 2, 1], [1, 2, 3], [3, 2, np.inf]))
    statuses = [nnbounds.certify(model, x, reference=one, profile=profile, **gate).status for one in references]
    assert statuses == ["proved", "unknown", "unknown"]
