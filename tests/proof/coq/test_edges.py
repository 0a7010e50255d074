"""Programs that Spec.v's doubles and four formats could misstate, and what an export says of its own scope."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

import nnbounds
from nnbounds.proof.coq import matrices
from nnbounds.proof.coq.notation import Uncovered
from tests.onnx_models import ModelBuilder

ONE = {"x": np.float32([[1, 4]])}


def claiming(certificate, bound):
    results = (
        replace(x, max_error=bound, output_errors=dict.fromkeys(x.output_errors, bound), tight=False)
        for x in certificate.inputs
    )
    return replace(certificate, max_error=bound, tight=False, inputs=tuple(results))


def texts(certificate, model):
    return {x.file: x.text for x in nnbounds.obligations(certificate, "coq", model=model)}


@pytest.mark.parametrize("value", [np.int64(2**60 + 1), np.int64(-(2**53) - 1), np.uint64(2**63 + 1)])
def test_a_packed_matrix_rounds_no_integer(value):
    with pytest.raises(Uncovered, match="beyond 2\\^53"):
        matrices.matrix(np.full((2, 32), value))


def widening(dtype):
    m = ModelBuilder(23)
    return m.finish(m.node("Cast", m.input("x", [1, 2], dtype), to=TensorProto.FLOAT))


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "nearest"), [(ml_dtypes.float8_e4m3fn, 1.25), (ml_dtypes.float4_e2m1fn, 1.5)])
def test_an_input_of_8_bits_or_fewer_is_rounded_to_its_own_format(one_coq, dtype, nearest):
    files = {"model": widening(dtype), "reference": widening(np.float32), "jobs": 1}
    certificate = nnbounds.certify(inputs={"x": np.float32([[1.28125, -2]])}, **files)
    error = abs(nearest - 1.28125)
    statuses = [nnbounds.check(claiming(certificate, x), "coq", **files).status for x in (error, 0.99 * error)]
    assert statuses == ["proved", "refuted"]


def test_a_constant_that_is_clamped_to_8_bits_is_not_stated_as_rounded():
    """Rounding gives 0, and clamping gives 2^-16."""
    m = ModelBuilder(21)
    narrow = m.node("Cast", np.float32([[2**-30, 1]]), to=TensorProto.FLOAT8E5M2, saturate=0)
    model = m.finish(m.node("Mul", m.input("x", [1, 2]), m.node("Cast", narrow, to=TensorProto.FLOAT)))
    certificate = nnbounds.certify(model, ONE, constants="clamp", jobs=1)
    assert certificate.max_error > 2**-17
    with pytest.raises(Uncovered, match="clamped to float8_e5m2"):
        texts(certificate, model)


def absolute():
    m = ModelBuilder()
    return m.finish(m.node("Abs", m.input("x", [1, 2])))


def test_an_accuracy_that_no_theorem_states_is_listed_as_left_out(tmp_path):
    certificate = nnbounds.certify(absolute(), [ONE] * 3, labels=np.array([0, 0, 0]), jobs=1)
    assert nnbounds.export(certificate, tmp_path, "coq", model=absolute())["left_out"] == {}
    undecided = (replace(certificate.inputs[0], argmax_stable=None), *certificate.inputs[1:])
    false = replace(certificate, accuracy=replace(certificate.accuracy, correct_real=(2, 3)), inputs=undecided)
    assert list(nnbounds.export(false, tmp_path, "coq", model=absolute())["left_out"]) == ["accuracy"]


def test_the_compiled_theorems_of_an_earlier_export_do_not_pass_for_a_later_ones(tmp_path):
    certificate = nnbounds.certify(absolute(), ONE, jobs=1)
    nnbounds.export(certificate, tmp_path, "coq", model=absolute())
    for name in ("Theorems.vo", "Network.vo", "Mine.vo", "theory/Spec.vo"):
        (tmp_path / name).touch()
    nnbounds.export(certificate, tmp_path, "coq", model=absolute())
    assert {file.name for file in tmp_path.rglob("*.vo")} == {"Mine.vo", "Spec.vo"}


def test_the_theorems_say_that_padding_is_left_out():
    m = ModelBuilder()
    m.input("attention_mask", [1, "length"], np.int64)
    model = m.finish(m.node("Exp", m.input("x", [1, "length", 2])))
    feeds = {"attention_mask": np.array([[1, 0]]), "x": np.ones((1, 2, 2), np.float32)}
    for ignored in (False, True):
        certificate = nnbounds.certify(model, [feeds], ignore_padding=ignored, jobs=1)
        assert ("Padding is left out" in texts(certificate, model)["Theorems.v"]) == ignored
