import json
import shutil
import subprocess
from dataclasses import replace
from fractions import Fraction

import numpy as np
import onnx
import pytest

import nnbounds
from benchmarks.fpbench import PROBLEMS, model_of
from nnbounds.certificate.region import RegionCertificate
from nnbounds.errors import CertificateError, UsageError
from nnbounds.proof import counterexamples
from nnbounds.proof.common.deadline import Deadline
from nnbounds.proof.common.sources import Sources
from nnbounds.proof.common.subject import RegionSubject
from nnbounds.proof.ranges.checker import range_goals
from nnbounds.proof.ranges.lemmas import LEMMAS
from nnbounds.proof.ranges.sums import exact_product
from nnbounds.proof.ranges.terms import Unsupported
from nnbounds.proof.smt.solver import satisfiable
from nnbounds.semantics.profiles import PORTABLE
from tests.onnx_models import ModelBuilder
from tests.region_models import TOKENS, attention, random_model

needs_gappa = pytest.mark.skipif(not shutil.which("gappa"), reason="gappa is not installed")


def ranges_hold(certificate, model):
    """The check of the ranges alone, without the lemmas."""
    goals = range_goals(RegionSubject.open(certificate, Sources(model)), Deadline())
    try:
        return not any(satisfiable(goal.script, Deadline()) for goal in goals)
    except Unsupported:
        return False


def with_step(certificate, index, **changes):
    (proof,) = certificate.proofs
    steps = list(proof.steps)
    steps[index] = replace(steps[index], **changes)
    return replace(certificate, proofs=(replace(proof, steps=tuple(steps)),))


@pytest.fixture(scope="module")
def every_length():
    return nnbounds.certify(attention(), ranges=TOKENS, dims={"length": (1, 9)}, profile="portable")


def test_products_are_exact():
    random = np.random.default_rng(0)
    a, b = (random.random(shape) * 2.0 ** random.choice([0, -30, 400, -1060], shape) for shape in ((2, 2, 9), (9, 3)))
    fractions = np.frompyfunc(Fraction, 1, 1)
    assert np.array_equal(exact_product(a, b), fractions(a) @ fractions(b))


def test_a_lemma_fails_without_its_hypotheses():
    lemma = next(lemma for lemma in LEMMAS if lemma.title.startswith("lemma rounding to nearest"))
    weakened = replace(
        lemma, hypotheses=(lemma.hypotheses[0].replace("(nearest el eh lo hi L H N)", "(contains el eh lo hi)"),)
    )
    assert satisfiable(weakened.script(), Deadline())


def test_a_saved_certificate_is_accepted(tmp_path):
    onnx.save(attention(norm="spelled", mask="guarded"), tmp_path / "m.onnx")
    nnbounds.certify(tmp_path / "m.onnx", ranges=TOKENS, dims={"length": 9}, format="bf16").save(tmp_path / "c.json")
    result = nnbounds.check(tmp_path / "c.json")
    assert (result.status, result.checkers) == ("proved", ("z3",))


@pytest.mark.parametrize(("profile", "format"), [("pinned", "fp64"), ("portable", "fp16"), ("gpu", None)])
def test_the_ranges_of_random_models_are_accepted(profile, format):
    checked = 0
    for seed in range(12):
        model, ranges = random_model(seed)
        certificate = nnbounds.certify(model, ranges=ranges, profile=profile, format=format, budget=0)
        if certificate.proofs:
            checked += 1
            assert ranges_hold(certificate, model), seed
    assert checked > 5


def test_a_computed_bias_joins_the_sums_for_every_length():
    m = ModelBuilder()
    model = m.finish(m.node("Gemm", m.input("x", ["rows", 64]), np.ones((64, 1), np.float32), [2.0**23], beta=2.0))
    certificate = nnbounds.certify(model, ranges={"x": (0, 1)}, dims={"rows": (1, 3)}, profile="portable", budget=0)
    ((product,),) = ([step for step in proof.steps if step.op == "matmul"] for proof in certificate.proofs)
    assert product.lower < -64
    assert ranges_hold(certificate, model)


def test_narrowing_any_range_or_radius_is_rejected(every_length):
    model = attention()
    assert ranges_hold(every_length, model)
    for index, step in enumerate(every_length.proofs[0].steps):
        size = np.maximum(-step.lower, step.upper)
        if step.upper > step.lower:
            upper = np.maximum(step.lower, step.upper - size / 64).astype(np.float32).astype(np.float64)
            assert not ranges_hold(with_step(every_length, index, upper=upper), model), step
        if step.radius:
            assert not ranges_hold(with_step(every_length, index, radius=step.radius * (1 - 1e-9)), model)


def test_claiming_more_than_was_proved_is_rejected(every_length):
    (proof,), (first, *others) = every_length.proofs, every_length.tensors
    forgeries = [
        {"dims": every_length.dims | {"length": (1, 10)}},
        {"ranges": every_length.ranges | {"mask": (0, 2)}},
        {"ranges": every_length.ranges | {"ids": (0, 20)}},
        {"family": replace(PORTABLE, truncate=True)},
        {"tensors": (replace(first, upper=first.upper / 2), *others)},
        {"tensors": tuple(others)},
        {"proofs": (replace(proof, coarse=False),)},
        {"proofs": (replace(proof, steps=proof.steps[:-1]),)},
    ]
    for forgery in forgeries:
        assert not ranges_hold(replace(every_length, **forgery), attention()), forgery
    for forgery in ({"proofs": (), "tensors": ()}, {"status": "refuted"}):
        assert nnbounds.check(replace(every_length, **forgery), model=attention()).status == "refuted"


def test_a_bound_by_subdivision_is_accepted_with_its_tree_and_left_unknown_without():
    model = model_of(PROBLEMS["verhulst"])
    certificate = nnbounds.certify(model, ranges=PROBLEMS["verhulst"].ranges)
    assert nnbounds.check(certificate, model=model).status == "proved"
    result = nnbounds.check(replace(certificate, subdivisions=None), model=model)
    assert (result.status, result.confirmed, result.total) == ("unknown", 1, 2)


@pytest.mark.parametrize(("profile", "format"), [("pinned", "fp16"), ("portable", None)])
def test_no_input_that_is_tried_breaks_a_true_range_or_bound(profile, format, monkeypatch):
    monkeypatch.setattr(counterexamples, "_MOST_POINTS", 6)
    bounded = 0
    for seed in range(12):
        model, ranges = random_model(seed)
        certificate = nnbounds.certify(model, ranges=ranges, profile=profile, format=format, budget=0)
        if certificate.proofs:
            bounded += certificate.max_error is not None
            subject = RegionSubject.open(certificate, Sources(model))
            for tried in (counterexamples.against_ranges, counterexamples.against_bounds):
                assert list(tried(subject, Deadline())) == [], seed
    assert bounded > 2


def absorbed_pole():
    """1/0 overflows, and the sigmoid hides it. A long sum comes after."""
    m = ModelBuilder()
    x = m.node("Cast", m.input("x", [1, 1], np.int64), to=onnx.TensorProto.FLOAT)
    return m.finish(m.node("ReduceSum", m.node("Mul", m.node("Sigmoid", m.node("Reciprocal", x)), [1.0] * 9)))


def test_the_witness_of_an_enumerated_region_is_the_pinned_runs_under_any_profile():
    model = absorbed_pole()
    certificate = nnbounds.certify(model, ranges={"x": (0, 2)}, profile="portable")
    assert certificate.witness.outputs_finite and not certificate.diagnosis.faults[0].reaches_outputs
    assert nnbounds.check(certificate, "arb", model=model, jobs=1)
    assert not nnbounds.certify(model, {"x": [[0]]}, profile="portable").diagnosis.faults[0].reaches_outputs


def test_an_enumerated_region_has_no_witness_where_the_pinned_run_is_no_member():
    certificate = nnbounds.certify(absorbed_pole(), ranges={"x": (0, 2)}, profile=replace(PORTABLE, sum_depth=4))
    assert (certificate.status, certificate.witness) == ("unknown", None)


def test_a_witness_stands_unless_a_float_sum_before_it_is_too_deep():
    def status(dtype):
        m = ModelBuilder()
        total = m.node("ReduceSum", m.node("Cast", m.input("x", [1, 9], np.int64), to=dtype))
        model = m.finish(m.node("Reciprocal", m.node("Cast", total, to=onnx.TensorProto.FLOAT)))
        certificate = nnbounds.certify(model, ranges={"x": (0, 1)}, profile="portable")
        shallow = replace(certificate, family=replace(PORTABLE, name="shallow", sum_depth=4))
        return nnbounds.check(shallow, "arb", model=model, jobs=1).status

    assert (status(onnx.TensorProto.INT64), status(onnx.TensorProto.FLOAT)) == ("proved", "refuted")


def test_a_witness_is_replayed():
    model = attention(mask="infinite")
    certificate = nnbounds.certify(model, ranges=TOKENS, dims={"length": 4})
    assert nnbounds.check(certificate, "arb", model=model)
    harmless = replace(certificate.witness, feeds=certificate.witness.feeds | {"mask": np.ones((1, 4), np.int64)})
    for forgery in ({"witness": harmless}, {"ranges": certificate.ranges | {"mask": (1, 1)}}):
        assert nnbounds.check(replace(certificate, **forgery), "arb", model=model).status == "refuted"


@pytest.mark.parametrize("profile", ["pinned", "portable"])
def test_an_enumerated_region_may_have_masks_among_its_outputs(profile):
    m = ModelBuilder()
    model = m.finish(m.node("Where", m.node("Equal", m.input("kept", [2], np.int64), 0), -np.inf, 1.0))
    certificate = nnbounds.certify(model, ranges={"kept": (0, 1)}, profile=profile)
    assert certificate.enumerated == 4 and "or is a mask" in str(certificate)
    assert nnbounds.check(certificate, model=model, jobs=1)


@pytest.mark.parametrize(("profile", "factor"), [("pinned", 2), ("portable", 100)])
def test_an_enumerated_bound_is_checked_for_each_input(profile, factor):
    m = ModelBuilder()
    model = m.finish(m.node("Div", m.node("Cast", m.input("x", [1], np.int64), to=onnx.TensorProto.FLOAT), 3.0))
    certificate = nnbounds.certify(model, ranges={"x": (0, 5)}, profile=profile)
    assert nnbounds.check(certificate, model=model, jobs=1)
    false = certificate.max_error / factor
    forgery = replace(certificate, max_error=false, output_errors=dict.fromkeys(certificate.output_errors, false))
    assert nnbounds.check(forgery, model=model, jobs=1).status == "refuted"


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data.pop("proofs"),
        lambda data: data["proofs"][0]["steps"].append({"node": "", "op": "", "shape": [2], "ends": "AAAA"}),
        lambda data: data["arithmetic"]["family"].pop("flush"),
        lambda data: data["region"]["ranges"]["ids"].update(lower=[[0], [1, 2]]),
    ],
)
def test_a_damaged_certificate_is_named(tmp_path, every_length, damage):
    data = json.loads(json.dumps(every_length.to_json()))
    damage(data)
    (tmp_path / "c.json").write_text(json.dumps(data))
    with pytest.raises(CertificateError):
        RegionCertificate.load(tmp_path / "c.json")


def test_smtlib_obligations_give_the_expected_answers_unless_a_claim_is_false(every_length):
    def hold(certificate):
        own = [x for x in nnbounds.obligations(certificate, model=attention()) if x.claim != "lemma"]
        return all(satisfiable(x.text, Deadline()) == (x.expected == "sat") for x in own)

    assert hold(every_length)
    assert not hold(replace(every_length, ranges=every_length.ranges | {"ids": (0, 20)}))


def gappa_proves(certificate, model, folder):
    files = [
        folder / entry["file"] for entry in nnbounds.export(certificate, folder, "gappa", model=model)["obligations"]
    ]
    return {x.name: subprocess.run(["gappa", x], capture_output=True, timeout=120).returncode == 0 for x in files}


@needs_gappa
def test_gappa_proves_a_bound_and_not_a_false_one(tmp_path):
    problem = PROBLEMS["verhulst"]
    model = model_of(problem)
    certificate = nnbounds.certify(model, ranges=problem.ranges)
    assert gappa_proves(certificate, model, tmp_path) == {"ranges.g": True, "output-0-0.error.g": True}
    tensors = tuple(replace(x, upper=(x.lower + x.upper) / 2) for x in certificate.tensors)
    assert not any(gappa_proves(replace(certificate, max_error=1e-17, tensors=tensors), model, tmp_path).values())


@needs_gappa
def test_gappa_proves_a_small_layer(tmp_path):
    m = ModelBuilder()
    model = m.finish(m.node("MatMul", m.input("x", [1, 3]), [[0.3, 1.0], [-0.7, 2.0], [0.9, 0.1]]))
    proved = gappa_proves(nnbounds.certify(model, ranges={"x": (-1, 2)}, atol=1e-5, budget=0), model, tmp_path)
    assert len(proved) == 5 and all(proved.values())


def test_fpcore_states_each_rounding():
    m = ModelBuilder()
    model = m.finish(m.node("Tanh", m.node("MatMul", m.input("x", [1, 2], np.float16), np.float16([[3], [5]]))))
    certificate = nnbounds.certify(model, ranges={"x": (0, 1)}, budget=0)
    (core,) = nnbounds.obligations(certificate, "fpcore", model=model)
    assert ":precision binary16" in core.text and "(! :precision binary32 (fma" in core.text and "(tanh t" in core.text
    assert core.text.count("(") == core.text.count(")")
    with pytest.raises(UsageError, match="Gappa has no tanh"):
        list(nnbounds.obligations(certificate, "gappa", model=model))
