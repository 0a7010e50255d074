"""Whole certificates: true claims are confirmed, false ones rejected, and wrong witnesses prove nothing."""

import json
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

import nnbounds
from nnbounds.errors import UsageError
from nnbounds.proof.common.deadline import Deadline, OutOfTime
from nnbounds.proof.common.replay import REPLAY
from nnbounds.proof.common.sources import Sources
from nnbounds.proof.common.subject import open_subject
from nnbounds.proof.smt import checker, claims, cost, exporter, solver, statement
from nnbounds.proof.smt.lemmas import LEMMAS
from nnbounds.proof.smt.solver import SolverFailure, proves, satisfiable
from nnbounds.proof.smt.statement import Statement
from tests.example_files import MODEL, some_tokens
from tests.onnx_models import Fed, ModelBuilder, single_node

ODD_NAME = 'a|b\\ "é"\n(assert false) ;'
INF, NAN = np.inf, np.nan


def floats(*values):
    return np.array([values], np.float32)


def certified(model, feeds, **options):
    return open_subject(nnbounds.certify(nnbounds.load(model), feeds, **options), Sources(model))


def attention(mask=-INF):
    """A small model with a mask, a select, casts, a power and functions."""
    m = ModelBuilder()
    x = m.input("x", [1, 3])
    scores = m.node("MatMul", x, np.random.default_rng(0).normal(size=(3, 3)).astype(np.float32), name=ODD_NAME)
    weights = m.node("Softmax", m.node("Add", scores, floats(0, mask, 0)), axis=-1)
    waves = m.node("Mul", m.node("Sin", x), m.node("Tanh", m.node("Pow", x, 3.0)))
    steps = m.node("Cast", m.node("Cast", x, to=7), to=1)
    return m.finish(m.node("Add", weights, m.node("Where", m.node("Less", x, 1.0), waves, steps)))


def small_subject(format="float16", atol=0.01):
    feeds = {"x": np.concatenate([floats(0.3, -1.2, 2.6), floats(0.9, 0.1, -0.4)])}
    return certified(attention(), feeds, format=format, atol=atol, labels=np.array([2, 1]))


def finding(case, **changes):
    (found,) = checker.check([replace(case, result=replace(case.result, **changes), written_errors=None)], Deadline())
    return found


@pytest.fixture(scope="module")
def subject():
    return small_subject()


@pytest.fixture(autouse=True)
def lemmas_only_where_they_are_tested(monkeypatch):
    monkeypatch.setattr(checker, "LEMMAS", LEMMAS[:1])


@pytest.mark.parametrize("lemma", LEMMAS, ids=lambda lemma: lemma.title)
def test_a_lemma_holds_and_needs_its_hypotheses(lemma):
    assert proves(lemma, Deadline())
    assert not proves(replace(lemma, hypotheses=lemma.hypotheses[1:]), Deadline())


def test_an_unsound_rule_leaves_everything_unknown(monkeypatch, subject):
    rules = statement._rules()
    monkeypatch.setitem(rules, "neg-step", rules["neg-step"].replace("(<= cl (- ah))", "(<= cl (- al))"))
    found = finding(subject.cases[0])
    assert (found.outcome, found.reason) == ("unknown", "Z3 does not prove lemma neg")


def test_contradictory_hypotheses_prove_nothing():
    assert not proves(Statement("test", "test", ("false",), (), ("(< 1 0)",)), Deadline())


def test_a_parse_error_is_a_failure_though_a_verdict_follows():
    with pytest.raises(SolverFailure):
        satisfiable("(assert (missing 1)) (assert false) (check-sat)", Deadline())
    assert satisfiable("(check-sat)", Deadline())


def test_a_time_out_gives_no_finding(subject):
    with pytest.raises(OutOfTime):
        next(checker.check(subject.cases, Deadline.after(0)))


@pytest.mark.parametrize("format", ["float64", "float32", "float16", "bfloat16"])
@pytest.mark.parametrize("mask", [-INF, -3.4e38])
def test_a_true_certificate_is_confirmed(format, mask):
    subject = certified(attention(mask), {"x": floats(0.3, -1.2, 2.6)}, format=format, atol=1e-5, rtol=1e-6)
    assert finding(subject.cases[0]).outcome == "confirmed"


@pytest.mark.slow
@pytest.mark.parametrize("format", ["float32", "float16"])
def test_the_trained_example_is_confirmed(format):
    assert nnbounds.check(certified(MODEL, {"tokens": some_tokens(2)}, format=format).certificate, "z3", jobs=1)


def test_tallies_add_up_to_the_accuracy(subject):
    tallies = [found.tally for found in checker.check(subject.cases, Deadline())]
    assert [(x.correct, x.certain, x.possible, x.total) for x in tallies] == [(1, 1, 1, 1), (0, 0, 0, 1)]
    assert subject.certificate.accuracy.correct == 1


def ranked(row):
    """Both sides add the row to itself, but the float side first rounds it to float16."""
    m = ModelBuilder()
    x = m.input("x", [1, len(row)])
    return certified(m.finish(m.node("Add", x, x)), {"x": floats(*row)}, format="float16", top_k=2)


def ranking(row):
    return ranked(row).cases[0]


@pytest.mark.parametrize(
    ("row", "stable"),
    [
        ((1, 3, 2, 0), True),
        ((2, 2.0001, 1, 0), True),  # the order inside the top does not matter
        ((3, 1.0001, 1, 0), True),  # a tie in floats goes to the earlier class
        ((3, 1, 1.0001, 0), False),
        ((1, -INF, 2, -INF), True),
        ((3, 2, NAN, 0), False),
    ],
)
def test_a_top_k_is_confirmed_and_its_opposite_rejected(row, stable):
    case = ranking(row)
    assert case.result.top_k_stable is stable and finding(case).outcome == "confirmed"
    found = finding(case, top_k_stable=not stable)
    assert (found.outcome, found.claim) == ("rejected", "top_k_stable")


@pytest.mark.parametrize("claimed", [True, False])
def test_a_real_tie_across_the_top_k_confirms_nothing(claimed):
    assert finding(ranking((3, 1, 1, 0)), top_k_stable=claimed).outcome != "confirmed"


def test_a_top_k_of_all_the_classes_is_rejected():
    case = ranking((1, 3, 2))
    assert finding(replace(case, claims=replace(case.claims, top_k=3))).outcome == "rejected"


def test_the_solver_confirms_the_ranking_that_is_proposed(monkeypatch):
    monkeypatch.setattr(claims, "sorted", lambda *_, **__: [0, 2, 1, 3], raising=False)
    assert finding(ranking((3, 1, 1.0001, 0)), top_k_stable=True).outcome != "confirmed"


def false_claims(result):
    def bounds(factor):
        return {"output_errors": {name: bound * factor for name, bound in result.output_errors.items()}}

    return {
        "verdict": {"verdict": "overflow"},
        "first_fault": {"first_fault": ODD_NAME},
        "outputs_finite": {"outputs_finite": False},
        "output_errors": bounds(0.99),
        "tight": bounds(1.02),
        "within_tolerance": {"within_tolerance": not result.within_tolerance},
        "argmax_stable": {"argmax_stable": not result.argmax_stable},
    }


KEYS = ("verdict", "first_fault", "outputs_finite", "output_errors", "tight", "within_tolerance", "argmax_stable")


@pytest.mark.parametrize("key", KEYS)
def test_a_false_claim_is_rejected(subject, key):
    found = finding(subject.cases[0], **false_claims(subject.cases[0].result)[key])
    assert (found.outcome, found.claim) == ("rejected", key)


def test_refutations_are_checked_both_ways():
    model, feeds = single_node("Add", Fed(floats(1, 1)), floats(0, 1e-9))
    (case,) = certified(model, feeds, atol=1e-10).cases
    assert (case.result.within_tolerance, case.result.argmax_stable) == (False, False)
    assert finding(case).outcome == "confirmed"
    assert finding(case, within_tolerance=True).outcome == finding(case, argmax_stable=True).outcome == "rejected"


def two_steps(first, second, operand):
    m = ModelBuilder()
    made = m.node(first, m.input("x", [1, 2]), operand, name="first")
    return m.finish(m.node(second, made, name="second"))


def guarded():
    m = ModelBuilder()
    ratio = m.node("Div", m.input("x", [1, 2]), floats(0, 1), name="first")
    return m.finish(m.node("Where", m.node("IsNaN", ratio), 0.0, ratio, name="second"))


@pytest.mark.parametrize(
    ("model", "x", "verdict", "node"),
    [
        (two_steps("Mul", "Tanh", 1e30), (1e30, 1), "overflow", "first"),
        (two_steps("Mul", "Sqrt", 1e30), (1e30, -1), "overflow", "first"),
        (two_steps("Mul", "Sqrt", 2.0), (1, -1), "nan", "second"),
        (two_steps("Mul", "Tanh", floats(INF, 1)), (1, 1), "overflow", "first"),
        (two_steps("Mul", "Tanh", floats(INF, INF)), (1, 0), "nan", "first"),
        (two_steps("Add", "Softmax", floats(-INF, -INF)), (1, 1), "nan", "second"),
        (two_steps("Add", "Softmax", floats(-INF, 0)), (1, 1), "finite", None),
        (two_steps("Add", "Tanh", 1.0), (INF, NAN), "nan", "x"),
        (two_steps("MatMul", "Tanh", np.full((2, 1), 2e38, np.float32)), (1, 1), "overflow", "first"),
        (guarded(), (0, 1), "finite", None),
    ],
)
def test_only_the_first_fault_is_confirmed(model, x, verdict, node):
    (case,) = certified(model, {"x": floats(*x)}).cases
    assert (case.result.verdict, case.result.first_fault) == (verdict, node)
    assert finding(case).outcome == "confirmed"
    for other in {"finite", "overflow", "nan"} - {verdict}:
        assert finding(case, verdict=other).outcome == "rejected"
    for other in {"first", "second", None} - {node}:
        assert finding(case, first_fault=other).outcome == "rejected"


@pytest.mark.parametrize("op", ["matmul", "cast", "exp", "select", "reduce_max", "pow"])
def test_a_wrong_float_witness_leaves_the_input_unknown(monkeypatch, subject, op):
    honest = REPLAY[op]
    monkeypatch.setitem(REPLAY, op, lambda *args: honest(*args) + 1)
    found = finding(subject.cases[0])
    assert found.outcome == "unknown"
    assert f"({op}) in the pinned meaning, at node" in found.reason


def test_a_value_that_no_precision_finds_is_unknown_by_name():
    model, feeds = single_node("Exp", Fed(floats(1e5)))
    (case,) = certified(model, feeds).cases
    found = finding(case, output_errors={"it": 1.0})
    assert found.outcome == "unknown"
    assert "diverges at node 'it' (Exp)" in found.reason


def test_the_precision_rises_until_the_claim_follows():
    m = ModelBuilder()
    third = m.node("Div", m.input("x", [1, 1], np.float64), np.float64(3e100))
    (case,) = certified(m.finish(third), {"x": np.ones((1, 1))}).cases
    assert 0 < case.result.max_error < 2.0**-256
    assert finding(case).outcome == "confirmed"


def test_common_work_is_checked_once(monkeypatch, subject):
    scripts, run = [], solver.satisfiable
    monkeypatch.setattr(solver, "satisfiable", lambda script, deadline: scripts.append(script) or run(script, deadline))
    assert [found.outcome for found in checker.check(subject.cases, Deadline())] == ["confirmed"] * 2
    of_constants = [script for script in scripts if "(constant)" in script]
    assert len(of_constants) == len(set(of_constants)) > 0


def test_large_work_is_declined(monkeypatch, subject):
    assert checker.affordable(subject.cases)
    assert not checker.affordable(subject.cases * 1000)
    monkeypatch.setattr(cost, "MOST_FOR_ONE_INPUT", 10)
    assert "--with arb" in finding(subject.cases[0]).reason
    with pytest.raises(UsageError, match="too large"):
        next(exporter.obligations(subject, subject.cases))


def failing_claims(subject, keys, cases=None):
    files = [x for x in exporter.obligations(subject, cases or subject.cases) if x.claim in keys]
    return {x.claim for x in files if satisfiable(x.text, Deadline())}


@pytest.mark.parametrize("key", KEYS)
def test_a_false_claim_is_exported_as_a_file_that_answers_sat(subject, key):
    case = subject.cases[0]
    changed = replace(case, result=replace(case.result, **false_claims(case.result)[key]), written_errors=None)
    assert failing_claims(subject, KEYS, (changed,)) == {key}


@pytest.mark.parametrize("claimed", [True, False])
def test_only_a_false_top_k_is_exported_as_a_file_that_answers_sat(claimed):
    subject = ranked((1, 3, 2, 0))
    (case,) = subject.cases
    changed = replace(case, result=replace(case.result, top_k_stable=claimed))
    assert bool(failing_claims(subject, {"top_k_stable"}, (changed,))) is not claimed


def test_false_claims_about_the_set_are_exported_as_files_that_answer_sat(subject):
    keys, accuracy = {"status", "accuracy"}, subject.certificate.accuracy
    assert not failing_claims(subject, keys)
    for change in ({"correct": 2}, {"correct_real": (2, 2)}, {"correct_real": (0, 0)}, {"total": 3}):
        changed = replace(subject.certificate, status="refuted", accuracy=replace(accuracy, **change))
        assert failing_claims(replace(subject, certificate=changed), keys) == keys


def test_names_from_the_model_are_in_the_index_and_in_no_script(subject):
    files = list(exporter.obligations(subject, subject.cases))
    assert any(x.node == ODD_NAME for x in files)
    assert all(x.text.isascii() and "a|b" not in x.text + x.file for x in files)
    assert len({x.file for x in files}) == len(files)


@pytest.mark.slow
@pytest.mark.parametrize("format", ["float64", "float32", "float16", "bfloat16"])
@pytest.mark.parametrize("program", [["z3"], ["cvc5", "--fp-exp"]], ids=["z3", "cvc5"])
def test_the_solver_programs_give_the_expected_answers(tmp_path, program, format):
    if not shutil.which(program[0]):
        pytest.skip(f"{program[0]} is not installed")
    nnbounds.export(small_subject(format).certificate, tmp_path, sample=1, model=attention())
    for entry in json.loads((tmp_path / "index.json").read_text())["obligations"]:
        done = subprocess.run([*program, tmp_path / entry["file"]], capture_output=True, text=True, timeout=60)
        assert (done.returncode, done.stdout, done.stderr) == (0, entry["expected"] + "\n", ""), entry
