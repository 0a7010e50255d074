"""What is found about one runtime, shard by shard."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnbounds.analysis.compare.distance import Distance
from nnbounds.analysis.compare.judge import Judge, Judgement
from nnbounds.analysis.compare.observed import Runtime
from nnbounds.analysis.compare.results import (
    FINDINGS,
    ComparedInput,
    ComparedRuntime,
    SpanReport,
    largest,
    worst,
)
from nnbounds.analysis.compare.structure import Structures
from nnbounds.analysis.compare.walk import walk
from nnbounds.arith.directed import rounded_up
from nnbounds.semantics.float_side import RecordedOutputs

_MOST_REPORTS = 20
_FUSION_ALLOWANCE = 4
"""The spans of a collecting run vouch for the ordinary outputs only if these are at most so many times worse."""


class Tally:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.notes: list[str] = []
        self.distances: list[Distance] = []
        self.end_to_end = 0.0
        """The profile's largest bound from the inputs to the outputs, or inf if one was not found."""
        self._inputs: list[ComparedInput] = []
        self._reports: dict[tuple[str, str], SpanReport] = {}
        self._spans = 0
        self._changed = False

    def add(
        self,
        judge: Judge,
        structures: Structures,
        plain: RecordedOutputs,
        ordinary: Sequence[Distance],
        collected: Sequence[Distance],
    ) -> None:
        """The distances are those of the `plain` run's outputs, and of the outputs among the judge's tensors."""
        outputs = plain.tensors
        walks = [walk(judge, structures)]
        self._changed |= not all(np.array_equal(x, judge.recorded.tensors[name], True) for name, x in outputs.items())
        if any(map(_much_worse, ordinary, collected)):
            walks.append(walk(replace(judge, recorded=plain), structures))
            self.notes.append(
                f"{self.runtime.name} is much less exact when it may fuse nodes, so its outputs were judged alone too"
            )
        judgements = [judgement for one in walks for judgement in one.judgements]
        self.notes += [note for one in walks for note in one.notes]
        self.distances += ordinary
        self._spans = max(self._spans, len(judgements))
        for judgement in judgements:
            for report in judgement.reports.values():
                self._reports.setdefault((report.finding, report.tensor), report)
            if judgement.span.tensor in outputs:
                whole = judgement.span.program.inputs.keys() <= judge.model.inputs.keys()
                self.end_to_end = max(self.end_to_end, judgement.bounds.max() if whole else math.inf)
        self._inputs += _inputs(judge.shard.first, judgements, ordinary)

    def result(self) -> ComparedRuntime:
        names = dict.fromkeys(name for distance in self.distances for name in distance.bounds)
        errors = {name: largest(distance.bounds[name] for distance in self.distances) for name in names}
        least = max(distance.least for distance in self.distances)
        reports = sorted(self._reports.values(), key=lambda report: -FINDINGS.index(report.finding))
        return ComparedRuntime(
            name=self.runtime.name,
            finding=worst(one.finding for one in self._inputs),
            max_error=largest(errors.values()),
            least_max_error=None if rounded_up(least) is None else least,
            output_errors=errors,
            spans=self._spans,
            problems=tuple(reports[:_MOST_REPORTS]),
            collecting_changed_outputs=self._changed if self.runtime.collects else None,
            inputs=tuple(self._inputs),
        )


def _much_worse(ordinary: Distance, collected: Distance) -> bool:
    bound = largest(collected.bounds.values())
    return bound is not None and ordinary.least > _FUSION_ALLOWANCE * (bound + collected.last_place)


def _inputs(first: int, judgements: Sequence[Judgement], distances: Sequence[Distance]) -> list[ComparedInput]:
    findings = np.max([judgement.findings for judgement in judgements], axis=0)
    safe = np.all([judgement.safe for judgement in judgements], axis=0)
    faulty = [judgement for judgement in judgements if (judgement.faults != "").any()]
    results = []
    for at, distance in enumerate(distances):
        fault = next((judgement for judgement in faulty if judgement.faults[at]), None)
        results.append(
            ComparedInput(
                index=first + at,
                finding=FINDINGS[findings[at]],
                verdict=fault.faults[at].item() if fault else "finite" if safe[at] else "unknown",
                first_fault=fault.span.source.node if fault else None,
                outputs_finite=distance.outputs_finite,
                max_error=largest(distance.bounds.values()),
                argmax_stable=distance.argmax_stable,
            )
        )
    return results
