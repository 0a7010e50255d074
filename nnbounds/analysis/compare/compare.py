"""Comparing runtimes with the real value and with a profile, on an input set."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from nnbounds.analysis.compare.distance import distances
from nnbounds.analysis.compare.judge import Judge
from nnbounds.analysis.compare.observed import Runtime
from nnbounds.analysis.compare.results import (
    FINDINGS,
    STATUS,
    ComparedInput,
    ComparedRuntime,
    Comparison,
    SuggestedTolerance,
    largest,
    worst,
)
from nnbounds.analysis.compare.structure import Structures
from nnbounds.analysis.compare.tally import Tally
from nnbounds.arith.directed import rounded_up
from nnbounds.engine.options import Effort
from nnbounds.engine.prepared import Workspace
from nnbounds.engine.task import Progress, Task, shards

_MARGIN = 4
"""Twice, as two runtimes may err in opposite directions, and twice again for other inputs."""


def compare(
    workspace: Workspace, task: Task, runtimes: Sequence[Runtime], effort: Effort, progress: Progress | None = None
) -> Comparison:
    tallies = [Tally(runtime) for runtime in runtimes]
    fragile: dict[str, None] = {}
    structures_for = lru_cache(maxsize=1)(
        lambda shapes: Structures(workspace.graph, dict(shapes), task.claims.arithmetic)
    )
    for shard in shards(workspace, task):
        if progress:
            progress(shard.first, len(task.inputs))
        prepared = task.prepare(workspace, shard.inputs.shapes)
        structures = structures_for(tuple(shard.inputs.shapes.items()))
        fragile |= dict.fromkeys(structures.fragile)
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
        max_error=largest(result.max_error for result in results),
        nearer=_nearer(results),
        atol=_suggested(tallies, results, task),
        profile=task.claims.profile or task.claims.kernels,
        fragile_structure=tuple(fragile),
        warnings=tuple(dict.fromkeys([*task.inputs.notes, *notes])),
        runtimes=results,
        inputs=tuple(map(_worst_input, zip(*(result.inputs for result in results), strict=True))),
    )


def _worst_input(results: Sequence[ComparedInput]) -> ComparedInput:
    error = largest(result.max_error for result in results)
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
    error = largest(result.max_error for result in results)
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
