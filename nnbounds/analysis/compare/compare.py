"""Comparing runtimes with the real value and with a profile, on an input set."""

from collections.abc import Sequence
from dataclasses import replace

from nnbounds.analysis.compare.distance import measure
from nnbounds.analysis.compare.explain import explain
from nnbounds.analysis.compare.judge import Judge
from nnbounds.analysis.compare.observed import Runtime
from nnbounds.analysis.compare.results import (
    FINDINGS,
    STATUS,
    ComparedInput,
    ComparedRuntime,
    Comparison,
    Explanation,
    worst,
)
from nnbounds.analysis.compare.structure import Structures
from nnbounds.analysis.compare.suggestion import OutputSizes, suggested
from nnbounds.analysis.compare.tally import Tally
from nnbounds.arith.time_limit import current_deadline, time_limit
from nnbounds.certificate.claims import Claims, Status
from nnbounds.certificate.status import gate_answers
from nnbounds.engine.gates import all_of
from nnbounds.engine.options import Effort
from nnbounds.engine.prepared import Workspace
from nnbounds.engine.roundoff import largest_bound
from nnbounds.engine.shard import Shard
from nnbounds.engine.task import Progress, Task, prepare_pair, shards
from nnbounds.environment import untold
from nnbounds.errors import UsageError
from nnbounds.ir.program import Program
from nnbounds.semantics.float_side import RecordedOutputs
from nnbounds.semantics.profiles import PORTABLE

_WORSE = 4
"""A runtime is not the nearer if, beside the scales of the elements, it errs over so many times more."""


class Comparing:
    """First `measure`, which is quick. Then `judge`, unless there is a tolerance, and `explain`."""

    def __init__(
        self, workspace: Workspace, task: Task, runtimes: Sequence[Runtime], effort: Effort, keeping: bool = False
    ) -> None:
        self.workspace, self.task, self.effort = workspace, task, effort
        self.tallies = [Tally(runtime, keeping) for runtime in runtimes]
        self._sizes = OutputSizes()
        self._fragile: dict[str, None] = {}
        self._warnings = dict.fromkeys(task.inputs.notes)
        if task.claims.is_gated and (side := task.claims.float_side) != PORTABLE:
            note = f"the profile {side.name!r} was not judged: the limits that were given take its place"
            self._warnings[note] = None
        self._explanations: list[Explanation] = []

    def measure(self, progress: Progress = untold) -> None:
        for shard in shards(self.workspace, self.task):
            progress(shard.first, len(self.task.inputs))
            prepared = self.task.prepare(self.workspace, shard.inputs.shapes)
            self._warnings |= dict.fromkeys(prepared.warnings.met_by(shard.inputs))
            fed = replace(shard, inputs=prepared.fed(shard.inputs))
            recordings = [tally.runtime.outputs(fed, prepared.program) for tally in self.tallies]
            _require_first_output(shard.claims, prepared.program, recordings)
            measured = measure(prepared, shard, recordings, self.effort)
            self._sizes.add(measured)
            for tally, outputs, distances in zip(self.tallies, recordings, measured.distances, strict=True):
                tally.add_distances(measured, outputs, distances)

    def judge(self, budget: float, progress: Progress = untold) -> None:
        """The profile is about the model itself, whatever the reference. What is left after `budget` is undecided."""
        claims, last, structures = self.task.claims, None, None
        with time_limit(budget):
            for given in shards(self.workspace, self.task):
                progress(given.first, len(self.task.inputs))
                fed = self.task.prepare(self.workspace, given.inputs.shapes).fed(given.inputs)
                shard, prepared = (
                    Shard(given.first, fed, claims),
                    prepare_pair(self.workspace, None, fed.shapes, claims),
                )
                if structures is None or prepared is not last:
                    last, structures = prepared, Structures(self.workspace.graph, fed.shapes, claims.arithmetic)
                self._fragile |= dict.fromkeys(structures.fragile)
                for tally in self.tallies:
                    outputs = tally.runtime.outputs(shard, prepared.program)
                    in_time = current_deadline().remaining()
                    tensors = tally.runtime.tensors(shard, prepared.program) if in_time else outputs
                    tally.add_spans(prepared, Judge(prepared.program, shard, tensors, self.effort), structures, outputs)

    def explain(self, budget: float) -> None:
        for tally in self.tallies:
            with time_limit(budget / len(self.tallies)):
                self._explanations += explain(self.workspace, self.task, tally)

    def warnings(self) -> list[str]:
        notes = (note for tally in self.tallies for note in (*tally.runtime.notes, *tally.notes))
        return list(dict.fromkeys([*self._warnings, *notes]))

    def result(self) -> Comparison:
        claims, warnings = self.task.claims, self.warnings()
        results = tuple(tally.result() for tally in self.tallies)
        inputs = tuple(map(_worst_input, zip(*(result.inputs for result in results), strict=True)))
        finding, atol = worst(result.finding for result in results), None
        if finding and self.task.reference is None:
            end_to_end = max(tally.end_to_end for tally in self.tallies)
            atol = suggested(results, end_to_end, self._sizes, claims.profile, warnings)
        return Comparison(
            status=STATUS[finding] if finding else _status(claims, inputs),
            finding=finding,
            max_error=largest_bound(result.max_error for result in results),
            nearer=_nearer(results, [tally.relative_error for tally in self.tallies]),
            atol=atol,
            profile=(claims.profile or claims.kernels) if finding else None,
            fragile_structure=tuple(self._fragile),
            warnings=tuple(warnings),
            runtimes=results,
            inputs=inputs,
            tolerance=claims.tolerance,
            reference=str(self.task.reference.graph.path or "another model") if self.task.reference else None,
            explanations=tuple(self._explanations),
            top_k=claims.top_k,
            require=claims.require,
            min_cosine=claims.min_cosine,
        )


def _require_first_output(claims: Claims, program: Program, recordings: Sequence[RecordedOutputs]) -> None:
    first = next(iter(program.outputs))
    for recorded in recordings:
        if (claims.require or claims.top_k) and first not in recorded.tensors:
            raise UsageError(
                f"the argmax and the top k are of the first output, {first!r}, which {recorded.name} lacks"
            )


def _status(claims: Claims, inputs: Sequence[ComparedInput]) -> Status:
    answers = {answer for one in inputs for _, answer in gate_answers(claims, one)}
    return "refuted" if False in answers else "unknown" if None in answers else "proved"


def _worst_input(results: Sequence[ComparedInput]) -> ComparedInput:
    error = largest_bound(result.max_error for result in results)

    def badness(result: ComparedInput) -> tuple[int, int, bool]:
        finding = FINDINGS.index(result.finding) if result.finding else 0
        return finding, (True, None, False).index(result.within_tolerance), result.max_error == error

    return replace(
        max(results, key=badness),
        max_error=error,
        argmax_stable=all_of([result.argmax_stable for result in results]),
        top_k_stable=all_of([result.top_k_stable for result in results]),
        cosine_met=all_of([result.cosine_met for result in results]),
        cosine=min((result.cosine for result in results), key=lambda cosine: cosine or 0),
    )


def _nearer(results: Sequence[ComparedRuntime], relative_errors: Sequence[float]) -> str | None:
    """Only runtimes that gave the same outputs can be ranked. Being nearer on large elements is not enough."""
    if len(results) < 2 or len({frozenset(result.output_errors) for result in results}) > 1:
        return None
    for result, relative in zip(results, relative_errors, strict=True):
        others = (other.least_max_error for other in results if other is not result)
        if result.max_error is not None and all(least is None or result.max_error < least for least in others):
            return result.name if relative <= _WORSE * min(relative_errors) else None
    return None
