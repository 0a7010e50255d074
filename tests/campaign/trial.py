"""One random program, with the runs and certificates that several checks share."""

from copy import copy
from dataclasses import replace
from fractions import Fraction
from functools import cached_property, lru_cache

import numpy as np
import onnx
import onnxruntime

import nnbounds
from nnbounds.api.model import workspace_of
from nnbounds.proof.smt import solver
from nnbounds.semantics.formats import Arithmetic, is_float
from nnbounds.semantics.profiles import GPU, PORTABLE
from tests.campaign.families import any_program, family_of
from tests.profile_members import ORDERS, Member
from tests.random_programs import VOCABULARY

EFFORT = {"jobs": 1, "max_bits": 384}
PROFILES = (PORTABLE, PORTABLE, GPU, replace(PORTABLE, name="shallow", sum_depth=3, flush=False))
REFUSALS = ("parameter out of computation range", "for blocked quantization")
"""onnxruntime does not run a pool whose scales are far apart, or a tensor that is one block."""
REMEMBERING_Z3 = lru_cache(maxsize=2048)(solver._run)
"""Every check asks for the same lemmas, which take longer than a small program does."""


class Trial:
    def __init__(self, seed, steps):
        drawn, self.family = any_program(seed, steps), family_of(seed)
        self.proto, self.feeds, self.formats = drawn.proto, drawn.feeds, drawn.formats
        self.rng = np.random.default_rng([seed, 0, 2])
        self.profile = PROFILES[self.rng.integers(len(PROFILES))]
        self.reach = self.rng.choice([0, 1e-6, 1e-2, 1])
        self.region_profile = self.profile if self.rng.random() < 0.6 else "pinned"
        self.output = self.proto.graph.output[0].name

    @cached_property
    def model(self):
        return nnbounds.load(self.proto)

    def run(self, feeds, **options):
        return self.model.run(feeds, jobs=1, **self.formats, **options)

    def certify(self, *inputs, **options):
        return nnbounds.certify(self.model, *inputs, **self.formats, **EFFORT, **options)

    def check(self, certificate, checker=None):
        result = nnbounds.check(certificate, checker, model=self.model, jobs=1)
        assert result.status != "refuted", result.reason
        return bool(result)

    def in_formats(self, formats):
        """The same trial in other formats. With none it has those that the model stores, as other runtimes do."""
        other = copy(self)
        other.formats, other.model = formats, self.model
        for name in ("floats", "certificate", "profile_certificate", "profile_bound", "region_certificate"):
            vars(other).pop(name, None)
        return other

    @cached_property
    def onnxruntime(self):
        """With its optimiser off, it runs the graph as written. None if it lacks a kernel."""
        return session_for(self.proto, self.feeds)

    @cached_property
    def optimised(self):
        """A default session. None if its optimiser fails too, as it does on some quantised graphs."""
        return session_for(self.proto, self.feeds, optimised=True)

    @cached_property
    def floats(self):
        return self.run(self.feeds)[self.output]

    @cached_property
    def real(self):
        return self.model.enclose(self.feeds, **EFFORT)[self.output]

    @cached_property
    def rationals(self):
        """The ends of the rational backend's enclosure, or None unless they are finite and close."""
        real = self.model.enclose(self.feeds, backend="rational", **EFFORT)[self.output]
        return real.exact() if real.tight and np.isfinite([real.lower, real.upper]).all() else None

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

    def points(self, count):
        """Of the box: the feeds, corners, and points whose entries are at an end, at the feeds, or nearest to 0."""
        yield self.feeds
        for turn in range(count - 1):
            point = self.corner()
            if turn % 2 and "x" in point:
                choices = [point["x"], self.feeds["x"], np.clip(np.float32(0), *self.box["x"])]
                point["x"] = np.choose(self.rng.integers(3, size=point["x"].shape), choices)
            yield point

    def members(self):
        """The outputs of some hostile runtimes. They compute in float64, so they cannot stand for that format."""
        if self.formats.get("format") == "float64":
            return
        shapes = {name: x.shape for name, x in self.feeds.items()}
        lowered = workspace_of(self.model).prepare(shapes, Arithmetic.named(**self.formats)).program
        for order in self.rng.permutation(list(ORDERS))[:2]:
            push = {var: self.rng.choice([-1, 1], var.sizes) for var in lowered.varying if is_float(var.dtype)}
            yield Member(self.profile, order, push=push).run(lowered, self.feeds)[self.output]


def session_for(proto, feeds, optimised=False):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        session = onnxruntime.InferenceSession(proto.SerializeToString(), options, enable_fallback=False)
        session.run(None, feeds)
    except Exception as error:
        lacks_kernel = onnx.TensorProto.FLOAT4E2M1 in _types_in(proto)
        if optimised or lacks_kernel or any(words in str(error) for words in REFUSALS):
            return None
        raise
    return session


def _types_in(proto):
    yield from (x.data_type for x in proto.graph.initializer)
    yield from (x.i for node in proto.graph.node for x in node.attribute if x.name == "to")


def exactly(floats):
    return np.vectorize(Fraction, otypes=[object])(floats.astype(np.float64))


def least_error(floats, real):
    """A lower bound on |float − real|, which is infinite for a NaN beside a finite real value."""
    with np.errstate(all="ignore"):
        floats = floats.astype(np.float64)
        gap = np.nan_to_num(np.maximum(real.lower - floats, floats - real.upper), nan=0, posinf=np.inf) * (1 - 2.0**-50)
    return np.where(np.isnan(floats) & np.isfinite(real.lower) & np.isfinite(real.upper), np.inf, gap)
