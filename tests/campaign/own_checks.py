"""Holding the backends, profiles and checkers against each other, and against exact rationals.

Each check fails an assertion on a contradiction, and says whether it had a claim to test.
"""

import re
from contextlib import contextmanager
from fractions import Fraction
from unittest import mock

import numpy as np
import onnx
from onnx import numpy_helper

import nnbounds
from nnbounds.arith.fixed.tensor import Fixed
from nnbounds.backends import fixed_point as in_fixed_point
from nnbounds.engine import prepared, refine
from nnbounds.semantics.tensor_cores import GPUS
from tests.campaign.families import Large
from tests.campaign.trial import EFFORT, exactly, least_error


def pinned_bits(trial):
    assert trial.floats.tobytes() == trial.run(trial.feeds, backend="rational")[trial.output].tobytes()
    return True


def arb_checker(trial):
    return trial.check(trial.certificate, "arb")


def rational_enclosure(trial):
    native, rational = trial.real, trial.model.enclose(trial.feeds, backend="rational", **EFFORT)[trial.output]
    assert not (np.maximum(native.lower, rational.lower) > np.minimum(native.upper, rational.upper)).any()
    if not (native.tight and rational.tight and np.isfinite([native.lower, native.upper, rational.lower]).all()):
        return False
    (lower, upper), (other_lower, other_upper) = native.exact(), rational.exact()
    assert (lower <= other_upper).all() and (other_lower <= upper).all()
    return True


def profile_members(trial):
    bound = trial.profile_bound
    if not np.isfinite(bound).any():
        return False
    for floats in [*trial.members(), *([trial.floats] if trial.profile.sum_depth is None else [])]:
        assert (least_error(floats, trial.real) <= bound).all()
    return True


def profile_checker(trial):
    return trial.check(trial.profile_certificate)


def compare_members(trial):
    findings = [
        nnbounds.compare(
            trial.model, [trial.feeds], [{trial.output: floats}], profile=trial.profile, **trial.formats, **EFFORT
        ).finding
        for floats in trial.members()
    ]
    assert "not-round-off" not in findings
    return "round-off" in findings


def z3_checker(trial):
    return trial.check(trial.certificate, "z3")


def coq_checker(trial):
    return trial.check(trial.certificate, "coq")


@contextmanager
def _watching_the_real_runs():
    """Gives a list with an entry for each real run: how many of its steps were in fixed point."""
    counts, evaluate = [], refine.evaluate

    def counting(program, rules, feeds, observe, *others):
        def watch(binding, operands, result):
            counts[-1] += isinstance(result, Fixed)
            observe(binding, operands, result)

        counts.append(0)
        return evaluate(program, rules, feeds, watch, *others)

    with mock.patch.object(refine, "evaluate", counting):
        yield counts


def fixed_point(trial):
    """With every size taken to be large. It is decisive only if the answer really came from fixed point."""
    with (
        mock.patch.object(in_fixed_point, "LEAST_ELEMENTS", trial.rng.choice([1, 1, 4])),
        mock.patch.object(prepared, "_FIXED_POINT_WORK", 0),
        _watching_the_real_runs() as counts,
    ):
        real = nnbounds.load(trial.proto).enclose(trial.feeds, **EFFORT)[trial.output]
    if not (counts and counts[-1]) or trial.rationals is None:
        return False
    (lower, upper), (other_lower, other_upper) = real.exact(), trial.rationals
    assert (lower <= other_upper).all() and (other_lower <= upper).all()
    return True


def large_products(trial):
    """Fixed point with its own thresholds, on programs that pass them, against balls with more bits."""
    assert trial.family is Large
    with _watching_the_real_runs() as counts:
        lower, upper = trial.real.exact()
    assert counts[0], "fixed point was not tried"
    with mock.patch.object(prepared, "_FIXED_POINT_WORK", 2**60):
        balls = nnbounds.load(trial.proto).enclose(trial.feeds, width=2.0**-200, **EFFORT)[trial.output]
    other_lower, other_upper = balls.exact()
    assert not ((lower > other_upper) | (other_lower > upper)).any()
    return bool(counts[-1])


def tensor_cores(trial):
    """The kernel has the rational twin's bits, Arb confirms its certificate, and the `gpu` profile holds its run."""
    has_products = any(re.search("MatMul|Gemm|Conv|Attention", node.op_type) for node in trial.proto.graph.node)
    if not has_products or trial.formats["format"] == "float64":
        return False
    trial = trial.in_formats(trial.formats | {"accumulate": None})
    gpu = trial.rng.choice(list(GPUS))
    floats = trial.run(trial.feeds, kernels=gpu)[trial.output]
    assert floats.tobytes() == trial.run(trial.feeds, kernels=gpu, backend="rational")[trial.output].tobytes()
    bound = trial.model.roundoff(trial.feeds, profile="gpu", **trial.formats, **EFFORT)[trial.output]
    assert (least_error(floats, trial.real) <= bound).all()
    return trial.check(trial.certify([trial.feeds], kernels=gpu), "arb")


def faults_only(trial):
    certificate = trial.certify([trial.feeds], faults_only=True)
    (quick,), (full,) = certificate.inputs, trial.certificate.inputs
    assert (quick.verdict, quick.first_fault) == (full.verdict, full.first_fault)
    assert quick.outputs_finite == np.isfinite(trial.floats.astype(np.float64)).all()
    assert certificate.status != "proved" or quick.outputs_finite
    return trial.check(certificate, "arb")


def reference_model(trial):
    """The reference has other weights under the same names."""
    other = onnx.ModelProto.FromString(trial.proto.SerializeToString())
    for weight in other.graph.initializer:
        if weight.data_type == onnx.TensorProto.FLOAT and weight.dims and trial.rng.random() < 0.6:
            weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight) * np.float32(0.99), weight.name))
    reference = nnbounds.load(other)
    certificate = trial.certify([trial.feeds], reference=reference)
    result = nnbounds.check(certificate, "arb", model=trial.model, reference=reference, jobs=1)
    assert result.status != "refuted", result.reason
    if certificate.max_error is None:
        return False
    real = reference.enclose(trial.feeds, backend="rational", **EFFORT)[trial.output]
    assert least_error(trial.floats, real).max() <= certificate.max_error
    return other != trial.proto


def _top(rows, k):
    """Which entries of each row are its k largest. A tie goes to the first."""
    return [frozenset(sorted(range(len(row)), key=lambda at: -row[at])[:k]) for row in rows]


def gates(trial):
    """Each answer is the one that rationals give, at a corner of their enclosure or at its middle."""
    if trial.floats.shape[-1] == 1:
        return False
    k, least = int(trial.rng.integers(1, trial.floats.shape[-1])), 1 - 10.0 ** -trial.rng.integers(1, 15)
    asked = {"top_k": k, "require": ["argmax", "top-k"], "min_cosine": least}
    of_members = trial.rng.random() < 0.3
    certificate = trial.certify([trial.feeds], **asked, **({"profile": trial.profile} if of_members else {}))
    (result,) = certificate.inputs
    answers = result.argmax_stable, result.top_k_stable, result.cosine_met
    assert certificate.status != "proved" or all(answers)
    if not of_members:
        trial.check(certificate, "arb")
    if trial.rationals is None or _has_near_ties(*trial.rationals):
        return False
    real = (trial.rationals[0][0] + trial.rationals[1][0]) / 2
    for floats in trial.members() if of_members else [trial.floats]:
        if not np.isfinite(floats.astype(np.float64)).all():
            assert not (of_members and certificate.status == "proved")
            return False
        rows = exactly(floats[0])
        truths = _top(rows, 1) == _top(real, 1), _top(rows, k) == _top(real, k), _cosines_reach(rows, real, least)
        for answer, truth in zip(answers, truths, strict=True):
            assert truth if answer else answer is None or of_members or not truth, (answers, truths)
    return any(answer is not None for answer in answers)


def _has_near_ties(lower, upper):
    """Whether the enclosures are not exact, and those of two entries of a row meet, or all of a row's hold 0."""
    if (lower == upper).all():
        return False
    meeting = (lower[..., :, None] <= upper[..., None, :]) & (lower[..., None, :] <= upper[..., :, None])
    return meeting.sum() > lower.size or ((lower <= 0) & (upper >= 0)).all(-1).any()


def _cosines_reach(rows, others, least):
    def reaches(a, b):
        if not (a.any() and b.any()):
            return not (a.any() or b.any())
        return a.dot(b) > 0 and a.dot(b) ** 2 >= Fraction(least) ** 2 * a.dot(a) * b.dot(b)

    return all(map(reaches, rows, others))


def absorbed_faults(trial):
    if trial.certificate.inputs[0].verdict == "finite":
        return False
    certificate = trial.certify([trial.feeds], allow_absorbed=True)
    if certificate.status == "proved":
        assert np.isfinite(trial.floats.astype(np.float64)).all()
        largest = np.maximum(np.abs(trial.real.lower), np.abs(trial.real.upper)).max(-1, keepdims=True)
        assert (least_error(trial.floats, trial.real) <= largest / 32).all()
    return trial.check(certificate, "arb")
