"""Holding the backends, profiles and checkers against each other, and against onnxruntime, on one random program."""

import traceback
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property, lru_cache
from unittest import mock

import numpy as np
import onnx
import onnxruntime

import nnbounds
from nnbounds.api.model import workspace_of
from nnbounds.arith.balls import functions
from nnbounds.arith.native import instruction_sets
from nnbounds.proof.smt import solver
from nnbounds.semantics.formats import Arithmetic, is_float
from nnbounds.semantics.profiles import GPU, PORTABLE
from tests.instruction_sets import instruction_set
from tests.profile_members import ORDERS, Member
from tests.random_programs import MOST_STEPS, VOCABULARY, program

EFFORT = {"jobs": 1, "max_bits": 384}
PROFILES = (PORTABLE, PORTABLE, GPU, replace(PORTABLE, name="shallow", sum_depth=3, flush=False))
REMEMBERING_Z3 = lru_cache(maxsize=2048)(solver._run)
"""Every check asks for the same lemmas, which take longer than a small program does."""


class Trial:
    def __init__(self, seed, steps):
        drawn = program(seed, steps)
        self.proto, self.feeds, self.formats = drawn.proto, drawn.feeds, drawn.formats
        self.rng = np.random.default_rng([seed, 0, 2])
        self.profile = PROFILES[self.rng.integers(len(PROFILES))]
        self.reach = self.rng.choice([0, 1e-6, 1e-2, 1])
        self.region_profile = self.profile if self.rng.random() < 0.6 else "pinned"
        self.model = nnbounds.load(self.proto)
        (self.output,) = self.model.output_names

    def run(self, feeds, **options):
        return self.model.run(feeds, jobs=1, **self.formats, **options)

    def certify(self, *inputs, **options):
        return nnbounds.certify(self.model, *inputs, **self.formats, **EFFORT, **options)

    def check(self, certificate, checker=None):
        result = nnbounds.check(certificate, checker, model=self.model, jobs=1)
        assert result.status != "refuted", result.reason
        return bool(result)

    @cached_property
    def floats(self):
        return self.run(self.feeds)[self.output]

    @cached_property
    def real(self):
        return self.model.enclose(self.feeds, **EFFORT)[self.output]

    @cached_property
    def certificate(self):
        return self.certify([self.feeds])

    @cached_property
    def profile_certificate(self):
        return self.certify([self.feeds], profile=self.profile)

    @cached_property
    def profile_bound(self):
        return self.model.roundoff(self.feeds, profile=self.profile, **self.formats, **EFFORT)[self.output]

    @cached_property
    def box(self):
        reach, ranges = self.reach, {"tokens": (0, VOCABULARY - 1), "kept": (0, 1)}
        if "x" in self.feeds:
            x, largest = self.feeds["x"].astype(np.float64), np.finfo(np.float32).max
            ranges["x"] = tuple(np.clip(x + s * reach * abs(x), -largest, largest).astype(np.float32) for s in (-1, 1))
        return {name: ranges[name] for name in self.feeds}

    @cached_property
    def region_certificate(self):
        return self.certify(ranges=self.box, profile=self.region_profile, budget=0)

    def corner(self):
        return {name: np.where(self.rng.random(x.shape) < 0.5, *self.box[name]) for name, x in self.feeds.items()}

    def members(self):
        """The outputs of some hostile runtimes. They compute in float64, so they cannot stand for that format."""
        if self.formats["format"] == "float64":
            return
        shapes = {name: x.shape for name, x in self.feeds.items()}
        lowered = workspace_of(self.model).prepare(shapes, Arithmetic.named(**self.formats)).program
        for order in self.rng.permutation(list(ORDERS))[:2]:
            push = {var: self.rng.choice([-1, 1], var.sizes) for var in lowered.varying if is_float(var.dtype)}
            yield Member(self.profile, order, push=push).run(lowered, self.feeds)[self.output]


def least_error(floats, real):
    """A lower bound on |float − real|, which is infinite for a NaN beside a finite real value."""
    with np.errstate(all="ignore"):
        floats = floats.astype(np.float64)
        gap = np.nan_to_num(np.maximum(real.lower - floats, floats - real.upper), nan=0, posinf=np.inf) * (1 - 2.0**-50)
    return np.where(np.isnan(floats) & np.isfinite(real.lower) & np.isfinite(real.upper), np.inf, gap)


# Each of these fails an assertion on a contradiction, and says whether it had a claim to test.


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


def onnxruntime_member(trial):
    """With its optimiser off, it runs the graph as written. That is a cast to float16 too, which `format` drops."""
    casts = [node.attribute[0].i for node in trial.proto.graph.node if node.op_type == "Cast"]
    if trial.formats["format"] != "float32" or onnx.TensorProto.FLOAT16 in casts:
        return False
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    (floats,) = onnxruntime.InferenceSession(trial.proto.SerializeToString(), options).run(None, trial.feeds)
    bound = trial.model.roundoff(trial.feeds, profile="portable", **EFFORT)[trial.output]
    assert (least_error(floats, trial.real) <= bound).all()
    return bool(np.isfinite(bound).any())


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


def region_points(trial):
    region = trial.region_certificate
    if region.status == "refuted":
        assert trial.certify([region.witness.feeds]).status == "refuted"
    if region.status != "proved" or trial.profile.sum_depth:
        return region.status == "refuted"
    points = [trial.feeds, trial.corner(), trial.corner()]
    assert trial.certify(points).status == "proved"
    computed = [x for x in region.tensors if x.name not in trial.feeds]  # an input's range is before its rounding
    for point in points if computed else ():
        found = trial.run(point, tensors=[x.name for x in computed])
        for claimed in computed:
            x = found[claimed.name].astype(np.float64)
            x = x[np.isfinite(x)] if claimed.masked else x
            assert ((claimed.lower <= x) & (x <= claimed.upper)).all(), claimed.name
    if region.max_error is not None:
        real = trial.model.enclose(points[1], **EFFORT)[trial.output]
        assert least_error(trial.run(points[1])[trial.output], real).max() <= region.max_error
    return True


def range_checker(trial):
    return trial.check(trial.region_certificate)


def z3_checker(trial):
    return trial.check(trial.certificate, "z3")


def coq_checker(trial):
    return trial.check(trial.certificate, "coq")


SHARES = {
    pinned_bits: 1,
    arb_checker: 1,
    rational_enclosure: 0.15,
    profile_members: 0.15,
    onnxruntime_member: 0.4,
    region_points: 0.05,
    compare_members: 0.01,
    profile_checker: 0.03,
    range_checker: 0.01,
    z3_checker: 0.015,
    coq_checker: 0.0005,
}
"""Of the programs that each check is tried on. The slower it is, the fewer."""


def checks_for(seed):
    draws = np.random.default_rng([seed, 0, 1]).random(len(SHARES))
    return [check for (check, share), draw in zip(SHARES.items(), draws, strict=True) if draw < share]


def outcomes(seed, checks, steps=range(MOST_STEPS)):
    """For each check, whether it tested a claim, or else the traceback of its failure."""
    sets, found = instruction_sets(), {}
    # Real models take exp and erf from tables, which tensors as small as these would not reach.
    tables = mock.patch.object(functions, "MIN_TABLE_SIZE", 0) if seed % 5 else nullcontext()
    with instruction_set(sets[seed % len(sets)]), tables, mock.patch.object(solver, "_run", REMEMBERING_Z3):
        trial = Trial(seed, steps)
        for check in checks:
            trial.rng = np.random.default_rng([seed, 0, 3])  # so that a check repeats itself when it runs alone
            try:
                found[check] = check(trial)
            except Exception:
                found[check] = traceback.format_exc(-2)
    return found


def shrunk(seed, check):
    """The fewest steps, found one removal at a time, with which the check still fails."""
    steps = list(range(MOST_STEPS))
    for step in reversed(range(MOST_STEPS)):
        fewer = [other for other in steps if other != step]
        if isinstance(outcomes(seed, [check], fewer)[check], str):
            steps = fewer
    return steps
