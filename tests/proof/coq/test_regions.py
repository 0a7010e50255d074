import re
import shutil
from dataclasses import replace

import numpy as np
import pytest

import nnbounds
from nnbounds.proof.coq.notation import PREAMBLE
from tests.example_files import MODEL
from tests.onnx_models import ModelBuilder
from tests.region_models import TOKENS, attention, random_model, spelled_norm, spelled_softmax


def classifier(spelled=False, gain=1.0):
    """On a box this wide, plain intervals would have the exponential overflow and the root's operand negative."""
    m, random = ModelBuilder(), np.random.default_rng(0)

    def weight(*shape):
        return random.normal(size=shape).astype(np.float32)

    x = m.node("Add", m.node("MatMul", m.input("x", [1, 3]), np.float32(gain * np.eye(3, 6) * 0.75)), weight(6))
    x = m.node("Relu", x)
    x = spelled_norm(m, x) if spelled else m.node("LayerNormalization", x, weight(6), weight(6))
    x = m.node("MatMul", x, 30 * weight(6, 4))
    return m.finish(spelled_softmax(m, x) if spelled else m.node("Softmax", x))


def issue(model, ranges=None, **options):
    """Without the bound on the round-off, which is no part of what Coq proves of a region."""
    options = {"profile": "portable", "budget": 0.001, "jobs": 1} | options
    certificate = nnbounds.certify(model, ranges=ranges or {"x": (-100, 100)}, **options)
    bounds = dict.fromkeys(certificate.output_errors)
    return replace(certificate, max_error=None, output_errors=bounds, enumerated=None)


def narrowed(certificate, upper=0.5):
    *others, last = certificate.tensors
    return replace(certificate, tensors=(*others, replace(last, upper=upper)))


@pytest.fixture(scope="module")
def boxed():
    return issue(classifier())


@pytest.mark.slow
def test_a_box_through_a_norm_and_a_softmax_is_proved_and_a_false_range_is_not(one_coq, boxed):
    result = nnbounds.check(boxed, "coq", model=classifier())
    assert (result.status, result.checkers) == ("proved", ("coq",)), result.reason
    assert nnbounds.check(narrowed(boxed), "coq", model=classifier()).status == "refuted"
    result = nnbounds.check(narrowed(boxed, 1.0), "coq", model=classifier())  # the pinned run stays within that
    assert result.status == "unknown"
    assert re.search(r"no fault and all but 1 of the ranges\. For 'Softmax.*\[0\.0, 1\.0000", result.reason)


@pytest.mark.slow
def test_claims_about_other_weights_or_tensors_are_not_proved(one_coq, boxed):
    heavy = classifier(gain=1e30)
    result = nnbounds.check(replace(boxed, model=issue(heavy).model), "coq", model=heavy)
    assert result.status == "refuted", "an input of the box overflows"
    assert nnbounds.check(replace(boxed, tensors=boxed.tensors[1:]), "coq", model=classifier()).status == "refuted"


@pytest.mark.slow
def test_coq_reaches_the_ranges_of_varied_models(coq):
    """The exports' own lemmas, in one file to save time."""
    cases = [
        (MODEL, {"tokens": (0, 63)}, {}),
        (classifier(spelled=True), None, {}),
        (classifier(), (box := {"x": (-1, 1)}), {"profile": "pinned", "format": "float16", "constants": "clamp"}),
        (classifier(), box, {"format": "bfloat16"}),
        (attention("rms", "lowest", "spelled"), TOKENS | {"mask": (1, 1)}, {"dims": {"length": (4, 5)}}),
        (attention(), TOKENS, {"dims": {"length": 5}}),
        *((*random_model(seed), {"profile": ("portable", "pinned")[seed % 2]}) for seed in range(24)),
    ]
    texts, proved = [PREAMBLE, "From NNBounds Require Family Regions FamilyTactics.\n"], 0
    for model, ranges, options in cases:
        if (certificate := issue(model, ranges, **options)).proofs:
            files = {x.file: x.text for x in nnbounds.obligations(certificate, "coq", model=model)}
            text = "".join(files[f"{name}.v"] for name in ("Weights", "Network", "Region", "Survey"))
            text = re.sub(r"From Certificate .*|From \w+ Require (?=Import)", "", text.replace(PREAMBLE, ""))
            texts.append(f'Module M{proved}.\n{text}\nEnd M{proved}. Goal True. idtac "proved". Abort.\n')
            proved += 1
    assert coq("".join(texts)).count("proved") == proved > 20


@pytest.mark.slow
def test_an_export_builds_and_fails_with_a_changed_weight_or_a_false_range(make, tmp_path, boxed):
    nnbounds.export(boxed, tmp_path / "true", "coq", model=classifier())
    weights = shutil.copytree(tmp_path / "true", tmp_path / "changed") / "Weights.v"
    built = make(tmp_path / "true")
    assert built.returncode == 0, built.stderr

    weights.write_text(weights.read_text().replace("0x1.8p-1", "0x1.8p0"))
    nnbounds.export(narrowed(boxed), tmp_path / "false", "coq", model=classifier())
    for folder in ("changed", "false"):
        built = make(tmp_path / folder)
        assert built.returncode and "This range is false or undecided" in built.stderr
        assert not (tmp_path / folder / "Theorems.vo").exists()


def test_an_export_needs_no_coq_and_states_every_range(monkeypatch, tmp_path, boxed):
    monkeypatch.setenv("PATH", str(tmp_path))
    nnbounds.export(boxed, tmp_path, "coq", model=classifier())
    stated = re.findall(r"Range \d+ \((\S+)\)%float \((\S+)\)%float", (tmp_path / "Region.v").read_text())
    assert [tuple(map(float, ends)) for ends in stated] == [(x.lower, x.upper) for x in boxed.tensors]


def test_a_certificate_without_ranges_is_not_exported(tmp_path):
    heavy = classifier(gain=1e30)
    with pytest.raises(nnbounds.UsageError, match="no range proof"):
        nnbounds.export(issue(heavy), tmp_path, "coq", model=heavy)
