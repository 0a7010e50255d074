"""Trying some inputs of a region against claims that no checker could confirm. That can reject, and never accept."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from nnbounds.certificate.claims import InputResult
from nnbounds.certificate.region import least_bounds
from nnbounds.inputs.regions import Sizes
from nnbounds.ir.covering import reported_tensors
from nnbounds.ir.evaluate import BadOperand
from nnbounds.ir.program import Program, ProgramPair
from nnbounds.proof.arb.claims import OutputJudge
from nnbounds.proof.arb.tensors import real_outputs
from nnbounds.proof.common.deadline import Deadline
from nnbounds.proof.common.faults import judged_run
from nnbounds.proof.common.findings import Finding
from nnbounds.proof.common.functions import working_precision
from nnbounds.proof.common.membership import outside
from nnbounds.proof.common.replay import replay
from nnbounds.proof.common.subject import Case, RegionSubject
from nnbounds.semantics.formats import is_float

_WORK = 1 << 21
"""For each choice of sizes that is tried, in elements and multiply-adds. A step counts as 1,000 more."""
_MOST_POINTS = 256
_BITS = 384

Point = Mapping[str, np.ndarray]


def against_ranges(subject: RegionSubject, deadline: Deadline) -> Iterator[Finding]:
    listed = {tensor.name: tensor for tensor in subject.certificate.tensors}
    for program, point in _trials(subject, deadline):
        try:
            run = judged_run(program, point)
        except BadOperand as error:
            yield _rejected("status", f"the run has no meaning: {error}")
            return
        if run.verdict != "finite":
            yield _rejected("status", f"there is {run.verdict} at {run.first_fault!r}")
        reported = {name: var for name, var in reported_tensors(program).items() if name in listed}
        for name, values in replay(program.returning(reported), point).items():
            tensor, finite = listed[name], np.isfinite(values)
            beyond = np.where(finite, (values < tensor.lower) | (values > tensor.upper), not tensor.masked)
            if beyond.any():
                yield _rejected("tensors", f"{name!r} holds {float(values[beyond][0])!r}, outside the range listed")


def against_bounds(subject: RegionSubject, deadline: Deadline) -> Iterator[Finding]:
    certificate, claims = subject.certificate, subject.certificate.claims
    within = True if claims.tolerance and certificate.status == "proved" else None
    result = InputResult(0, "finite", None, False, None, least_bounds(certificate), False, None, within, None)
    for program, point in _trials(subject, deadline):
        case = Case(0, ProgramPair.of(program), point, point, None, claims, result)
        try:
            with working_precision(_BITS):
                decisions = list(OutputJudge(case, replay(program, point), real_outputs(case, deadline)).decisions())
        except BadOperand:
            continue
        for decision in decisions:
            if decision.holds is False:
                yield _rejected(decision.claim, f"it is false that {decision.statement}")


def _rejected(claim: str, fact: str) -> Finding:
    return Finding(None, "rejected", claim, f"for an input of the region, {fact}")


def _trials(subject: RegionSubject, deadline: Deadline) -> Iterator[tuple[Program, Point]]:
    """At the least sizes and the greatest, as far as the pinned run is a member and is quick to replay."""
    least, most = ({name: ends[end] for name, ends in subject.region.dims.items()} for end in (0, 1))
    for sizes in [least] if least == most else [least, most]:
        program = subject.program(sizes)[0]
        if outside(program, subject.profile):
            continue
        work = sum(1000 + math.prod(b.var.sizes) * (1 + b.multiply_adds) for b in program.bindings)
        for point in _points(subject, sizes, min(_WORK // work, _MOST_POINTS)):
            deadline.require_time()
            yield program, point


def _points(subject: RegionSubject, sizes: Sizes, count: int) -> Iterator[Point]:
    """The greatest corner and the least, and then random points, every fourth of them a corner."""
    box, random = subject.region.box(sizes), np.random.default_rng(0)
    for at in range(count):
        point = {}
        for name, (lower, upper) in box.items():
            share = np.full(lower.shape, 1.0 - at) if at < 2 else random.random(lower.shape)
            point[name] = _between(lower, upper, share if at % 4 else np.rint(share))
        yield point


def _between(lower: np.ndarray, upper: np.ndarray, share: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        value = lower.astype(np.float64) * (1 - share) + upper.astype(np.float64) * share
        inner = np.asarray(value if is_float(lower.dtype) else np.rint(value)).astype(lower.dtype)
    return np.where((lower <= inner) & (inner <= upper), inner, upper)
