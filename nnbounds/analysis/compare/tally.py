"""What is found about one runtime, shard by shard."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from nnbounds.analysis.compare.distance import Distance, Measured, measure
from nnbounds.analysis.compare.judge import Judge, Judgement
from nnbounds.analysis.compare.observed import Runtime
from nnbounds.analysis.compare.results import FINDINGS, ComparedInput, ComparedRuntime, SpanReport, worst
from nnbounds.analysis.compare.structure import Structures
from nnbounds.analysis.compare.walk import walk
from nnbounds.arith.directed import rounded_up
from nnbounds.certificate.diagnosis import ArgmaxFlip, OutputSize
from nnbounds.engine.output_sizes import notable
from nnbounds.engine.prepared import Prepared
from nnbounds.engine.roundoff import largest_bound
from nnbounds.inputs.input_set import Stacked
from nnbounds.proof.common.deadline import OutOfTime
from nnbounds.semantics.float_side import RecordedOutputs
from nnbounds.semantics.formats import FORMATS

_MOST_REPORTS = 20
_FUSION_ALLOWANCE = 4
"""The spans of a collecting run vouch for the ordinary outputs only if no element is over so many times worse."""
_OUTLYING = 16
"""An error of more than so many median errors excuses none but its own element's."""


class Tally:
    def __init__(self, runtime: Runtime, keeping: bool = False) -> None:
        self.runtime = runtime
        self.notes: list[str] = []
        self.distances: list[Distance] = []
        self.kept: list[Stacked] | None = [] if keeping else None
        """All the outputs, for a certificate."""
        self.relative_error = -1.0
        """About the largest error of an element, in units of its scale."""
        self.furthest: tuple[Measured, RecordedOutputs] | None = None
        """The shard that has that error, and its outputs."""
        self.refuted: tuple[Judge, Judgement] | None = None
        """The first span that round-off does not explain."""
        self.end_to_end = 0.0
        """The profile's largest bound from the inputs to the outputs, or inf if one was not found."""
        self._inputs: list[ComparedInput] = []
        self._reports: dict[tuple[str, str], SpanReport] = {}
        self._spans = 0
        self._changed: bool | None = None
        self._missing: tuple[str, ...] = ()

    @property
    def max_error(self) -> float | None:
        return largest_bound(distance.result.max_error for distance in self.distances)

    @property
    def sizes(self) -> tuple[OutputSize, ...]:
        return notable((one.size for one in self.distances), [one.result for one in self.distances])

    @property
    def flips(self) -> tuple[ArgmaxFlip, ...]:
        return tuple(distance.flip for distance in self.distances if distance.flip)

    def add_distances(self, measured: Measured, outputs: RecordedOutputs, distances: Sequence[Distance]) -> None:
        self.distances += distances
        self._missing = tuple(name for name in measured.prepared.program.outputs if name not in outputs.tensors)
        self._inputs += (_unjudged(distance) for distance in distances)
        if self.kept is not None:
            self.kept.append(Stacked(len(distances), outputs.tensors))
        error = max(measured.relative_errors(name, x).max(initial=0) for name, x in outputs.tensors.items())
        if error > self.relative_error:
            self.relative_error, self.furthest = float(error), (measured, outputs)

    def add_spans(self, prepared: Prepared, judge: Judge, structures: Structures, outputs: RecordedOutputs) -> None:
        """The judge has the tensors that were collected, and `outputs` are those that users get."""
        judgements = walk(judge, structures, self.notes)
        collected = {name: judge.recorded.tensors[name] for name in outputs.tensors}
        changed = not all(np.array_equal(x, collected[name], True) for name, x in outputs.tensors.items())
        if self.runtime.collects and judge.recorded is not outputs:
            self._changed = self._changed or changed
        if changed and not judgements[-1].out_of_time and not _vouched_for(prepared, judge, outputs.tensors, collected):
            judgements += walk(replace(judge, recorded=outputs), structures, self.notes)
            self.notes.append(
                f"{self.runtime.name} may be less exact when it fuses nodes, so its outputs were judged alone too"
            )
        self._spans = max(self._spans, sum(not judgement.out_of_time for judgement in judgements))
        for judgement in judgements:
            for report in judgement.reports.values():
                self._reports.setdefault((report.finding, report.tensor), report)
                if report.finding == "not-round-off" and self.refuted is None:
                    self.refuted = judge, judgement
            if judgement.span.tensor in outputs.tensors or judgement.out_of_time:
                whole = judgement.span.program.inputs.keys() <= judge.model.inputs.keys()
                self.end_to_end = max(self.end_to_end, judgement.bounds.max() if whole else math.inf)
        own = slice(judge.shard.first, judge.shard.first + judge.shard.inputs.count)
        self._inputs[own] = _judged(self._inputs[own], judgements)

    def result(self) -> ComparedRuntime:
        results = [distance.result for distance in self.distances]
        errors = {name: largest_bound(one.output_errors[name] for one in results) for name in results[0].output_errors}
        least = max(distance.least for distance in self.distances)
        reports = sorted(self._reports.values(), key=lambda report: -FINDINGS.index(report.finding))
        short = [distance for distance in self.distances if distance.shortfall]
        first = min(short, key=lambda distance: distance.result.within_tolerance is None, default=None)
        return ComparedRuntime(
            name=self.runtime.name,
            finding=worst(one.finding for one in self._inputs),
            max_error=self.max_error,
            least_max_error=None if rounded_up(least) is None else least,
            output_errors=errors,
            spans=self._spans,
            problems=tuple(reports[:_MOST_REPORTS]),
            collecting_changed_outputs=self._changed,
            inputs=tuple(self._inputs),
            sizes=self.sizes,
            shortfall=f"input {first.result.index}: {first.shortfall}" if first else None,
            flips=self.flips,
            missing_outputs=self._missing,
        )


def _vouched_for(
    prepared: Prepared, judge: Judge, ordinary: Mapping[str, np.ndarray], collected: Mapping[str, np.ndarray]
) -> bool:
    """Whether each element of the ordinary outputs is about as near the real value as the collecting run came."""
    try:
        measured = measure(prepared, judge.shard, [RecordedOutputs("", collected)], judge.effort)
        errors = {
            name: (measured.relative_errors(name, x), measured.relative_errors(name, collected[name]))
            for name, x in ordinary.items()
        }
    except OutOfTime:
        return False
    for name, (own, others) in errors.items():
        format = FORMATS.get(prepared.program.outputs[name].dtype)
        for found, allowed in zip(own, others, strict=True):
            level = min(allowed.max(), _OUTLYING * np.median(allowed[allowed > 0])) if allowed.any() else 0
            if (
                found > _FUSION_ALLOWANCE * (allowed + level + format.unit_roundoff) if format else found > allowed
            ).any():
                return False
    return True


def _unjudged(distance: Distance) -> ComparedInput:
    result = distance.result
    return ComparedInput(
        index=result.index,
        finding=None,
        verdict="unknown",
        first_fault=None,
        outputs_finite=result.outputs_finite,
        max_error=result.max_error,
        argmax_stable=result.argmax_stable,
        within_tolerance=result.within_tolerance,
        top_k_stable=result.top_k_stable,
        cosine_met=result.cosine_met,
        cosine=result.cosine,
    )


def _judged(inputs: Sequence[ComparedInput], judgements: Sequence[Judgement]) -> list[ComparedInput]:
    findings = np.max([judgement.findings for judgement in judgements], axis=0)
    safe = np.all([judgement.safe for judgement in judgements], axis=0)
    faulty = [judgement for judgement in judgements if (judgement.faults != "").any()]
    results = []
    for at, one in enumerate(inputs):
        fault = next((judgement for judgement in faulty if judgement.faults[at]), None)
        results.append(
            replace(
                one,
                finding=FINDINGS[findings[at]],
                verdict=fault.faults[at].item() if fault else "finite" if safe[at] else "unknown",
                first_fault=fault.span.source.node if fault else None,
            )
        )
    return results
