import shlex

import numpy as np
import pytest

import nnbounds
from tests.onnx_models import ModelBuilder


def only_fault(model, x, **options):
    certificate = nnbounds.certify(model, {"x": np.array(x, np.float32)}, **options)
    (fault,) = certificate.diagnosis.faults
    assert fault.node == certificate.inputs[fault.input].first_fault
    return fault


def advised_options(fault):
    """The first option that the advice names, as keyword arguments."""
    flag, value = shlex.split(fault.advice.split(" try ")[1].split(", ")[0].removesuffix("."))
    return {flag.removeprefix("--").replace("-", "_"): value}


def norm(layers=1, epsilon=1e-5):
    m = ModelBuilder()
    x = m.input("x", ["batch", 4])
    parts = []
    for layer in range(layers):
        at = f"/block.{layer}/norm/"
        mean = m.node("ReduceMean", m.node("Pow", x, 2.0, name=f"{at}Pow"), [-1], name=f"{at}ReduceMean")
        root = m.node("Sqrt", m.node("Add", mean, m.weight(epsilon, f"eps{layer}"), name=f"{at}Add"), name=f"{at}Sqrt")
        parts.append(m.node("Div", x, root, name=f"{at}Div"))
    return m.finish(*parts)


def test_an_absorbed_overflow_is_placed_and_measured():
    fault = only_fault(norm(), [[1, 2, 3, 4], [1, 2, 300, 4]], format="float16")
    assert (fault.input, fault.kind, fault.node, fault.op_type) == (1, "overflow", "/block.0/norm/Pow", "Pow")
    assert "norm" in fault.module
    assert (fault.element, fault.operands, fault.real_value) == ((0, 2), ("300", "2"), "90000")
    assert (fault.limit, fault.real_fails, fault.reaches_outputs) == (65504, False, False)
    assert 1.99 < fault.max_error < 2.02  # the row becomes 0, where 300 should have become nearly 2


@pytest.mark.parametrize(
    ("model", "x", "options"),
    [
        (norm(layers=3), [[1, 2, 300, 4]], {"format": "float16"}),
        (norm(epsilon=1e-12), [[0, 0, 0, 0]], {"format": "float16"}),
        (norm(), [[200, 200, 200, 200]], {"format": "float16", "accumulate": "float16"}),
        (norm(), [[1, 2, 3e30, 4]], {}),
    ],
)
def test_following_the_advice_removes_the_fault(model, x, options):
    advised = advised_options(only_fault(model, x, **options))
    assert nnbounds.certify(model, {"x": np.array(x, np.float32)}, **options | advised).status == "proved"


def test_a_mask_constant_that_overflows_is_named():
    m = ModelBuilder()
    x = m.input("x", ["batch", 2])
    model = m.finish(m.node("Softmax", m.node("Mul", x, m.weight(-1e9, "big"))))
    fault = only_fault(model, [[0, 1]], format="float16")
    assert (fault.kind, fault.operands, fault.real_value) == ("nan", ("0", "-inf"), "0")
    assert "'big'" in fault.advice
    assert advised_options(fault) == {"constants": "clamp"}


def test_no_precision_helps_where_the_real_meaning_fails():
    m = ModelBuilder()
    masked = m.node("Add", m.input("x", ["batch", 2]), np.full(2, -np.inf, np.float32))
    fault = only_fault(m.finish(m.node("Softmax", masked)), [[0, 1]])
    assert (fault.real_value, fault.real_fails, fault.reaches_outputs) == ("undefined", True, True)
    assert fault.advice.startswith("No precision helps")


def test_a_product_shows_the_row_and_the_column():
    m = ModelBuilder()
    weights = np.array([[1, 200], [1, 300]], np.float32)
    model = m.finish(m.node("MatMul", m.input("x", ["batch", 2]), weights))
    fault = only_fault(model, [[100, 200]], format="float16", accumulate="float16")
    assert (fault.step, fault.element, fault.real_value) == ("matmul", (0, 1), "80000")
    assert fault.operands == ("2 values from 100 to 200", "2 values from 200 to 300")


def test_an_input_that_is_not_finite_is_blamed():
    fault = only_fault(norm(), [[1, np.inf, 3, 4]])
    assert (fault.node, fault.element, fault.operands, fault.real_value) == ("x", (0, 1), (), "inf")


def test_a_stored_nan_that_is_only_moved_to_an_output():
    m = ModelBuilder()
    model = m.finish(m.node("Gather", np.float32([[1, 2], [3, np.nan]]), m.input("i", ["batch", 2], np.int64)))
    (fault,) = nnbounds.certify(model, np.array([[0, 1]])).diagnosis.faults
    assert (fault.step, fault.element, fault.real_fails) == ("gather", (0, 1, 1), True)


def test_a_pass_lists_the_nodes_with_least_headroom():
    x = np.array([[1, 2, 3, 4], [1, 2, 100, 4]], np.float32)
    first, second, *_ = nnbounds.certify(norm(), {"x": x}, format="float16").diagnosis.headroom
    assert (first.node, first.largest, first.factor) == ("/block.0/norm/Pow", 10000, 6.5504)
    assert (second.node, second.format) == ("/block.0/norm/Add", "float16")


def test_a_mask_does_not_count_against_headroom():
    m = ModelBuilder()
    mask = np.array([0, np.finfo(np.float32).min], np.float32)
    model = m.finish(m.node("Softmax", m.node("Add", m.input("x", ["batch", 2]), mask)))
    assert nnbounds.certify(model, {"x": np.float32([[7, 1]])}).diagnosis.headroom[0].largest == 7


def test_the_diagnosis_is_saved(tmp_path):
    certificate = nnbounds.certify(norm(), {"x": np.float32([[1, 2, 300, 4]])}, format="float16")
    certificate.save(tmp_path / "c.json")
    assert nnbounds.Certificate.load(tmp_path / "c.json").diagnosis == certificate.diagnosis


def test_a_pattern_that_keeps_nothing_is_noted():
    x = {"x": np.float32([[1, 2, 3, 4]])}
    assert "no node matches" in nnbounds.certify(norm(), x, format="fp16", keep_float32="LayerNorm").warnings[0]
    assert not nnbounds.certify(norm(), x, format="fp16", keep_float32="norm").warnings


def test_clamping_is_not_advised_where_it_gives_a_wrong_answer():
    m = ModelBuilder()
    model, x = m.finish(m.node("Mul", m.input("x", ["batch", 2]), m.weight(1e6, "gain"), name="scale")), [[1e-3, 0]]
    fault = only_fault(model, x, format="float16")
    assert "--constants clamp only hides the fault" in fault.advice
    assert "nnbounds fix --format float16" in fault.advice
    assert (
        nnbounds.certify(model, np.float32(x), format="float16", **advised_options(fault), rtol=1e-3).status == "proved"
    )


def test_advice_is_tried_on_other_inputs_too():
    """A clamped epsilon mends the row of zeros, and ruins the small row, which has no fault."""
    m = ModelBuilder()
    x = m.input("x", ["batch", 2])
    model = m.finish(m.node("Div", x, m.node("Add", m.node("Abs", x), 1e-12, name="/guard/Add"), name="/guard/Div"))
    assert advised_options(only_fault(model, [[0, 0]], format="float16")) == {"constants": "clamp"}
    assert "constants" not in advised_options(only_fault(model, [[0, 0], [2e-7, 2e-7]], format="float16"))


def test_the_nodes_to_keep_are_followed_from_fault_to_fault():
    m = ModelBuilder()
    square = m.node("Pow", m.input("x", ["batch", 2]), 2.0, name="square")
    model, x = (
        m.finish(m.node("Sqrt", m.node("Neg", m.node("Neg", square, name="a"), name="b"), name="root")),
        [[1, 300]],
    )
    advised = advised_options(only_fault(model, x, format="float16"))
    assert advised == {"keep_float32": "^square$|^a$|^b$|^root$"}


def test_nothing_is_advised_that_does_not_work():
    m = ModelBuilder()
    advice = only_fault(m.finish(m.node("Exp", m.input("x", ["batch", 1]))), [[1000]]).advice
    assert " try " not in advice and "--format float64 still meets a fault" in advice


def test_a_fault_that_changes_nothing_may_be_allowed():
    m = ModelBuilder()
    x = m.input("x", ["batch", 2])
    model = m.finish(m.node("Where", m.node("Less", x, 0.0), m.node("Exp", x), x))
    assert "--allow-absorbed" in only_fault(model, [[-1, 100]]).advice
    assert "--allow-absorbed" not in only_fault(norm(), [[1, 2, 300, 4]], format="float16").advice
