"""`verify` from end to end: every answer goes through a file and the checker."""

import json
from itertools import pairwise
from pathlib import Path

import jsonschema
import numpy as np
import onnx
import onnxruntime
import pytest

import nnbounds
from nnbounds.cli.main import main
from nnbounds.engine.runtimes.onnxruntime import Session
from nnbounds.engine.runtimes.same_bits import DIFFERENT
from tests.certificate.schemas import schema
from tests.onnx_models import ModelBuilder

UNIT_SQUARE = "(assert (<= 0 X_0 1)) (assert (<= 0 X_1 1))"
EXAMPLE = Path(__file__).parents[3] / "examples" / "max_of_two.onnx"


def answer(model, text=None, **options):
    onnx.save(model, "m.onnx")
    Path("p.vnnlib").write_text(text or "")
    certificate = nnbounds.verify("m.onnx", text and "p.vnnlib", **{"jobs": 1} | options)
    certificate.save("c.json")
    checked = nnbounds.check("c.json", jobs=options.get("jobs", 1))
    assert bool(checked) == (certificate.status != "unknown"), checked.reason
    return certificate


def total(*weights):
    m = ModelBuilder()
    return m.finish(m.node("MatMul", m.input("x", [1, len(weights)]), np.float32(weights)[:, None], name="y"))


def network(seed=0, sizes=(2, 8, 8, 3)):
    m, random = ModelBuilder(), np.random.default_rng(seed)
    x = m.input("x", [1, sizes[0]])
    for at, shape in enumerate(pairwise(sizes)):
        x = m.node("Relu", x) if at else x
        x = m.node("Gemm", x, random.normal(size=shape).astype(np.float32), np.float32(random.normal(size=shape[1])))
    return m.finish(x)


def on_a_grid(model, steps=101):
    model = onnx.ModelProto.FromString(model.SerializeToString())
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "n"
    points = np.float32(np.mgrid[0 : 1 : steps * 1j, 0 : 1 : steps * 1j].reshape(2, -1).T)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": points})[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{}, {"profile": "portable", "jobs": 2}, {"profile": "real"}, {"kernels": "onnxruntime"}], ids=str
)
def test_the_answer_changes_at_the_greatest_value_that_onnxruntime_finds(options):
    model = network(3)
    y = on_a_grid(model)
    greatest = np.minimum(y[:, 0] - y[:, 1], 0.3 * y[:, 2] - y[:, 0]).max()

    def at(level):
        unsafe = f"(assert (>= (- Y_0 Y_1) {level})) (assert (>= (- (* 0.3 Y_2) Y_0) {level}))"
        return answer(model, UNIT_SQUARE + unsafe, **options)

    proved = at(greatest + 0.05)
    assert proved.status == "proved" and len(proved.proofs[0].tree.leaves) > 1
    assert at(greatest - 1e-4).status == "refuted"


def test_what_is_safe_only_in_the_reals_is_refuted_in_floats():
    m = ModelBuilder()
    x = m.input("x", [1, 2])
    model = m.finish(m.node("Sub", x, m.node("Sub", m.node("Add", x, 2.0**25), 2.0**25)))
    text = UNIT_SQUARE + "(assert (>= Y_0 0.5))"
    found = [answer(model, text, profile=profile).status for profile in ("real", "pinned", "portable")]
    assert found == ["proved", "refuted", "refuted"]


def test_what_is_unsafe_only_in_another_order_of_summation_is_not_proved_for_a_profile():
    """In index order the large terms cancel first, and y is x. From the other end, x is lost."""
    text = "(assert (= X_0 X_0 1)) (assert (= X_1 1)) (assert (<= 0.75 X_2 1)) (assert (<= Y_0 0.5))"
    model = total(2.0**26, -(2.0**26), 1)
    assert np.float32(2**26) + (np.float32(-(2**26)) + np.float32(0.75)) == 0
    assert answer(model, text, profile="real").status == "proved"
    assert answer(model, text.replace("0.75 X_2", "1 X_2")).enumerated == 1
    for own in (text, text.replace("0.75 X_2", "1 X_2")):
        result = answer(model, own, profile="portable")
        assert result.status == "unknown" and "round-off" in result.reason


def test_what_only_onnxruntime_loses_is_refuted_on_its_kernels():
    """It adds each block of 256 terms by itself, and the second block loses x beside a large term."""
    weights, ends = np.zeros((258, 2), np.float32), np.ones((2, 258))
    weights[[0, 256, 257], 0], weights[0, 1], ends[0, 257] = (2**26, -(2**26), 1), 0.5, 0.75
    m = ModelBuilder()
    model = m.finish(m.node("MatMul", m.input("x", [1, 258]), weights))
    witness = answer(model, ranges={"x": tuple(ends)}, label=0, kernels="onnxruntime").witness
    assert onnxruntime.InferenceSession(model.SerializeToString()).run(None, dict(witness.feeds))[0].argmax() == 1
    assert next(iter(nnbounds.load(model).run(witness.feeds).values())).argmax() == 0


def test_bounds_on_onnxruntime_need_a_rule_for_each_step_and_its_bits_on_samples(monkeypatch):
    m = ModelBuilder()
    power, text = m.finish(m.node("Pow", m.input("x", [1, 2]), 1.5)), UNIT_SQUARE + "(assert (>= Y_0 9))"
    assert "no rule for onnxruntime's own pow" in answer(power, text, kernels="onnxruntime").reason
    assert "on nnbounds' copy of the onnxruntime" in str(answer(total(1, 2), text, kernels="onnxruntime"))
    run = Session.run
    monkeypatch.setattr(Session, "run", lambda *given: {name: -x for name, x in run(*given).items()})
    assert answer(total(1, 2), text, kernels="onnxruntime").reason.startswith(DIFFERENT)


def test_a_fault_inside_the_box_is_never_proved_safe():
    """The output is 0 wherever it is a number."""
    m = ModelBuilder()
    big = m.node("Mul", m.input("x", [1, 2]), 1e5, name="big")
    model = m.finish(m.node("Min", m.node("Relu", big), 0.0))
    assert answer(model, UNIT_SQUARE + "(assert (> Y_0 0))").status == "proved"
    for box in (UNIT_SQUARE, "(assert (= X_0 1)) (assert (= X_1 1))"):
        result = answer(model, box + "(assert (> Y_0 0))", format="float16")
        assert result.status == "unknown" and "'big'" in result.reason


@pytest.mark.slow
def test_an_end_that_is_no_float_decides_nothing_by_itself():
    text = "(assert (<= 0 X_0 0.1)) (assert (> Y_0 0.1))"
    assert answer(total(1), text).status == "unknown"
    point = answer(total(1), "(assert (= X_0 0.1)) (assert (> Y_0 0.1000000001))")
    assert point.status == "refuted"
    assert answer(total(1), "(assert (= X_0 0.1)) (assert (> Y_0 0.1000000001))", profile="real").status == "proved"
    assert answer(total(1), "(assert (= X_0 0.1)) (assert (< Y_0 0.1000000001))", profile="real").status == "refuted"


def test_a_tie_is_safe_only_if_the_inequality_is_strict():
    """Only one input in the middle gives 0, which no sample meets, and the budget allows no split."""
    m = ModelBuilder()
    model = m.finish(m.node("Abs", m.node("Sub", m.input("x", [1, 2]), 0.3)))
    found = [answer(model, f"{UNIT_SQUARE}(assert ({relation} Y_0 0))", budget=0).status for relation in ("<", "<=")]
    assert found == ["proved", "unknown"]


def test_each_box_of_a_union_is_proved_and_any_one_refutes():
    boxes = "(assert (= X_1 0)) (assert (or (<= -2 X_0 -1) (<= 1 X_0 2)))"
    assert len(answer(total(1, 1), boxes + "(assert (<= -0.9 Y_0 0.9))").proofs) == 2
    assert answer(total(1, 1), boxes + "(assert (<= -0.9 Y_0 1))").witness.box == 1


def test_a_condition_may_relate_inputs_and_outputs():
    text = UNIT_SQUARE + "(assert (<= (+ X_0 X_1) 1)) (assert (>= Y_0 {}))"
    assert [answer(total(2, 2), text.format(level)).status for level in (2.001, 1.9)] == ["proved", "refuted"]


def test_a_class_stays_within_epsilon_as_far_as_onnxruntime_says():
    model = network(11)
    classes = on_a_grid(model).argmax(1).reshape(101, 101)
    distances = np.abs(np.indices(classes.shape) - 50).max(0) / 100
    radius = distances[classes != classes[50, 50]].min()
    around = {"x": np.float32([[0.5, 0.5]])}
    kept = answer(model, around=around, epsilon=radius - 0.02, profile="portable")
    assert kept.status == "proved" and kept.property.boxes[0].lead.label == classes[50, 50]
    assert answer(model, around=around, epsilon=radius + 0.001).status == "refuted"
    assert answer(model, around=around, epsilon=9, ranges={"x": (0.5, 0.51)}).status == "proved"


def test_the_margin_of_every_pair_of_tokens_is_that_of_onnxruntime():
    model, ranges = onnx.load(EXAMPLE), {"tokens": (0, 7)}
    pairs = np.indices((8, 8)).reshape(2, -1).T
    top = np.sort(onnxruntime.InferenceSession(EXAMPLE).run(None, {"tokens": pairs})[0], -1)
    least = float((top[:, -1] - top[:, -2]).min())
    assert answer(model, ranges=ranges, margin=least - 1e-3).enumerated == 64
    assert answer(model, ranges=ranges, margin=least + 1e-3).status == "refuted"


def test_any_class_may_lead_and_tokens_are_split_under_a_profile():
    m = ModelBuilder()
    rows = m.node("Gather", np.float32([[3, 0], [0, 3], [2.5, 0], [0, 2]]), m.input("t", [1], np.int64))
    model = m.finish(m.node("Mul", rows, 1.1))
    proved = answer(model, ranges={"t": (0, 3)}, margin=2.1, profile="portable")
    assert proved.status == "proved" and set(proved.proofs[0].leaders) == {0, 1}
    assert answer(model, ranges={"t": (0, 3)}, margin=2.3, profile="portable").witness.feeds["t"] == 3


def test_a_range_on_an_inner_tensor_makes_it_an_input():
    m = ModelBuilder()
    model = m.finish(m.node("Mul", m.node("Exp", m.input("x", [1, 2]), name="h"), [3.0, 1.0]))
    proved = answer(model, ranges={"h": (1, 2)}, label=0, margin=0.9)
    assert proved.status == "proved" and "'h' is taken as an input" in proved.warnings[0]


def test_the_command_gives_the_status_the_result_file_and_the_witness(capsys):
    onnx.save(total(1, 1), "m.onnx")
    command = ["verify", "m.onnx", "p.vnnlib", "--result", "out.txt", "-o", "p.cert.json", "--jobs", "1"]
    for level, status, text in ((2.1, 0, "unsat\n"), (2, 1, "sat\n((X_0 1.0)\n (X_1 1.0)\n (Y_0 2.0))\n")):
        Path("p.vnnlib").write_text(UNIT_SQUARE + f"(assert (>= Y_0 {level}))")
        assert main([*command, "--check"]) == status and Path("out.txt").read_text() == text
        jsonschema.validate(json.loads(Path("p.cert.json").read_text()), schema(nnbounds.PropertyCertificate))
    assert np.load("p.witness.npz")["x"].ravel().tolist() == [1, 1]
    assert main(["show", "p.cert.json"]) == 0 and "never Y_0 >= 2\n" in capsys.readouterr().out
    declared = "(vnnlib-version <2.0>) (declare-network f (declare-input A Real [2]) (declare-output B float32 []))"
    Path("p.vnnlib").write_text(declared + "(assert (<= 0 A[0] 1)) (assert (== A[1] 1)) (assert (>= B 2))")
    assert main(command) == 1 and Path("out.txt").read_text() == "sat\nA Real [2]\n1.0\n1.0\nB float32 []\n2.0\n"
    Path("p.vnnlib").write_text(UNIT_SQUARE + "(assert (> Y_0 2))")
    assert main([*command, "--budget", "0"]) == 3 and Path("out.txt").read_text() == "timeout\n"
    assert main([*command[:3], "--result", "p.vnnlib"]) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "nothing to verify"),
        ({"property": "p.vnnlib", "margin": 1}, "not both"),
        ({"epsilon": 1}, "go together"),
        ({"margin": -1}, "not negative"),
        ({"margin": 1, "budget": float("nan")}, "budget must be"),
        ({"margin": 1}, "has no range"),
        ({"label": 3, "ranges": {"x": (0, 1)}}, "no class 3"),
        ({"label": 0, "result": "out.txt"}, "none was given"),
        ({"label": 0, "profile": "real", "format": "float16"}, "no formats"),
        ({"around": {"x": np.float32([[5, 5]])}, "epsilon": 1, "ranges": {"x": (0, 1)}}, "further than epsilon"),
    ],
)
def test_a_request_that_makes_no_sense_is_refused(options, message):
    with pytest.raises(nnbounds.NNBoundsError, match=message):
        nnbounds.verify(network(), **options)
