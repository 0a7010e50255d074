"""A certificate depends on the model, the inputs and the arithmetic, and not on how the work was done."""

from dataclasses import replace

import numpy as np
import pytest

import nnbounds
from nnbounds.engine.prepared import Prepared
from tests import example_files
from tests.onnx_models import ModelBuilder

TOKENS = example_files.some_tokens(24)


def certified(inputs=TOKENS, model=example_files.MODEL, **options):
    return nnbounds.certify(model, inputs, atol=2e-6, **options)


@pytest.fixture(scope="module")
def whole():
    return certified(labels=TOKENS.max(1), jobs=1)


@pytest.mark.parametrize(("jobs", "at_once"), [(2, 4096), (3, 7), (1, 1)])
def test_jobs_and_shards_do_not_change_the_certificate(whole, monkeypatch, jobs, at_once):
    monkeypatch.setattr(Prepared, "inputs_at_once", at_once)
    assert {result.within_tolerance for result in whole.inputs} == {True, False}
    assert certified(labels=TOKENS.max(1), jobs=jobs).to_json() == whole.to_json()


def test_an_inputs_result_does_not_depend_on_its_company_or_on_earlier_calls(whole):
    model = nnbounds.load(example_files.MODEL)
    model.enclose({"tokens": TOKENS[:1]}, width=1e-90)
    backwards = certified(TOKENS[:9][::-1], model).inputs[::-1]
    assert [replace(result, index=index) for index, result in enumerate(backwards)] == list(whole.inputs[:9])


def test_a_sequence_of_feeds_gives_the_same_certificate_as_arrays(whole):
    assert certified(({"tokens": row[None]} for row in TOKENS), labels=TOKENS.max(1)) == whole


def test_the_rational_backend_gives_the_same_result(whole):
    assert certified(TOKENS[:1], backend="rational").inputs == whole.inputs[:1]


def test_inputs_stay_apart_in_a_model_that_mixes_its_batch():
    m = ModelBuilder()
    model = m.finish(m.node("ReduceSum", m.input("x", ["n", 1])))
    assert nnbounds.certify(model, np.float32([[3e38], [3e38]])).status == "proved"
    assert nnbounds.certify(model, [{"x": np.float32([[3e38], [3e38]])}]).status == "refuted"


def test_progress_rises_to_the_total(monkeypatch):
    monkeypatch.setattr(Prepared, "inputs_at_once", 10)
    calls = []
    certified(progress=lambda done, total: calls.append((done, total)))
    assert calls == [(0, 24), (10, 24), (20, 24), (24, 24)]


def test_inputs_of_one_shape_share_a_shard_wherever_they_stand(tmp_path):
    m = ModelBuilder()
    model = m.finish(m.node("Exp", m.input("x", [1, "n"])))
    inputs = [{"x": np.float32([np.roll(np.arange(2 + at % 3), at) / 7])} for at in range(9)]
    labels, told = [at % 2 for at in range(9)], []
    together = nnbounds.certify(model, inputs, labels=labels, jobs=1, progress=lambda done, total: told.append(done))
    assert told == [0, 3, 6, 9]
    alone = [nnbounds.certify(model, [one], labels=[label]) for one, label in zip(inputs, labels, strict=True)]
    assert list(together.inputs) == [replace(one.inputs[0], index=at) for at, one in enumerate(alone)]
    assert together.accuracy.correct == sum(one.accuracy.correct for one in alone)
    for _ in range(2):  # the second is all from the journal
        assert nnbounds.certify(model, inputs, labels=labels, resume=tmp_path / "journal") == together
