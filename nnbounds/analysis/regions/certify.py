"""Certifying a region: by ranges, by enumeration if it is small, and by a witness if the claim is false."""

import time
from dataclasses import replace
from typing import Any

import numpy as np

from nnbounds.analysis.certify import certify
from nnbounds.analysis.regions import proof, witness
from nnbounds.analysis.regions.box_errors import BoxErrors, NoBound
from nnbounds.analysis.regions.enumeration import MOST_WORK, affordable_points, work
from nnbounds.analysis.regions.subdivide import BoxBound, bound_over
from nnbounds.analysis.subjects import model_subject
from nnbounds.arith.directed import rounded_up
from nnbounds.arith.native import computing
from nnbounds.certificate.claims import InputResult
from nnbounds.certificate.diagnosis import Diagnosis, OutputSize
from nnbounds.certificate.document import Certificate
from nnbounds.certificate.region import RegionCertificate, Witness
from nnbounds.certificate.status import gate_answers, outcome
from nnbounds.combinations import LARGE_REGION, flags, require_combinable
from nnbounds.engine.gates import require_judgeable
from nnbounds.engine.options import Effort
from nnbounds.engine.prepared import Prepared, Workspace
from nnbounds.engine.profiles.membership import nodes_outside
from nnbounds.engine.roundoff import largest_bound
from nnbounds.engine.task import Progress, RegionTask, Task, real_model
from nnbounds.environment import untold
from nnbounds.errors import ModelError
from nnbounds.inputs.input_set import InputSet, Stacked
from nnbounds.inputs.regions import Sizes
from nnbounds.semantics.kernels import PINNED

_MOST_SAMPLES = 256


def certify_region(
    workspace: Workspace, task: RegionTask, effort: Effort, progress: Progress = untold
) -> RegionCertificate:
    with computing(effort.jobs):
        return _Certifier(workspace, task, effort, progress).certificate()


class _Certifier:
    def __init__(self, workspace: Workspace, task: RegionTask, effort: Effort, progress: Progress) -> None:
        self.workspace, self.task, self.effort, self.progress = workspace, task, effort, progress
        self.region, self.claims = task.region, task.claims
        self.greatest = next(self.region.sizes())
        self.random = np.random.default_rng(0)

    def certificate(self) -> RegionCertificate:
        points = self._points()
        if self.claims.kernels != PINNED:
            assert points
            return self._enumerated(self._by_ranges(proof.Attempt(reason="the inputs were not all proved")), points)
        attempt = proof.prove(self.workspace, self.region, self.claims, self.progress)
        result = self._by_ranges(attempt)
        if self.claims.faults_only and not attempt.reason:
            return result
        if points:
            result = self._enumerated(result, points)
        elif not attempt.reason:
            result = self._bounded(result)
        if result.status != "unknown":
            return result
        found = self._fault(attempt) if attempt.reason else None
        return self._refuted(result, [found] if found else self._samples_for_tolerance())

    def _points(self) -> InputSet | None:
        """Every input, if they are few enough. What cannot be judged of this region is refused here."""
        program, reference = self._prepared(self.greatest).program, self.task.reference
        points = affordable_points(self.region, program)
        if points is None:
            require_combinable(LARGE_REGION, *self.claims.asked(), *flags(reference=reference))
        require_judgeable(self.claims, program)
        theirs = real_model(self.workspace, reference).feeding(self.region.ends).inputs
        for name, (lower, _) in self.region.ends.items():
            if theirs[name].dtype != lower.dtype:
                types = f"{lower.dtype} in the model, but {theirs[name].dtype} in its reference"
                raise ModelError(f"input {name!r} is {types}: a region needs one type, so give inputs")
        return points

    def _prepared(self, sizes: Sizes) -> Prepared:
        """The model's own program, on the pinned kernels."""
        return self.workspace.prepare(self.region.shapes(sizes), self.claims.arithmetic)

    def _by_ranges(self, attempt: proof.Attempt) -> RegionCertificate:
        graph, claims = self.workspace.graph, self.claims
        runs = [] if attempt.reason else [run for _, _, run in attempt.runs]
        return RegionCertificate(
            status="unknown" if attempt.reason or claims.is_gated else "proved",
            reason=attempt.reason or ("the limits are not proved" if claims.is_gated else None),
            max_error=None,
            output_errors=dict.fromkeys(graph.outputs),
            enumerated=None,
            tolerance=claims.tolerance,
            family=claims.profile,
            arithmetic=claims.arithmetic,
            structure=tuple(attempt.structure),
            warnings=(*self.region.notes, *attempt.warnings),
            model=model_subject(graph),
            ranges=self.region.ends,
            dims=self.region.dims,
            tensors=tuple(proof.tensor_ranges(runs)),
            proofs=tuple(proof.evidence(attempt)) if runs else (),
            diagnosis=Diagnosis(headroom=tuple(proof.headroom(runs))),
            kernels=claims.kernels,
            reference=model_subject(self.task.reference.graph) if self.task.reference else None,
            faults_only=claims.faults_only,
            top_k=claims.top_k,
            require=claims.require,
            min_cosine=claims.min_cosine,
        )

    def _enumerated(self, result: RegionCertificate, points: InputSet) -> RegionCertificate:
        task = Task(points, self.claims, reference=self.task.reference)
        each = certify(self.workspace, task, self.effort, self.progress, fail_fast=self.task.fail_fast)
        if self.task.reference or self.claims.kernels != PINNED:  # the ranges did not look at that program
            result = replace(result, warnings=tuple(dict.fromkeys([*result.warnings, *each.warnings])))
        if each.status == "refuted":
            return self._refuted(result, [_first_refuting(points, each)[1]])
        if each.status == "unknown":
            return _undecided(result, each)
        errors = {name: largest_bound(x.output_errors[name] for x in each.inputs) for name in result.output_errors}
        result = replace(result, max_error=each.max_error, output_errors=errors, enumerated=len(points))
        result = replace(result, diagnosis=replace(result.diagnosis, sizes=_wrong_sizes(each)))
        return _with_top_k(replace(result, status="proved", reason=None, structure=each.structure), each)

    def _bounded(self, result: RegionCertificate) -> RegionCertificate:
        try:
            bounds = self._bounds()
        except NoBound as error:
            return _unbounded(result, str(error))
        errors = {name: rounded_up(max(bound.errors[name] for bound in bounds)) for name in result.output_errors}
        result = replace(result, output_errors=errors, max_error=largest_bound(errors.values()))
        if any(error is not None for error in errors.values()):
            result = replace(result, subdivisions=tuple(bound.tree for bound in bounds))
        if result.max_error is None:
            return _unbounded(result, "a slope is unbounded, or a rounding may change a decision")
        if all(bound.within for bound in bounds):
            return replace(result, status="proved", reason=None)
        return replace(result, reason=f"the bound found, {result.max_error!r}, does not prove the tolerance")

    def _bounds(self) -> list[BoxBound]:
        """Each choice of sizes gets an equal share of the time that is left."""
        choices, bounds = list(self.region.sizes()), []
        deadline = time.monotonic() + self.task.budget
        for done, sizes in enumerate(choices):
            if done and time.monotonic() > deadline + self.task.budget:
                raise NoBound("there are too many sizes for the time budget")
            errors = BoxErrors(self._prepared(sizes).program, self.claims.family)
            share = time.monotonic() + (deadline - time.monotonic()) / (len(choices) - done)
            bounds.append(bound_over(errors, self.region.box(sizes), self.claims.tolerance, share))
        return bounds

    def _samples(self, sizes: Sizes, least: int) -> list[witness.Point]:
        count = min(max(MOST_WORK // work(self._prepared(sizes).program), least), _MOST_SAMPLES)
        return list(witness.samples(self.region.box(sizes), count, self.random))

    def _fault(self, attempt: proof.Attempt) -> witness.Point | None:
        """Short inputs are tried first, since they are quick to run and to read."""
        failed, _, run = attempt.runs[-1]
        short = self.region.short_sizes()
        for sizes in [failed] if short == failed else [short, failed]:
            prepared = self._prepared(sizes)
            points = self._samples(sizes, 12)
            if found := witness.first_faulty(prepared, points, self.effort):
                return found
        if not run.possible_fault:
            return None
        climb = witness.Climb(run.program, run.possible_fault.binding, self.region.box(failed), self.effort)
        best = climb.best(points, self.random, time.monotonic() + self.task.budget)
        return witness.first_faulty(prepared, [best], self.effort)

    def _samples_for_tolerance(self) -> list[witness.Point]:
        return self._samples(self.greatest, 4) if self.claims.tolerance else []

    def _refuted(self, result: RegionCertificate, points: list[witness.Point]) -> RegionCertificate:
        """The points are replayed as an ordinary input set, by the kernels. That counts if their run is a member."""
        if not points:
            return result
        inputs = InputSet((Stacked.of(points),))
        replay = Task(inputs, replace(self.claims, float_side=self.claims.kernels), reference=self.task.reference)
        profile = self.claims.profile
        if profile and nodes_outside(replay.prepare(self.workspace, inputs.runs[0].shapes).program, profile):
            return result
        each = certify(self.workspace, replay, self.effort, self.progress)
        return _with_witness(result, inputs, each) if each.status == "refuted" else result


def _unbounded(result: RegionCertificate, why: str) -> RegionCertificate:
    note = f"no round-off bound: {why}"
    return replace(result, reason=result.reason and note, warnings=(*result.warnings, note))


def _undecided(result: RegionCertificate, each: Certificate) -> RegionCertificate:
    """Ranges may have proved all that the status needs, or have said where they stop. Else the inputs say why not."""
    why = next(outcome(each.claims, x)[1] for x in each.inputs if outcome(each.claims, x)[0] == "unknown")
    if result.status == "proved":
        return _unbounded(result, str(why))
    return replace(result, reason=why) if result.proofs or result.kernels != PINNED else result


def _wrong_sizes(each: Certificate) -> tuple[OutputSize, ...] | None:
    return tuple(size for size in each.diagnosis.sizes or () if size.wrong) or None


def _with_top_k(result: RegionCertificate, each: Certificate) -> RegionCertificate:
    answers = [x.top_k_stable for x in each.inputs]
    if not result.top_k or all(answers):
        return replace(result, top_k_stable=bool(result.top_k) or None)
    counts = f"differs from the real one for {answers.count(False):,} and is undecided for {answers.count(None):,}"
    note = f"of {len(answers):,} inputs, the top {result.top_k} {counts}: --require top-k makes that the status"
    return replace(result, warnings=(note, *result.warnings))


def _first_refuting(inputs: InputSet, each: Certificate) -> tuple[InputResult, witness.Point]:
    faulty = [x for x in each.inputs if x.verdict in ("overflow", "nan")]
    first = (faulty or [x for x in each.inputs if outcome(each.claims, x)[0] == "refuted"])[0]
    return first, next(feeds for index, feeds in enumerate(inputs) if index == first.index)


def _with_witness(result: RegionCertificate, inputs: InputSet, each: Certificate) -> RegionCertificate:
    """`each` is for the run of the kernels."""
    first, feeds = _first_refuting(inputs, each)
    reports = tuple(replace(fault, input=0) for fault in each.diagnosis.faults[:1])
    unmet = [] if first.first_fault else [key for key, met in gate_answers(each.claims, first) if met is False]
    missed: Any = unmet[0] if unmet and unmet[0] != "tolerance" else None
    flips = tuple(flip for flip in each.diagnosis.flips or () if missed == "argmax")
    return replace(
        result,
        status="refuted",
        reason=outcome(each.claims, first)[1],
        witness=Witness(feeds, first.verdict, first.first_fault, first.outputs_finite, missed),
        diagnosis=replace(result.diagnosis, faults=reports, flips=flips or None),
    )
