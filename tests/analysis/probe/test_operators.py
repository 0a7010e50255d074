"""Stock onnxruntime and PyTorch stay inside `portable`, operator by operator."""

import os
from dataclasses import replace

import pytest

from nnbounds.analysis.probe.operators import operator_trials
from nnbounds.analysis.probe.probe import judged
from nnbounds.analysis.probe.runtimes import RUNTIMES
from nnbounds.engine.options import Effort
from nnbounds.semantics.formats import FLOAT16, FLOAT32
from nnbounds.semantics.profiles import OPERATOR_LISTS, PORTABLE, Profile

EFFORT = Effort.using("native", 1)


@pytest.mark.slow
@pytest.mark.parametrize("format", [FLOAT32, FLOAT16], ids=lambda format: format.name)
@pytest.mark.parametrize("runtime", RUNTIMES)
def test_portable_holds_every_operator(runtime, format):
    """To be quick, all of a node's inputs have the same kind of data. `probe` also tries each alone."""
    if runtime == "pytorch" and not os.environ.get("CI"):
        pytest.importorskip("torch", reason="PyTorch is not installed: `make pytorch` adds it")
    results = []
    for trial in operator_trials(format):
        trial = replace(trial, inputs={kind: feeds for kind, feeds in trial.inputs.items() if " in x" not in kind})
        if (outputs := RUNTIMES[runtime].run(trial, 1)) is not None:
            results.append(judged(trial, outputs, PORTABLE, EFFORT))
    assert len(results) > 50
    known = {"Mod"} if runtime == "pytorch" else set()  # its quotient overflows: see docs/profiles.md
    assert [(one.name, one.worst) for one in results if one.status != "proved" and one.name not in known] == []


def test_the_sweep_finds_what_the_released_profile_lacks():
    trial = next(trial for trial in operator_trials(FLOAT32) if trial.name == "BatchNormalization off centre")
    outputs = RUNTIMES["onnxruntime"].run(trial, 1)
    assert [judged(trial, outputs, profile, EFFORT).status for profile in (Profile(), PORTABLE)] == [
        "refuted",
        "proved",
    ]


def test_each_operator_that_a_setting_may_list_has_a_trial():
    tried = {trial.op.rpartition(".")[2] for trial in operator_trials(FLOAT32)}
    assert {op for listed in OPERATOR_LISTS.values() for op in listed} - tried == {"QAttention"}
