"""Properties that are easily answered wrongly: at the ends of boxes, of types, and beside a fault."""

import json
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
import onnx
import pytest

import nnbounds
from nnbounds.certificate.splits import SplitTree
from nnbounds.ir.program import Var
from nnbounds.proof.linear.ends import Ends
from nnbounds.proof.linear.trees import Subdivision
from tests.onnx_models import ModelBuilder


def answer(text, *nodes, dtype=np.float32, **options):
    """The model has one output for each node, which is an operator and its operands after x."""
    m = ModelBuilder()
    x = m.input("x", [1], dtype)
    onnx.save(m.finish(*(m.node(op, x, *others) for op, *others in nodes or [("Identity",)])), "m.onnx")
    Path("p.vnnlib").write_text(text)
    return nnbounds.verify("m.onnx", "p.vnnlib", jobs=1, **{"budget": 30} | options)


def with_bound(certificate, bound):
    (box,) = certificate.property.boxes
    box = replace(box, unsafe=((replace(box.unsafe[0][0], bound=Fraction(bound)),),))
    return replace(certificate, property=replace(certificate.property, boxes=(box,)))


def test_a_proof_rules_out_a_nan_in_an_output_that_the_property_does_not_name():
    text, nodes = "(assert (<= {} X_0 1)) (assert (>= Y_0 2))", (("Relu",), ("Log",))
    assert answer(text.format(0.5), *nodes).status == "proved"
    assert answer(text.format(-1), *nodes, budget=0.1).status == "unknown"


def test_a_condition_is_on_an_input_as_it_is_given_and_not_as_it_is_flushed():
    """Where x is flushed, 1024 x − y is 1024 x, which reaches 0.05."""
    text = "(assert (<= 0.00004 X_0 0.00005)) (assert (>= (- (* 1024 X_0) Y_0) {}))"
    node, options = ("Mul", np.float16([1024])), {"dtype": np.float16, "profile": "portable"}
    assert answer(text.format(0.04), node, budget=0.1, **options).status == "unknown"
    proved = answer(text.format(0.2), node, **options)
    assert nnbounds.check(proved, jobs=1)
    assert not nnbounds.check(with_bound(proved, "0.04"), jobs=1)


def test_integers_that_float64_cannot_tell_apart_get_no_answer():
    with pytest.raises(nnbounds.InputError, match=r"up to 2\^53"):
        answer(f"(assert (<= 0 X_0 3)) (assert (> Y_0 {2**60}))", ("Add", [2**60]), dtype=np.int64)


def test_the_checker_keeps_large_integers_exact_beside_floats():
    m = ModelBuilder()
    x = m.input("x", [1], np.int64)
    onnx.save(m.finish(m.node("Add", x, [2**53]), m.node("Cast", x, to=onnx.TensorProto.FLOAT)), "m.onnx")
    Path("p.vnnlib").write_text(f"(assert (<= -1 X_0 0)) (assert (> Y_0 {2**53}))")
    proved = nnbounds.verify("m.onnx", "p.vnnlib", jobs=1)
    assert nnbounds.check(proved, jobs=1)
    moved = replace(proved.property.boxes[0], lower=(Fraction(0),), upper=(Fraction(1),))
    assert nnbounds.check(replace(proved, property=replace(proved.property, boxes=(moved,)))).status == "refuted"


def test_an_end_that_is_left_out_is_no_witness():
    text = "(assert (>= X_0 0.99999995)) (assert (< X_0 1)) (assert (>= Y_0 1))"
    assert answer(text, profile="portable").status == "proved"


def test_a_witness_in_the_reals_is_the_point_that_was_judged():
    """The box has one float16, 2050, and its middle is 2049.55."""
    text = "(assert (<= 2048.1 X_0 2051)) (assert (>= Y_0 2049))"
    witness = answer(text, dtype=np.float16, profile="real").witness
    assert witness.feeds["x"].tolist() == list(witness.values) == [2050]


@pytest.mark.parametrize(
    ("declaration", "message"),
    [
        ("(declare-const X_1 Real)", "declares X_1, but the inputs have 1 "),
        ("(declare-fun Y_1 () Real)", "declares Y_1, but the outputs have 1 "),
        ("(declare-const X_0 Int)", "X_0 as an Int"),
    ],
)
def test_a_file_that_declares_what_the_model_lacks_is_refused(declaration, message):
    with pytest.raises(nnbounds.InputError, match=message):
        answer(declaration + "(assert (<= 0 X_0 1)) (assert (>= Y_0 2))")


def test_the_reason_for_no_answer_is_the_fault_of_an_integer():
    m = ModelBuilder()
    onnx.save(m.finish(m.node("Cast", m.input("x", [1]), to=onnx.TensorProto.INT8)), "m.onnx")
    Path("p.vnnlib").write_text("(assert (<= 0 X_0 200)) (assert (< Y_0 0))")
    assert "fault" in nnbounds.verify("m.onnx", "p.vnnlib", jobs=1, budget=30).reason


@pytest.mark.parametrize("cut", [2**53 + 2, -(2**53) - 2])
def test_no_large_integer_falls_between_the_halves_of_a_cut(cut):
    tree = SplitTree(1, np.uint32([0]), np.uint32([0]), np.float64([cut]))
    root = Ends(np.array([[-(2.0**60)]]), np.array([[2.0**60]]))
    x = Subdivision(None, {"x": Var(np.dtype(np.int64), (1,))}, root, tree, None).boxes(tree.leaves)["x"]
    assert int(x.lower[1, 0]) <= int(x.upper[0, 0]) + 1


@pytest.mark.parametrize("change", [{"lower": ["0", "0"]}, {"upper": []}, {"open_upper": [1]}])
def test_a_saved_box_that_does_not_fit_its_inputs_is_refused_when_it_is_read(change):
    stored = answer("(assert (<= 0 X_0 1)) (assert (>= Y_0 2))").to_json()
    stored["property"]["boxes"][0] |= change
    Path("p.json").write_text(json.dumps(stored))
    with pytest.raises(nnbounds.CertificateError, match="a box does not have the 1 elements"):
        nnbounds.PropertyCertificate.load("p.json")
