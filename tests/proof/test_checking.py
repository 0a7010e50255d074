"""True certificates are accepted and false ones rejected, by the checkers and by the exported files."""

import hashlib
import json
import shutil
from dataclasses import replace
from fractions import Fraction

import numpy as np
import onnx
import pytest
import z3

import nnbounds
from examples.certify_minilm import fetch
from nnbounds.api.checking import check, export, obligations
from nnbounds.cli.main import main
from nnbounds.frontend.graph import read_model
from nnbounds.inputs.input_reading import read_inputs
from tests.example_files import FOLDER, MODEL, some_tokens
from tests.onnx_models import Fed, ModelBuilder, single_node

WEIGHTS = np.array([[0.1, 0.7, -0.3], [0.9, 0.2, 0.4]], np.float32)
X = np.array([[0.3, 1.7], [2.1, -0.6]], np.float32)
ISSUED = FOLDER.parent / "certificates"


def write_model(folder, weights=WEIGHTS):
    m = ModelBuilder()
    onnx.save(m.finish(m.node("MatMul", m.input("x", [1, 2]), weights, name="y")), folder / "model.onnx")


def issue(folder, **options):
    write_model(folder)
    np.savez(folder / "x.npz", x=X)
    certificate = nnbounds.certify(folder / "model.onnx", folder / "x.npz", labels=[0, 1], **options)
    certificate.save(folder / "c.json")
    return folder / "c.json"


def true_error(folder):
    computed = nnbounds.load(folder / "model.onnx").run({"x": X[:1]})["y"][0]
    exact = np.frompyfunc(Fraction, 1, 1)
    return abs(exact(computed.astype(float)) - exact(X[0].astype(float)) @ exact(WEIGHTS.astype(float))).max()


def file_hash(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def just_under(folder):
    return float(true_error(folder)) * (1 - 1e-6)


def other_weight(data, folder):
    write_model(folder, WEIGHTS * np.float32(1000.1))
    data["model"]["sha256"] = file_hash(folder / "model.onnx")


def other_input(data, folder):
    np.savez(folder / "x.npz", x=X * np.float32(1000.1))
    inputs = read_inputs(read_model(folder / "model.onnx"), folder / "x.npz")
    data["input_set"].update(sha256=inputs.file_sha256, values_sha256=inputs.values_sha256())


def of_first(status="proved", **claims):
    def mutate(data, folder):
        data["inputs"][0].update(claims)
        data["status"] = status

    return mutate


def loosened(data, folder):
    data["max_error"] = 1.0
    data["inputs"][0].update(max_error=1.0, output_errors={"y": 1.0})


MUTATIONS = {
    "an output's bound": lambda data, folder: data["inputs"][0]["output_errors"].update(y=just_under(folder)),
    "an input's bound": lambda data, folder: data["inputs"][0].update(max_error=just_under(folder)),
    "the set's bound": lambda data, folder: data.update(max_error=just_under(folder)),
    "the tolerance": lambda data, folder: data["tolerance"].update(atol=just_under(folder)),
    "tightness": loosened,
    "a verdict": of_first("refuted", verdict="overflow", first_fault="y"),
    "outputs_finite": of_first(outputs_finite=False),
    "within_tolerance": of_first("refuted", within_tolerance=False),
    "argmax_stable": of_first(argmax_stable=False),
    "the status": of_first("refuted"),
    "the float accuracy": lambda data, folder: data["accuracy"].update(correct=1),
    "the real accuracy": lambda data, folder: data["accuracy"].update(correct_real=[0, 1]),
    "the format": lambda data, folder: data["arithmetic"].update(format="float16"),
    "the structure": lambda data, folder: data["structure"].append({"node": "y", "shape": [], "sha256": "0" * 64}),
    "a weight": other_weight,
    "an input": other_input,
}


def changed(path, mutate):
    data = json.loads(path.read_text())
    mutate(data, path.parent)
    path.write_text(json.dumps(data))
    return path


def holds(obligation):
    context = z3.Context()
    return z3.Z3_eval_smtlib2_string(context.ref(), obligation.text).strip() == obligation.expected


def status_by(judge, path, **sources):
    if judge != "files":
        return check(path, judge, jobs=1, **sources).status
    # The lemmas are the same for every certificate, and have their own tests.
    own = (x for x in obligations(path, **sources) if not x.file.startswith("lemmas/") and x.claim != "hypotheses")
    return "proved" if all(map(holds, own)) else "refuted"


each_judge = pytest.mark.parametrize("judge", ["arb", pytest.param("z3", marks=pytest.mark.slow), "files"])


@each_judge
def test_a_bound_just_over_the_true_error_is_accepted(judge, tmp_path):
    path = issue(tmp_path, atol=1e-5)
    bound = float(true_error(tmp_path)) * (1 + 1e-3)
    assert status_by(judge, changed(path, of_first(max_error=bound))) == "proved"


@each_judge
@pytest.mark.parametrize("part", MUTATIONS)
def test_a_false_claim_is_rejected(part, judge, tmp_path):
    assert status_by(judge, changed(issue(tmp_path, atol=1e-5), MUTATIONS[part])) == "refuted"


@each_judge
def test_a_refutation_is_accepted_and_cannot_be_hidden(judge, tmp_path):
    model, feeds = single_node("Mul", Fed(np.float32([[300, 1]])), np.float32(300))
    onnx.save(model, tmp_path / "model.onnx")
    nnbounds.certify(tmp_path / "model.onnx", feeds, format="float16").save(path := tmp_path / "c.json")
    assert status_by(judge, path) == "proved"
    assert status_by(judge, changed(path, of_first("refuted", verdict="nan"))) == "refuted"
    assert status_by(judge, changed(path, of_first(verdict="finite", first_fault=None))) == "refuted"


UNARY = ["Abs", "Ceil", "Cos", "Erf", "Exp", "IsNaN", "Log", "Sigmoid", "Softmax", "Sqrt", "Tanh", "ReduceMax"]
BINARY = ["Add", "Div", "Equal", "Less", "MatMul", "Max", "Min", "Mul", "Pow", "Sub"]


@pytest.mark.parametrize("op", UNARY + BINARY)
def test_arb_and_the_engine_agree_on_special_values(op):
    values = np.array([0, 1, -1, 0.3, -2, 3, np.inf, -np.inf, np.nan], np.float32)
    arity = 1 if op in UNARY else 2
    model, _ = single_node(op, *[Fed(np.zeros((1, 1), np.float32))] * arity)
    feeds = {f"x{at}": grid.reshape(-1, 1) for at, grid in enumerate(np.meshgrid(*[values] * arity))}
    result = check(nnbounds.certify(model, feeds, atol=1e-8), "arb", model=model, jobs=1)
    assert result, result.reason


def test_the_top_k_is_checked_by_z3_and_by_arb(tmp_path):
    path = issue(tmp_path, top_k=2)
    assert check(path, "z3") and check(path, "arb")
    false = changed(path, of_first(top_k_stable=False))
    assert check(false, "z3").status == check(false, "arb").status == "refuted"


def test_what_a_checker_does_not_cover_is_unknown(tmp_path):
    certificate = nnbounds.Certificate.load(issue(tmp_path))
    assert check(replace(certificate, min_cosine=0.5), "coq").status == "unknown"


def converted(dtype, weight):
    m = ModelBuilder()
    return m.finish(m.node("MatMul", m.input("x", [1, 2], dtype), np.full((2, 2), weight, dtype), name="y"))


@each_judge
def test_the_real_side_is_that_of_the_reference(judge):
    """The float16 model is exact on this input: all its error is from the conversion of its weights and inputs."""
    models = {"model": converted(np.float16, 0.5), "reference": converted(np.float32, 0.5001)}
    true = nnbounds.certify(inputs={"x": np.float32([[1.0001, 3]])}, **models)
    assert status_by(judge, true, **models) == "proved"
    (result,) = true.inputs
    for bound in (0.0, result.max_error * 0.98):
        false = replace(true, inputs=(replace(result, max_error=bound, tight=False),), tight=False)
        assert status_by(judge, false, **models) == "refuted"


@pytest.mark.slow
def test_the_affine_checker_takes_its_real_side_from_the_reference():
    model, other = converted(np.float32, 0.5), converted(np.float32, 0.6)
    own = nnbounds.certify(model, {"x": X[:1]}, profile="portable")
    named = nnbounds.certify(model, {"x": X[:1]}, reference=other).reference
    assert check(replace(own, reference=own.model), model=model, reference=model, jobs=1)
    assert check(replace(own, reference=named), model=model, reference=other, jobs=1).status == "refuted"


def test_a_sample_or_a_time_limit_leaves_the_whole_unknown():
    certificate = nnbounds.certify(MODEL, {"tokens": some_tokens(4)})
    assert check(certificate, "arb", timeout=600).confirmed == 4
    sampled = check(certificate, "arb", sample=3)
    assert (sampled.status, sampled.confirmed) == ("unknown", 3)
    late = check(certificate, "arb", timeout=0.05)
    assert late.status == "unknown" and "time limit" in late.reason


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.write_text(path.read_text()[:200]), "truncated"),
        (lambda path: path.write_text('{"kind": "other"}'), "not an nnbounds certificate"),
        (lambda path: changed(path, lambda data, _: data.update(version=2)), "version 2"),
        (lambda path: changed(path, lambda data, _: data["inputs"].pop()), "one result for each"),
        (lambda path: (path.parent / "model.onnx").unlink(), "cannot find the model"),
        (lambda path: write_model(path.parent, WEIGHTS * 2), "model.onnx has changed"),
        (lambda path: np.savez(path.parent / "x.npz", x=X * 2), "x.npz has changed"),
    ],
)
def test_a_bad_certificate_gets_its_cause_named(damage, cause, tmp_path, capsys):
    damage(path := issue(tmp_path))
    for command in (["check", str(path)], ["export", str(path), "--to", "smtlib", "-o", str(tmp_path / "out")]):
        assert main(command) == 2
        assert cause in capsys.readouterr().err


def test_a_refutation_about_a_moved_model_exits_with_0(tmp_path, capsys):
    path = issue(tmp_path, atol=1e-12)
    moved = shutil.move(tmp_path / "model.onnx", tmp_path / "moved.onnx")
    assert main(["check", str(path), "--with", "arb", "--model", str(moved), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["certificate_status"] == "refuted"


def test_an_export_replaces_only_an_earlier_one(tmp_path):
    path, folder = issue(tmp_path), tmp_path / "out"
    export(path, folder)
    listed = {entry["file"] for entry in export(path, folder, sample=1)["obligations"]}
    assert {x.relative_to(folder).as_posix() for x in folder.rglob("*.smt2")} == listed
    (folder / "index.json").write_text("mine")
    with pytest.raises(nnbounds.UsageError, match="would replace"):
        export(path, folder)
    assert (folder / "index.json").read_text() == "mine"


@pytest.mark.parametrize("checker", ["arb", pytest.param("z3", marks=pytest.mark.slow)])
@pytest.mark.parametrize(("name", "status"), [("float32", "proved"), ("float16", "refuted")])
def test_the_issued_certificates_hold(name, status, checker):
    result = check(ISSUED / f"max_of_two.{name}.cert.json", checker)
    assert result and result.certificate_status == status


@pytest.mark.slow
@pytest.mark.parametrize("name", ["portable", "region"])
def test_the_issued_certificates_for_a_profile_and_a_region_hold(name):
    result = check(ISSUED / f"max_of_two.{name}.cert.json", jobs=1)
    assert result and result.certificate_status == "proved"


@pytest.mark.slow
def test_arb_confirms_a_minilm_certificate():
    ids = np.array([[101, 1996, 4937, 2938, 102, 0]])
    feeds = {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": ids * 0}
    assert check(nnbounds.certify(fetch()[0], feeds, atol=1e-4, ignore_padding=True), "arb")


def test_a_headline_says_that_onnxruntimes_graph_is_taken_on_trust(tmp_path):
    """Whoever edits the graph and the results together gets past every checker."""
    model, feeds = single_node("Sqrt", Fed(np.float32([[1, 4]])))
    certificate = nnbounds.certify(model, feeds, kernels="onnxruntime-1.24-avx2", jobs=1)
    assert "taken on trust to be onnxruntime's" in check(certificate, "arb", model=model).conclusion
    assert "taken on trust to be onnxruntime's" in export(certificate, tmp_path, "coq", model=model)["caveat"]
