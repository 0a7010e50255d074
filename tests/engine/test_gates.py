"""`require`, `min_cosine` and `allow_absorbed`. Fractions give the cosines, and each checker has the last word."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import onnx
import pytest

import nnbounds
from nnbounds.cli.main import main
from tests.onnx_models import ModelBuilder

CHECKERS = ["arb", pytest.param("z3", marks=pytest.mark.slow)]


def scaled(factor=1.0, classes=4):
    m = ModelBuilder()
    return m.finish(m.node("Mul", m.input("x", ["batch", classes]), factor, name="y"))


def is_checked(certificate, model, checker, key=None):
    """The certificate is accepted, and is not with `key` the other way round, whatever status goes with that."""
    assert (checked := nnbounds.check(certificate, checker, model=model, jobs=1)), checked.reason
    for status in ("proved", "refuted") if key else ():
        first, *rest = certificate.inputs
        false = replace(certificate, status=status, inputs=(replace(first, **{key: not getattr(first, key)}), *rest))
        assert nnbounds.check(false, checker, model=model, jobs=1).status == "refuted"
    return True


@pytest.mark.parametrize(
    ("row", "require", "status"),
    [
        ([5, 5.001, 1, 2], None, "proved"),
        ([5, 5.001, 1, 2], "argmax", "refuted"),
        ([5, 5.001, 1, 2], ["top-k"], "proved"),
        ([9, 5, 5.001, 2], "argmax", "proved"),
        ([9, 5, 5.001, 2], "argmax, top-k", "refuted"),
        ([9, 5, 5, 2], "top-k", "unknown"),
    ],
)
def test_only_what_is_required_sets_the_status(row, require, status):
    certificate = nnbounds.certify(scaled(), np.float32([row]), format="bfloat16", top_k=2, require=require)
    assert certificate.status == status
    assert is_checked(certificate, scaled(), "arb")


def test_a_flip_has_its_row_its_classes_and_its_margin(tmp_path):
    x = np.float32([[[1, 2, 3, 4]] * 3, [[1, 2, 3, 4], [0, 5, 1, 5.001], [7, 7.001, 0, 0]], [[1, np.nan, 0, 0]] * 3])
    certificate = nnbounds.certify(scaled(), [{"x": one} for one in x], format="bfloat16")
    flip, undefined = certificate.diagnosis.flips
    assert (flip.input, flip.row, flip.rows, flip.float_class, flip.real_class) == (1, (1,), 2, 1, 3)
    assert flip.margin == pytest.approx(float(x[1, 1, 3]) - 5, rel=1e-3)
    assert (undefined.input, undefined.float_class, undefined.real_class, undefined.margin) == (2, None, None, None)
    assert "input 1, row [1] (the first of 2): class 1 in floats, but class 3 in the reals" in str(certificate)
    certificate.save(tmp_path / "c.json")
    assert nnbounds.Certificate.load(tmp_path / "c.json").diagnosis == certificate.diagnosis


@pytest.mark.parametrize("format", ["bfloat16", "float16"])
def test_the_cosine_is_decided_as_fractions_decide_it(format):
    x = np.random.default_rng(0).normal(size=(60, 4)).astype(np.float32)
    floats = nnbounds.load(scaled()).run({"x": x}, format)["y"].astype(np.float64)
    rows = [[[Fraction(float(v)) for v in row] for row in pair] for pair in zip(floats, x, strict=True)]
    squares = [np.dot(f, r) ** 2 / (np.dot(f, f) * np.dot(r, r)) for f, r in rows]
    least = float(sorted(squares)[30]) ** 0.5
    certificate = nnbounds.certify(scaled(), x, format=format, min_cosine=least)
    assert [one.cosine_met for one in certificate.inputs] == [square >= Fraction(least) ** 2 for square in squares]
    for one, square in zip(certificate.inputs, squares, strict=True):
        assert Fraction(one.cosine) ** 2 <= square
        assert 1 - one.cosine < 1.02 * (1 - float(square) ** 0.5) + 2e-12
    assert certificate.status == "refuted"


@pytest.mark.parametrize("checker", CHECKERS)
@pytest.mark.parametrize(
    ("row", "factor", "met"),
    [
        ([0, 0, 0, 0], 1.0, True),
        ([1, 2, 3, -np.inf], 1.0, True),
        ([1, 2, 3, 4], 1e-9, False),  # it vanishes
        ([1, 2, 3, 7e4], 1.0, False),
        ([1, 2, 3, np.nan], 1.0, False),
    ],
)
def test_rows_that_have_no_ordinary_cosine(row, factor, met, checker):
    certificate = nnbounds.certify(scaled(factor), np.float32([row]), format="float16", min_cosine=0.9)
    assert certificate.inputs[0].cosine_met is met
    assert is_checked(certificate, scaled(factor), checker, "cosine_met")


def test_every_output_needs_the_cosine_and_a_reference_gives_the_real_side():
    def model(second):
        m = ModelBuilder()
        x = m.input("x", ["batch", 2])
        return m.finish(m.node("Neg", x, name="a"), m.node("Mul", x, second, name="b"))

    def cosine(second):
        return nnbounds.certify(model(second), np.float32([[1, 1]]), reference=model([1.0, 1.0]), min_cosine=0.9)

    assert cosine([3.0, 3.0]).status == "proved"
    assert (cosine([1.0, 0.0]).status, cosine([1.0, 0.0]).inputs[0].cosine) == ("refuted", 0.705)
    assert (cosine([-1.0, -1.0]).status, cosine([-1.0, -1.0]).inputs[0].cosine) == ("refuted", None)


@pytest.mark.parametrize(
    ("row", "gate", "status"),
    [
        ([9, 1, 5, 2], {"require": "argmax,top-k", "top_k": 2, "min_cosine": 0.999}, "proved"),
        ([9, 5.03, 5, 2], {"require": "top-k", "top_k": 2}, "unknown"),
        ([9, 5, 5.001, 2], {"require": "top-k", "top_k": 2}, "refuted"),
        ([5, 5.001, 1, 2], {"require": "argmax"}, "refuted"),
        ([8, 1, 4, 2], {"min_cosine": 1 - 1e-7}, "unknown"),
        ([9.1, 1.1, 5.1, 2.1], {"min_cosine": 1 - 1e-9}, "refuted"),
    ],
)
def test_a_profile_meets_a_gate_only_if_every_member_does(row, gate, status):
    certificate = nnbounds.certify(scaled(1.1), np.float32([row]), format="bfloat16", profile="portable", **gate)
    assert certificate.status == status
    assert bool(certificate.diagnosis.flips) == (gate.get("require") == "argmax")
    assert is_checked(certificate, scaled(1.1), None)
    if status != "proved":
        key = {"argmax": "argmax_stable", "top-k": "top_k_stable", None: "cosine_met"}[gate.get("require")]
        false = replace(certificate, status="proved", inputs=(replace(certificate.inputs[0], **{key: True}),))
        assert not nnbounds.check(false, model=scaled(1.1), jobs=1)


@pytest.mark.parametrize(
    ("given", "flags", "exit_status"),
    [
        ([1, 2, 3.1, 4], "--require argmax --require top-k --top-k 2 --min-cosine 0.99", 0),
        ([1, 2, 4.1, 4], "--require argmax --require top-k --top-k 2", 1),
        ([1, 3.1, 3, 4], "--require top-k --top-k 2", 1),
        ([1, 2, 3.1, 4], "--min-cosine 0.9999", 1),
    ],
)
def test_recorded_outputs_are_gated_too(given, flags, exit_status, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(scaled(), "m.onnx")
    np.save("x.npy", np.float32([[1, 2, 3, 4]]))
    np.savez("y.npz", y=np.float32([given]))
    assert main(f"compare m.onnx x.npy --outputs y.npz -o c.json --budget 0 {flags}".split()) == exit_status
    assert ("class 2 in floats" in capsys.readouterr().out) == (given[2] > 4)
    checked = nnbounds.check("c.json", "arb", jobs=1)
    assert (checked.status, checked.certificate_status) == ("proved", ["proved", "refuted"][exit_status])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"require": "argmin"}, "choose from argmax, top-k"),
        ({"require": ""}, "choose from argmax, top-k"),
        ({"require": True}, "'argmax', 'top-k' or both"),
        ({"require": "top-k"}, "say how many"),
        ({"require": "argmax"}, "two classes or more"),
        *(({"min_cosine": least}, "above 0 and at most 1") for least in (0, 99, float("nan"), "0.9")),
        ({"allow_absorbed": True, "faults_only": True}, "needs the exact values"),
    ],
)
def test_a_meaningless_gate_is_refused(options, cause):
    with pytest.raises(nnbounds.UsageError, match=cause):
        nnbounds.certify(scaled(classes=1), np.float32([[1]]), **options)


def discarding(m, x):
    return m.node("Where", m.node("Less", x, 0.0), m.node("Exp", x, name="exp"), x)


def sigmoid(m, x):
    return m.node("Reciprocal", m.node("Add", m.node("Exp", x, name="exp"), 1.0))


def normalising(m, x):
    return m.node("Div", x, m.node("Sqrt", m.node("ReduceSum", m.node("Mul", x, x), [-1])))


def masked(m, x):
    return m.node("Concat", normalising(m, x), np.full((2, 1), -3e4, np.float32), axis=1)


def wrapping(m, x):
    """The float fault comes first, and both are discarded."""
    first = discarding(m, x)
    small = m.node("Cast", m.node("Cast", first, to=onnx.TensorProto.INT8), to=onnx.TensorProto.FLOAT)
    return m.node("Where", m.node("Less", x, 0.0), small, first)


@pytest.mark.parametrize("checker", CHECKERS)
@pytest.mark.parametrize(
    ("steps", "x", "options", "absorbed"),
    [
        (discarding, [[-3, 100], [1, 2]], {}, True),
        (discarding, [[-3, 100], [1, 2]], {"atol": 1e-9}, False),
        (sigmoid, [[0, 12], [1, 2]], {}, True),
        (sigmoid, [[12, 12], [1, 2]], {}, False),  # a row of zeros, where the signal is small
        (sigmoid, [[12, 12], [1, 2]], {"atol": 1e-2}, True),
        (normalising, [[300, 1], [1, 2]], {}, False),
        (normalising, [[300, 1], [1, 2]], {"atol": 10}, False),
        (masked, [[300, 1], [1, 2]], {}, False),
        (wrapping, [[-3, 100], [1, 2]], {}, True),
        (wrapping, [[-3, 200], [1, 2]], {}, False),
        (lambda m, x: m.node("Exp", x), [[-3, 100], [1, 2]], {}, False),
    ],
)
def test_a_fault_is_absorbed_only_if_it_is_harmless(steps, x, options, absorbed, checker):
    m = ModelBuilder()
    model, feeds = m.finish(steps(m, m.input("x", [2, 2]))), [{"x": np.float32(x)}]
    certificate = nnbounds.certify(model, feeds, format="float16", allow_absorbed=True, **options)
    assert (certificate.inputs[0].verdict, certificate.inputs[0].absorbed) == ("overflow", absorbed)
    assert certificate.status == ("proved" if absorbed else "refuted")
    assert "no NaN or overflow" not in str(certificate)
    assert is_checked(certificate, model, checker, "absorbed")


def test_an_absorbed_fault_stops_nothing_and_fails_no_test(tmp_path):
    m = ModelBuilder()
    model, x = m.finish(discarding(m, m.input("x", ["batch", 2]))), np.float32([[-3, 100], [1, 2]])
    certificate = nnbounds.certify(model, x, allow_absorbed=True, fail_fast=True, report=tmp_path / "r.xml")
    assert [one.absorbed for one in certificate.inputs] == [True, None]
    assert 'failures="0"' in (tmp_path / "r.xml").read_text()
    assert "first overflow at 'exp'" in str(nnbounds.check(certificate, "arb", model=model, jobs=1))
    assert nnbounds.check(certificate, "coq", model=model).status == "unknown"


@pytest.mark.parametrize("checker", CHECKERS)
def test_opposite_rows_are_not_near(checker):
    certificate = nnbounds.certify(scaled(-1.0), np.float32([[1, 2, 3, 4]]), reference=scaled(), min_cosine=0.5)
    (result,) = certificate.inputs
    assert result.cosine_met is False
    false = replace(certificate, status="proved", inputs=(replace(result, cosine_met=True),))
    statuses = [nnbounds.check(x, checker, model=scaled(-1.0), reference=scaled()).status for x in (certificate, false)]
    assert statuses == ["proved", "refuted"]


def test_a_cosine_is_judged_at_the_precision_limit():
    """No precision tells the floor of 1 / 3 × 3, and the cosine's sums would be twice as long as the longest ball."""
    m = ModelBuilder()
    x = m.input("x", [1, 2])
    model = m.finish(m.node("Floor", m.node("Mul", m.node("Div", x, 3.0), 3.0)))
    certificate = nnbounds.certify(model, np.float32([[1, 2]]), min_cosine=0.999, top_k=1, jobs=1)
    assert (certificate.status, certificate.inputs[0].cosine_met) == ("unknown", None)
