"""Comparing runtimes with the real value and with a profile, on an input set."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from nnbounds.analysis.compare.distance import Distance, distances
from nnbounds.analysis.compare.judge import Judge, Judgement
from nnbounds.analysis.compare.observed import Runtime
from nnbounds.analysis.compare.results import (
    FINDINGS,
    STATUS,
    ComparedInput,
    ComparedRuntime,
    Comparison,
    SpanReport,
    SuggestedTolerance,
    worst,
)
from nnbounds.analysis.compare.structure import Structures
from nnbounds.analysis.compare.walk import walk
from nnbounds.arith.directed import rounded_up
from nnbounds.engine.options import Effort
from nnbounds.engine.prepared import Workspace
from nnbounds.engine.roundoff import largest_bound
from nnbounds.engine.task import Progress, Task, shards
from nnbounds.environment import untold
from nnbounds.semantics.float_side import RecordedOutputs

_MOST_REPORTS = 20
_FUSION_ALLOWANCE = 4
"""The spans of a collecting run vouch for the ordinary outputs only if these are at most so many times worse."""
_MARGIN = 4
"""Twice, as two runtimes may err in opposite directions, and twice again for other inputs."""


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
        notes: list[str] = []
        judgements = walk(judge, structures, notes)
        self._changed |= not all(np.array_equal(x, judge.recorded.tensors[name], True) for name, x in outputs.items())
        if any(map(_much_worse, ordinary, collected)):
            judgements += walk(replace(judge, recorded=plain), structures, notes)
            self.notes.append(
                f"{self.runtime.name} is much less exact when it may fuse nodes, so its outputs were judged alone too"
            )
        self.notes += notes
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
        errors = {name: largest_bound(distance.bounds[name] for distance in self.distances) for name in names}
        least = max(distance.least for distance in self.distances)
        reports = sorted(self._reports.values(), key=lambda report: -FINDINGS.index(report.finding))
        return ComparedRuntime(
            name=self.runtime.name,
            finding=worst(one.finding for one in self._inputs),
            max_error=largest_bound(errors.values()),
            least_max_error=None if rounded_up(least) is None else least,
            output_errors=errors,
            spans=self._spans,
            problems=tuple(reports[:_MOST_REPORTS]),
            collecting_changed_outputs=self._changed if self.runtime.collects else None,
            inputs=tuple(self._inputs),
        )


def _much_worse(ordinary: Distance, collected: Distance) -> bool:
    bound = largest_bound(collected.bounds.values())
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
                max_error=largest_bound(distance.bounds.values()),
                argmax_stable=distance.argmax_stable,
            )
        )
    return results


def compare(
    workspace: Workspace, task: Task, runtimes: Sequence[Runtime], effort: Effort, progress: Progress = untold
) -> Comparison:
    tallies = [Tally(runtime) for runtime in runtimes]
    fragile: dict[str, None] = {}
    warnings = dict.fromkeys(task.inputs.notes)
    structures_for = lru_cache(maxsize=1)(
        lambda shapes: Structures(workspace.graph, dict(shapes), task.claims.arithmetic)
    )
    for shard in shards(workspace, task):
        progress(shard.first, len(task.inputs))
        prepared = task.prepare(workspace, shard.inputs.shapes)
        structures = structures_for(tuple(shard.inputs.shapes.items()))
        fragile |= dict.fromkeys(structures.fragile)
        warnings |= dict.fromkeys(prepared.warnings.met_by(shard.inputs))
        observed = [runtime.observe(shard, prepared.program) for runtime in runtimes]
        measured = distances(
            prepared, shard, [run for one in observed for run in (one.ordinary, one.collected)], effort
        )
        for tally, one, ordinary, collected in zip(tallies, observed, measured[::2], measured[1::2], strict=True):
            tally.add(
                Judge(prepared.program, shard, one.collected, effort), structures, one.ordinary, ordinary, collected
            )
    results = tuple(tally.result() for tally in tallies)
    finding = worst(result.finding for result in results)
    notes = [note for tally in tallies for note in (*tally.runtime.notes, *tally.notes)]
    return Comparison(
        status=STATUS[finding],
        finding=finding,
        max_error=largest_bound(result.max_error for result in results),
        nearer=_nearer(results),
        atol=_suggested(tallies, results, task),
        profile=task.claims.profile or task.claims.kernels,
        fragile_structure=tuple(fragile),
        warnings=tuple(dict.fromkeys([*warnings, *notes])),
        runtimes=results,
        inputs=tuple(map(_worst_input, zip(*(result.inputs for result in results), strict=True))),
    )


def _worst_input(results: Sequence[ComparedInput]) -> ComparedInput:
    error = largest_bound(result.max_error for result in results)
    chosen = max(results, key=lambda result: (FINDINGS.index(result.finding), result.max_error == error))
    return replace(chosen, max_error=error)


def _nearer(results: Sequence[ComparedRuntime]) -> str | None:
    """Only runtimes that gave the same outputs can be ranked."""
    if len(results) < 2 or len({frozenset(result.output_errors) for result in results}) > 1:
        return None
    for result in results:
        others = (other.least_max_error for other in results if other is not result)
        if result.max_error is not None and all(least is None or result.max_error < least for least in others):
            return result.name
    return None


def _suggested(tallies: Sequence[Tally], results: Sequence[ComparedRuntime], task: Task) -> SuggestedTolerance | None:
    """For comparing two runtimes. None is suggested where it would hide a proved discrepancy."""
    error = largest_bound(result.max_error for result in results)
    if error is None or any(result.finding == "not-round-off" for result in results):
        return None
    settled = all(result.finding == "round-off" for result in results)
    apart = rounded_up(2 * max(tally.end_to_end for tally in tallies), digits=2)
    if settled and apart is not None and (profile := task.claims.profile):
        explanation = f"no two runtimes of the profile {profile.name!r} differ by more on these inputs"
        return SuggestedTolerance(apart, "proved", explanation)
    last_place = max(distance.last_place for tally in tallies for distance in tally.distances)
    value = rounded_up(_MARGIN * max(error, last_place), digits=2)
    explanation = (
        f"{_MARGIN} times the largest error on these inputs, or of one rounding; it promises nothing for other "
        "inputs or runtimes" + ("" if settled else ", and a bug has not been ruled out")
    )
    return SuggestedTolerance(value, "measured", explanation) if value is not None else None
