"""Threads that share a model, and the libraries under it, get what each would get alone."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import flint
import numpy as np
import pytest
from mpmath.libmp import libelefun

import nnbounds
from nnbounds.arith.rational import RationalInterval
from nnbounds.arith.rational.functions import ENCLOSURES
from nnbounds.engine import pinned_run
from nnbounds.proof.arb import checker
from tests import example_files
from tests.onnx_models import ModelBuilder
from tests.public_calls import certified
from tests.public_calls import model as small_model


@pytest.fixture
def restless():
    """Threads take turns as often as they can."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def together(calls):
    with ThreadPoolExecutor(len(calls)) as pool:
        return [future.result() for future in [pool.submit(call) for call in calls]]


def test_other_threads_do_not_swap_the_program_under_an_analysis(monkeypatch):
    """They ask for other batch sizes after the rules for masks are found, and before the run that is watched."""
    m = ModelBuilder()
    model = nnbounds.load(m.finish(m.node("Softmax", m.node("Add", m.input("x", [1, 2]), [0.0, -np.inf]))))
    rows = np.ones((9, 2), np.float32)
    expected, watch = nnbounds.certify(model, rows[:1], jobs=1), pinned_run.FaultWatch

    def interrupted(*arguments):
        monkeypatch.undo()
        together([lambda: [nnbounds.certify(model, rows[:count], jobs=1) for count in range(2, 9)]])
        return watch(*arguments)

    monkeypatch.setattr(pinned_run, "FaultWatch", interrupted)
    assert expected.status == "proved"
    assert nnbounds.certify(model, rows[:1], jobs=1).to_json() == expected.to_json()


def test_checkers_in_several_threads_keep_their_precision(monkeypatch):
    """Arb has one precision for the whole process."""
    certificate, enclosed, seen = certified(), checker.real_outputs, []

    def slowly(*arguments):
        time.sleep(0.02)
        seen.append(flint.ctx.prec)
        return enclosed(*arguments)

    monkeypatch.setattr(checker, "real_outputs", slowly)
    before = flint.ctx.prec
    assert all(together([lambda: nnbounds.check(certificate, "arb", model=small_model(), jobs=1)] * 3))
    assert flint.ctx.prec == before < min(seen)


def test_a_thread_never_sees_mpmaths_constants_half_stored():
    """Under a debugger or a coverage tool, threads may change places between any two lines."""
    memo = libelefun.ln2_fixed.__code__

    def pause(frame, event, argument):
        if frame.f_code is not memo:
            return None
        time.sleep(0.001)
        return pause

    def exp_of_three(bits):
        previous = sys.gettrace()
        sys.settrace(pause)
        try:
            return [ENCLOSURES["exp"](RationalInterval.point(3), more) for more in bits]
        finally:
            sys.settrace(previous)

    stored = next(cell.cell_contents for cell in libelefun.ln2_fixed.__closure__)
    stored.memo_prec = -1
    rising, steady = together([lambda: exp_of_three(range(64, 400, 24)), lambda: exp_of_three([60] * 20)])
    assert all(Fraction("20.085536") < x.lower <= x.upper < Fraction("20.085537") for x in rising + steady)


@pytest.mark.slow
def test_every_analysis_at_once_on_one_model(restless):
    def calls(model, count):
        tokens = example_files.some_tokens(count, seed=count)
        feeds, options = {"tokens": tokens}, {"jobs": 1 + count % 3}
        format = ("float32", "float16", "bfloat16")[count % 3]
        return [
            lambda: model.run(feeds, format, **options)["logits"].tobytes(),
            lambda: nnbounds.certify(model, tokens, format=format, **options).inputs,
            lambda: nnbounds.certify(model, tokens[:2], profile="portable", **options).inputs,
            lambda: nnbounds.compare(model, tokens, model.run(feeds), **options).to_json(),
            lambda: model.enclose(feeds, **options)["logits"].lower.astype(np.float32).tobytes(),
            lambda: model.gradient(feeds, tensors="logits", **options)["logits"].upper.tobytes(),
        ]

    shared, alone = nnbounds.load(example_files.MODEL), nnbounds.load(example_files.MODEL)
    found = together([call for count in range(1, 8) for call in calls(shared, count)])
    assert found == [call() for count in range(1, 8) for call in calls(alone, count)]
