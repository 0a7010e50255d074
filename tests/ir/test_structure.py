import hashlib

import numpy as np
import pytest

import nnbounds
from tests.onnx_models import ModelBuilder
from tests.onnxruntime_runs import by_onnxruntime

FEEDS = {"x": np.float32([[10, 20, 30]])}


def bucket_model(value):
    """Picks the entry of x at int(value − 2^-30). In the reals that is one less than in float32."""
    m = ModelBuilder()
    bucket = m.node("Cast", m.node("Sub", [value], [2.0**-30]), to=7, name="bucket")
    return nnbounds.load(m.finish(m.node("Gather", m.input("x", [1, 3]), bucket, axis=1, name="y")))


def test_structure_is_the_stored_value_in_every_meaning_and_is_listed():
    model = bucket_model(2.0)
    assert model.run(FEEDS)["y"] == model.enclose(FEEDS)["y"].lower == 30
    (entry,) = nnbounds.certify(model, FEEDS).structure
    digest = hashlib.sha256(np.int64([2]).tobytes()).hexdigest()
    assert (entry.node, entry.shape, entry.sha256) == ("bucket", (1,), digest)


@pytest.mark.parametrize("format", ["float16", "bfloat16", "float64"])
def test_a_format_does_not_reach_structure(format):
    assert bucket_model(1.9999).run(FEEDS, format)["y"] == 20
    assert bucket_model(2.0).run(FEEDS, format)["y"] == 30


def test_structure_never_faults():
    m = ModelBuilder()
    small = m.node("Less", m.node("Log", [0.0, 1.0, 2.0]), [0.5])
    model = m.finish(m.node("Where", small, m.input("x", [1, 3]), [0.0]))
    assert nnbounds.certify(model, FEEDS, atol=0).status == "proved"


def guarded(make, negated=False, fill=0.0):
    """x times a tensor of constants whose NaNs are replaced."""
    m = ModelBuilder()
    weights = make(m)
    test = m.node("IsNaN", weights)
    operands = (m.node("Not", test), weights, [fill]) if negated else (test, [fill], weights)
    return m.finish(m.node("MatMul", m.input("x", [1, 3]), m.node("Where", *operands), name="y"))


def shares(m):
    rows = np.float32([[1, 1], [0, 0], [1, 3]])
    return m.node("Div", rows, m.node("ReduceSum", rows, [1]))


def masked_softmax(mask):
    return lambda m: m.node("Softmax", np.float32([[0, mask], [mask, mask], [0, 0]]))


@pytest.mark.parametrize("negated", [False, True])
@pytest.mark.parametrize("make", [shares, masked_softmax(-np.inf)])
def test_a_guard_among_constants_works_as_in_onnxruntime(make, negated):
    model = guarded(make, negated, fill=0.25)
    (expected,) = by_onnxruntime(model, FEEDS)
    assert (nnbounds.load(model).run(FEEDS)["y"] == expected).all()
    certificate = nnbounds.certify(model, FEEDS, atol=0)
    assert certificate.status == nnbounds.check(certificate, "arb", model=model, jobs=1).status == "proved"


def test_a_guard_among_constants_meets_the_nan_that_only_the_format_makes():
    model = guarded(masked_softmax(-1e9))
    assert len(nnbounds.certify(model, FEEDS).structure) == 1
    certificate = nnbounds.certify(model, FEEDS, format="float16")
    assert (certificate.status, certificate.structure) == ("proved", ())
    assert certificate.max_error == pytest.approx(10, rel=0.01)
    assert nnbounds.check(certificate, "z3", model=model, jobs=1).status == "proved"


def test_a_guard_among_constants_holds_for_a_profile_and_a_region():
    model = guarded(masked_softmax(-np.inf))
    assert nnbounds.certify(model, FEEDS, profile="portable").status == "proved"
    region = nnbounds.certify(model, ranges={"x": (-1, 1)}, profile="portable")
    assert region.status == nnbounds.check(region, model=model, jobs=1).status == "proved"
