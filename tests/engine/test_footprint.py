import json
import tracemalloc
from contextlib import contextmanager

import numpy as np
import onnx
import pytest

import nnbounds
from nnbounds import memory
from nnbounds.arith import native
from nnbounds.backends.linearised import adjoints
from nnbounds.cli.main import main
from nnbounds.engine import footprint, prepared, refine
from nnbounds.engine.profiles import linearise
from tests import random_programs
from tests.frontend.test_exports import feeds_for, stored
from tests.onnx_models import ModelBuilder


@contextmanager
def cut_into(most):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(prepared, "coarsest", lambda cut_to, besides: cut_to(most))
        patch.setattr(refine, "JUDGED_ELEMENTS", max(most // 2, 1))
        yield


def assert_unchanged_by_cutting(model, feeds, most, **options):
    whole = nnbounds.certify(model, feeds, jobs=1, **options)
    with cut_into(most):
        assert nnbounds.certify(model, feeds, jobs=1, **options).to_json() == whole.to_json()
    return whole


@pytest.mark.parametrize("seed", range(24))
def test_cutting_changes_no_certificate(seed):
    drawn = random_programs.program(seed)
    assert_unchanged_by_cutting(drawn.proto, [drawn.feeds], 1 + seed % 3, atol=1e-3, **drawn.formats)


@pytest.mark.parametrize(("name", "format"), [("gpt2.torchscript", "bfloat16"), ("llama.dynamo", "float32")])
def test_cutting_a_decoder_changes_no_certificate_and_no_bit(name, format):
    model, feeds = nnbounds.load(stored(name)), feeds_for(stored(name), length=4, right=2)
    options = {"ignore_padding": True, "top_k": 3, "min_cosine": 0.9, "labels": feeds["input_ids"].ravel()}
    assert_unchanged_by_cutting(model, [feeds], 128, format=format, **options)
    bits = model.run(feeds, format, jobs=1)
    with cut_into(128):
        np.testing.assert_equal(model.run(feeds, format, jobs=1), bits)


def test_every_part_of_an_output_counts():
    """In float16 the last two rows alone are rounded: to a tie, which the first class wins."""
    x = np.tile(np.float32([1, 2]), (1, 6, 1))
    x[0, 4:] = 1, 1 + 2**-12
    m = ModelBuilder()
    model = m.finish(m.node("Abs", m.input("x", x.shape)))
    certificate = assert_unchanged_by_cutting(model, [{"x": x}], 2, format="float16", atol=1e-4)
    assert (certificate.inputs[0].within_tolerance, certificate.inputs[0].argmax_stable) == (False, False)
    assert certificate.max_error >= 2**-12


def test_the_first_fault_is_that_of_the_first_step_whichever_piece_has_it():
    m = ModelBuilder()
    model = m.finish(m.node("Sqrt", m.node("Neg", m.node("Sinh", m.input("x", [4, 2]), name="early")), name="late"))
    x = np.float32([[1, 1], [-1, -1], [-1, -1], [-1, 99]])
    assert assert_unchanged_by_cutting(model, [{"x": x}], 2).inputs[0].first_fault == "early"


@contextmanager
def estimates_held(monkeypatch):
    """What each run allocates, less the allowances for the allocators, must be within its estimate."""
    checked = []

    @contextmanager
    def traced(needed, subject, before_waiting):
        tracemalloc.start()
        try:
            yield
            checked.append((tracemalloc.get_traced_memory()[1], needed, subject))
        finally:
            tracemalloc.stop()

    monkeypatch.setattr(native, "_POOLED_BYTES", 2**60)
    monkeypatch.setattr(footprint, "_INTERPRETER", 2**16)
    monkeypatch.setattr(footprint, "_unused_limit", lambda: 0)
    monkeypatch.setattr(footprint, "_FREED_BY_MALLOC", 0)
    monkeypatch.setattr(memory, "reserved", traced)
    yield
    native.limit_unused(2 * memory.piece_bytes())
    assert checked
    assert [entry for entry in checked if entry[0] > entry[1]] == []


@pytest.mark.parametrize(
    "op", ["Sqrt", "Exp", "Tanh", "Sigmoid", "Floor", "Softmax", "ReduceMax", "Add", "Div", "Max", "Less", "MatMul"]
)
@pytest.mark.parametrize("special", [False, True])
def test_no_run_takes_more_than_its_estimate(monkeypatch, op, special):
    x = np.random.default_rng(0).uniform(0.1, 3, (2, 50, 50)).astype(np.float32)
    x[0, 0, :3] = (-np.inf, np.nan, 0) if special else 1
    m = ModelBuilder()
    inexact = m.node("Div", m.input("x", x.shape), np.float32(3))
    model = nnbounds.load(m.finish(m.node(op, *[inexact] * (1 + (op in ("Add", "Div", "Max", "Less", "MatMul"))))))
    with estimates_held(monkeypatch):
        model.enclose({"x": x}, width=2.0**-300, max_bits=400, jobs=1)
        nnbounds.certify(model, [{"x": x}], format="float16", atol=1, rtol=1, jobs=1, max_bits=128)


@pytest.mark.parametrize("spread", [0, 100])
def test_a_product_with_weights_takes_no_more_than_its_estimate(monkeypatch, spread):
    monkeypatch.setattr(memory, "piece_bytes", lambda: 2**19)
    rng = np.random.default_rng(0)
    weights = (rng.normal(size=(256, 600)) * 2.0 ** -rng.integers(0, spread + 1, (256, 600))).astype(np.float32)
    m = ModelBuilder()
    model = m.finish(m.node("MatMul", m.input("x", [4, 256]), weights))
    with estimates_held(monkeypatch):
        nnbounds.certify(model, [{"x": weights.T[:4]}], top_k=2, min_cosine=0.5, jobs=1)


def attention(length):
    m = ModelBuilder()
    x = m.input("x", [2, length, 8])
    scores = m.node("MatMul", x, m.node("Transpose", x, perm=[0, 2, 1]), name="scores")
    return m.finish(m.node("MatMul", m.node("Softmax", scores), x))


@pytest.fixture
def beyond_what_is_in_use(monkeypatch):
    """What is in use is fixed, so that what earlier tests have left does not count."""
    monkeypatch.setattr(memory, "_used", lambda: (200 * 10**6,) * 3)
    return lambda megabytes: (200 + megabytes) * 10**6


def test_long_attention_is_cut_to_a_small_part_of_its_scores(beyond_what_is_in_use):
    workspace = nnbounds.load(attention(8192))._workspace
    runnable = workspace.prepare({"x": (2, 8192, 8)}, prepared.Arithmetic()).stacked(1)
    effort = refine.Effort()
    with memory.limited(beyond_what_is_in_use(300)):
        assert refine.real_fitted(runnable, effort, 56, "whole")[1].size > 10**10
        assert refine.real_fitted(runnable, effort, 56, "streamed")[1].size < 300 * 10**6


def test_what_cannot_be_cut_to_fit_is_refused_before_any_work(beyond_what_is_in_use):
    m, told = ModelBuilder(), []
    model = m.finish(m.node("Softmax", m.node("Expand", m.input("x", [1]), [10**7]), name="wide"))
    with pytest.raises(nnbounds.ModelError, match=r"'wide' .* float32\[10000000\]: .* GB may be needed .* max_memory"):
        nnbounds.certify(
            model, [{"x": [1.0]}], max_memory=beyond_what_is_in_use(500), progress=lambda *x: told.append(x)
        )
    assert not told


def test_a_fault_is_certified_even_if_there_is_no_room_to_diagnose_it(beyond_what_is_in_use):
    inputs = [{"x": np.full((2, 800, 8), 1e20, np.float32)}]
    certificate = nnbounds.certify(attention(800), inputs, faults_only=True, max_memory=beyond_what_is_in_use(60))
    assert (certificate.status, certificate.inputs[0].first_fault) == ("refuted", "scores")
    assert "the faults are not diagnosed" in str(certificate)


def test_a_region_is_not_weighed_beforehand_and_stops_once_past_the_limit(monkeypatch):
    m = ModelBuilder()
    model = nnbounds.load(m.finish(m.node("Neg", m.input("x", [1]))))
    monkeypatch.setattr("nnbounds.frontend.limits.require_memory", lambda needed, subject: None)
    with pytest.raises(nnbounds.ModelError, match="outgrown max_memory"):
        nnbounds.certify(model, ranges={"x": (0, 1)}, max_memory="1MB")


def test_a_check_that_outgrows_the_limit_is_stopped_and_the_certificate_stays(monkeypatch, tmp_path, capsys):
    m, files = ModelBuilder(), [tmp_path / name for name in ("m.onnx", "x.npy", "c.json")]
    onnx.save(m.finish(m.node("Exp", m.input("x", [1]))), files[0])
    np.save(files[1], np.ones((1, 1), np.float32))
    monkeypatch.setattr(memory, "_used", lambda: ((5 if files[2].exists() else 1) * 10**8,) * 3)
    monkeypatch.setattr("nnbounds.frontend.limits.require_memory", lambda needed, subject: None)
    start = ["certify", str(files[0]), str(files[1]), "-o", str(files[2]), "--check", "--json", "--max-memory"]
    assert main([*start, "400MB"]) == 3
    out, err = capsys.readouterr()
    assert "no estimate for the check" in err and "outgrown max_memory" in json.loads(out)["check"]["reason"]
    assert json.loads(files[2].read_text())["status"] == "proved"
    assert main([*start, "600MB"]) == 0


def chain(op):
    m = ModelBuilder()
    x = m.node("Div", m.input("x", [3, 3]), np.float32(3))
    for _ in range(3):
        x = m.node(op, *[x] * (1 + (op in ("Div", "MatMul"))))
    return m.finish(x), {"x": np.random.default_rng(0).uniform(0.1, 1, (500, 3, 3)).astype(np.float32)}


def weighted(scale):
    m, weights = ModelBuilder(), np.random.default_rng(0).normal(0, scale, (1000, 50)).astype(np.float32)
    return m.finish(m.node("MatMul", m.input("x", [1, 1000]), weights)), [{"x": np.ones((1, 1000), np.float32)}]


@pytest.mark.parametrize(
    ("model", "inputs", "format"),
    [
        *((*chain(op), None) for op in ("Sigmoid", "Div", "Softmax", "MatMul")),
        (*weighted(1e-38), None),
        (*weighted(1e37), None),
        (*weighted(1), "float16"),
    ],
    ids=["sigmoid", "div", "softmax", "matmul", "flushed weights", "ranges instead", "converted weights"],
)
def test_a_profiles_errors_take_no_more_than_their_estimate(monkeypatch, model, inputs, format):
    checked = []

    @contextmanager
    def traced(needed):
        tracemalloc.start()
        try:
            yield
            checked.append(tracemalloc.get_traced_memory()[1] <= needed.size)
        finally:
            tracemalloc.stop()

    monkeypatch.setattr(native, "_POOLED_BYTES", 2**60)
    monkeypatch.setattr(adjoints, "_ADJOINT_ELEMENTS", 2**14)
    monkeypatch.setattr("nnbounds.engine.profiles.footprint.allocated", lambda size: size)
    nnbounds.certify(model, inputs, profile="gpu", format=format, jobs=1)  # which makes the functions' tables
    monkeypatch.setattr(linearise, "room_for", traced)
    nnbounds.certify(model, inputs, profile="gpu", format=format, jobs=1)
    assert checked == [True]


def test_a_profile_that_cannot_fit_is_refused_before_any_work(beyond_what_is_in_use):
    m, told = ModelBuilder(), []
    x = m.node("Expand", m.input("x", [1]), [10**4], name="wide")
    for _ in range(100):
        x = m.node("Neg", x)
    options = {"max_memory": beyond_what_is_in_use(150), "progress": lambda *x: told.append(x)}
    with pytest.raises(nnbounds.ModelError, match=r"'wide' .* float32\[10000\]: .* may be needed .* max_memory"):
        nnbounds.certify(m.finish(x), [{"x": [1.0]}], profile="portable", **options)
    assert not told


def test_a_profiles_shards_are_made_small_enough(beyond_what_is_in_use):
    model, inputs = chain("Neg")
    told, limit = [], beyond_what_is_in_use(32)
    options = {"profile": "portable", "jobs": 1}
    small = nnbounds.certify(model, inputs, max_memory=limit, progress=lambda *x: told.append(x), **options)
    assert len(told) > 2 and small.inputs == nnbounds.certify(model, inputs, **options).inputs
