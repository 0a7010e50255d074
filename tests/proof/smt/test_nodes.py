"""The steps of chosen nodes are proved, and never pass for the certificate."""

import json
from dataclasses import replace

import numpy as np
import pytest
from onnx import TensorProto

import nnbounds
from nnbounds.cli.main import main
from nnbounds.proof.common.deadline import Deadline
from nnbounds.proof.common.replay import REPLAY
from nnbounds.proof.common.sources import Sources
from nnbounds.proof.common.subject import open_subject
from nnbounds.proof.smt import chain, node_checker, nodes, solver, witnesses
from nnbounds.proof.smt.lemmas import LEMMAS
from tests.onnx_models import ModelBuilder

FEEDS = [{"x": np.float32([[0.3, -1.2]])}, {"x": np.float32([[0.9, 0.1]])}]


@pytest.fixture(autouse=True)
def one_lemma(monkeypatch):
    monkeypatch.setattr(node_checker, "LEMMAS", LEMMAS[:1])


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    m, folder = ModelBuilder(), tmp_path_factory.mktemp("nodes")
    x = m.node("Sqrt", m.node("Abs", m.input("x", [1, 2]), name="first/abs"), name="first/root")
    x = m.node("MatMul", x, np.float32([[0.1, 2, -3], [0.7, 0.3, 5]]), name="second/product")
    x = m.node("Add", x, np.float32([0, -np.inf, 0]), name="second/mask")
    x = m.node("Transpose", m.node("Softmax", x, axis=-1, name="third/softmax"), name="third/turn")
    (folder / "m.onnx").write_bytes(m.finish(x).SerializeToString())
    nnbounds.certify(folder / "m.onnx", FEEDS, atol=1e-5).save(folder / "c.json")
    return folder / "c.json"


def test_proved_steps_leave_the_whole_unknown(path, capsys):
    assert main(["check", str(path), "--with", "z3", "--nodes", "^second/"]) == 3
    assert capsys.readouterr().out.startswith("Unknown: the certificate is not checked")
    result = nnbounds.check(path, nodes="", sample=1, jobs=2)
    assert (result.status, result.confirmed) == ("unknown", 0)
    assert {"first/root", "third/softmax"} < set(result.nodes) and "on 1 of 2 inputs" in result.reason


def test_the_steps_are_the_chain_s_own_from_true_operands(path):
    case = open_subject(nnbounds.Certificate.load(path), Sources()).cases[0]
    whole = chain.Chains(Deadline())
    true_floats, true_reals = whole._run(case, None), whole._run(case, 512)
    chosen = nodes.ChosenNodes([case], "Softmax")
    own = [statement for step in chosen.statements(case, Deadline()) for statement in step]
    assert [x for x in own if x.claim == "pinned step"] == [x for x in true_floats.steps if x.node == "third/softmax"]
    assert [x.title for x in own if x.claim == "real step"] == [
        *dict.fromkeys(x.title for x in true_reals.steps if x.node == "third/softmax")
    ]
    for var, given in nodes._given_reals(chosen._parts[case.programs][1], case, Deadline()).items():
        for x, true in zip(given.flat, true_reals.values[var].flat, strict=True):
            assert x.kind == true.kind and x.lo << 384 <= true.lo <= true.hi <= x.hi << 384 and x.hi - x.lo < 2**30


@pytest.mark.parametrize("meaning", ["pinned", "real"])
def test_a_wrong_witness_is_found_in_a_chosen_node(path, monkeypatch, meaning):
    product, dot = REPLAY["matmul"], witnesses.ENCLOSURES["dot"]
    if meaning == "pinned":
        monkeypatch.setitem(REPLAY, "matmul", lambda *step: product(*step) * (1 + 2**-22))
    else:
        monkeypatch.setitem(witnesses.ENCLOSURES, "dot", lambda *read: dot(*read)._replace(lo=dot(*read).hi))
    result = nnbounds.check(path, nodes="product")
    assert (result.status, result.nodes, result.proved) == ("unknown", None, ())
    assert f"(matmul) in the {meaning} meaning, at node 'second/product'" in result.reason


def test_an_export_holds_those_steps_and_says_what_it_leaves(path, tmp_path, capsys):
    assert main(["export", str(path), "--to", "smtlib", "--nodes", "product", "-o", str(tmp_path)]) == 0
    assert "the whole stays unknown" in capsys.readouterr().out
    index = json.loads((tmp_path / "index.json").read_text())
    assert index["nodes"] == "product" and "status" in index["left_out"]
    assert {entry["node"] for entry in index["obligations"]} == {None, "second/product"}
    for entry in index["obligations"]:
        assert solver.satisfiable((tmp_path / entry["file"]).read_text(), Deadline()) == (entry["expected"] == "sat")


def test_a_certificate_that_contradicts_itself_is_still_rejected(path):
    assert nnbounds.check(replace(nnbounds.Certificate.load(path), status="refuted"), nodes="abs").status == "refuted"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"nodes": "fourth"}, "matches no node"),
        ({"nodes": "turn"}, "only move elements"),
        ({"nodes": "("}, "not a regular expression"),
        ({"nodes": ["first"]}, "nodes must be a regular expression in a string"),
        ({"nodes": "first", "checker": "arb"}, "only by z3"),
    ],
)
def test_a_choice_that_cannot_be_checked_is_refused(path, options, message):
    with pytest.raises(nnbounds.UsageError, match=message):
        nnbounds.check(path, **options)


def test_other_claims_and_languages_have_no_chosen_nodes(path, monkeypatch):
    model = path.with_name("m.onnx")
    assert "not of a profile" in nnbounds.check(nnbounds.certify(model, FEEDS, profile="portable"), nodes="abs").reason
    with pytest.raises(nnbounds.UsageError, match="only in a certificate for a set"):
        nnbounds.check(nnbounds.certify(model, ranges={"x": (1, 2)}), nodes="abs")
    with pytest.raises(nnbounds.UsageError, match="only z3 and smtlib"):
        nnbounds.obligations(path, "coq", nodes="abs")
    monkeypatch.setattr(nodes, "MOST_FOR_ONE_INPUT", 50)
    with pytest.raises(nnbounds.UsageError, match="choose fewer"):
        nnbounds.check(path, nodes="product")


def test_a_node_counts_only_in_the_meanings_in_which_it_has_a_step(path):
    m = ModelBuilder()
    x = m.input("x", [1, 2])
    bucket = m.node("Cast", m.node("Exp", np.float32([1, 2])), to=TensorProto.INT64, name="bucket")
    model = m.finish(m.node("Mul", m.node("Abs", x), m.node("Cast", bucket, to=TensorProto.FLOAT), name="y"))
    certificate = nnbounds.certify(model, FEEDS[:1], jobs=1)
    with pytest.raises(nnbounds.UsageError, match="no step to prove"):
        nnbounds.check(certificate, nodes="bucket", model=model)
    assert nnbounds.check(certificate, nodes="bucket|^y", model=model).nodes == ("y",)
    m = ModelBuilder()
    reference = m.finish(m.node("Neg", m.input("x", [1, 2]), name="y"))
    certificate = nnbounds.certify(model, FEEDS[:1], reference=reference, jobs=1)
    result = nnbounds.check(certificate, nodes="Neg", model=model, reference=reference)
    assert "1 node (0 in the float run and 1 in the real meaning) hold" in result.reason
