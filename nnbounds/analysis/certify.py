"""Certifying an input set: a map over its shards, and a reduce."""

import math
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from nnbounds.analysis.diagnose import diagnose
from nnbounds.analysis.remedies import Remedies
from nnbounds.arith.native import computing
from nnbounds.certificate.claims import Accuracy, InputResult
from nnbounds.certificate.diagnosis import ArgmaxFlip, Diagnosis, FaultReport
from nnbounds.certificate.document import Certificate
from nnbounds.certificate.status import outcome, status_of
from nnbounds.certificate.subjects import DataSubject, FileSubject, ModelSubject
from nnbounds.engine.options import Effort
from nnbounds.engine.output_sizes import notable
from nnbounds.engine.parallel.cluster import map_on_cluster
from nnbounds.engine.parallel.journal import Journal
from nnbounds.engine.parallel.local import map_in_threads
from nnbounds.engine.pinned_run import least_headroom
from nnbounds.engine.prepared import Prepared, Workspace
from nnbounds.engine.resume import ShardJournal
from nnbounds.engine.roundoff import largest_bound
from nnbounds.engine.runtimes.deployed import with_first_difference, with_own_outputs
from nnbounds.engine.runtimes.same_bits import unknown_result
from nnbounds.engine.shard import Shard, ShardResult, certify_shard, require_room_for
from nnbounds.engine.task import Progress, Task, shards
from nnbounds.engine.work import Work
from nnbounds.environment import untold
from nnbounds.files import anchored
from nnbounds.frontend.graph import Graph
from nnbounds.inputs.input_set import InputSet
from nnbounds.inputs.labels import Labels
from nnbounds.ir.kept import kept_sources
from nnbounds.ir.onnxruntime.steps import NotReproduced
from nnbounds.memory import NoRoom
from nnbounds.semantics.formats import Arithmetic
from nnbounds.semantics.kernels import PINNED

_DIAGNOSED_FAULTS = 3
_MOST_SHARD_THREADS = 8
"""Beyond this, the interpreter's lock would hold them up."""


def certify(
    workspace: Workspace,
    task: Task,
    effort: Effort,
    progress: Progress = untold,
    resume: Journal | None = None,
    fail_fast: bool = False,
) -> Certificate:
    """With `resume`, finished shards are kept in that journal, and those already in it are not done again.

    With `fail_fast` the certificate ends at the first refuted input, whichever shard finished first.
    """
    with computing(effort.jobs):
        journal = None if resume is None else ShardJournal(resume, workspace, task, effort)
        earlier = journal.results() if journal else {}
        try:
            spans = [(shard.first, shard.inputs.count) for shard in shards(workspace, task)]
        except NotReproduced as error:
            return _without_claims(workspace, task, effort, str(error))
        if not effort.scheduler:
            largest = max(task.inputs.runs, key=lambda run: sum(map(math.prod, run.shapes.values())))
            require_room_for(task.prepare(workspace, largest.shapes), task.claims, effort, len(task.inputs))
        done = {span: earlier[span] for span in spans if span in earlier}
        remaining = (shard for shard in shards(workspace, task) if (shard.first, shard.inputs.count) not in earlier)
        remaining = (with_own_outputs(workspace, task, shard) for shard in remaining)
        count = sum(size for _, size in done)
        progress(count, len(task.inputs))
        in_order: list[ShardResult] = []
        with closing(_mapped(workspace, task, effort, remaining, len(spans) - len(done))) as results:
            for span in spans:
                while span not in done:
                    result = next(results)
                    if journal:
                        journal.append(result)
                    done[result.span] = result
                    count += len(result.inputs)
                    progress(count, len(task.inputs))
                in_order.append(done[span])
                if fail_fast and (stopped := _stopped(workspace, task, effort, in_order)):
                    return stopped
        return _certificate(workspace, task, effort, in_order)


def _stopped(workspace: Workspace, task: Task, effort: Effort, done: Sequence[ShardResult]) -> Certificate | None:
    """If the last of these shards has a refuted input, the certificate that ends there."""
    *before, last = done
    end = next((at for at, one in enumerate(last.inputs, 1) if outcome(task.claims, one)[0] == "refuted"), None)
    if end is None:
        return None
    count = last.inputs[end - 1].index + 1
    if count == len(task.inputs):
        return None
    part = replace(task, inputs=task.inputs.first(count), labels=None)
    certificate = _certificate(workspace, part, effort, [*before, replace(last, inputs=last.inputs[:end])])
    whole = subjects(workspace, replace(task, labels=None))
    return replace(certificate, max_error=None, tight=False, not_run=len(task.inputs) - count, **whole)


def _without_claims(workspace: Workspace, task: Task, effort: Effort, reason: str) -> Certificate:
    """The kernels have no rule for some node, so there is no float program."""
    results = [unknown_result(index, workspace.graph.outputs, reason) for index in range(len(task.inputs))]
    plain = replace(task, claims=replace(task.claims, float_side=PINNED))
    certificate = _certificate(workspace, plain, effort, [ShardResult(results, np.zeros(4, int), [], [])])
    return replace(certificate, accuracy=None, **task.claims.stored())


def _mapped(
    workspace: Workspace, task: Task, effort: Effort, remaining: Iterator[Shard], count: int
) -> Generator[ShardResult]:
    """A shard for each core if there are enough of them, else all cores on each shard in turn."""
    side_by_side = effort.jobs <= min(count // 2, _MOST_SHARD_THREADS)
    each = replace(effort, jobs=1) if side_by_side or effort.scheduler else effort
    work = Work(workspace, task.reference, each)
    if effort.scheduler and count:
        yield from map_on_cluster(work, remaining, effort.scheduler)
    else:
        yield from map_in_threads(work, remaining, effort.jobs if side_by_side else 1)


def _certificate(workspace: Workspace, task: Task, effort: Effort, done: Sequence[ShardResult]) -> Certificate:
    inputs, labels = task.inputs, task.labels
    results = with_first_difference(workspace, task, effort, [result for shard in done for result in shard.inputs])
    counted = labels and not (task.claims.kernels.runtime and any(result.verdict == "unknown" for result in results))
    status, reason = status_of(task.claims, results)
    in_floats, certain, possible, total = np.sum([shard.correct for shard in done], axis=0).tolist()
    programs = [task.prepare(workspace, run.shapes) for run in inputs.runs]
    warnings = [*inputs.notes, *(warning for shard in done for warning in shard.warnings)]
    try:
        faults = _faults(workspace, task, effort, results)
    except NoRoom as error:  # a diagnosis needs whole tensors
        faults, warnings = (), [*warnings, f"the faults are not diagnosed: {error.subject}"]
    has_fault = any(result.first_fault is not None for result in results)
    headroom = [] if has_fault else least_headroom(entry for shard in done for entry in shard.headroom)
    sizes = notable((size for shard in done for size in shard.sizes), results)
    return Certificate(
        status=status,
        reason=reason,
        max_error=largest_bound(result.max_error for result in results),
        tight=all(result.tight for result in results),
        inputs=tuple(results),
        accuracy=Accuracy(in_floats, (certain, possible), total) if counted else None,
        structure=tuple(dict.fromkeys(entry for prepared in programs for entry in prepared.structure)),
        warnings=tuple(dict.fromkeys([*warnings, *_idle_pattern(programs[0], task.claims.arithmetic)])),
        diagnosis=Diagnosis(faults, tuple(headroom), sizes or None, flips=_flips(done, results)),
        **subjects(workspace, task),
        **task.claims.stored(),
    )


def subjects(workspace: Workspace, task: Task) -> dict[str, Any]:
    """The fields of a certificate that say which models and data it is about."""
    graph, inputs, labels = workspace.graph, task.inputs, task.labels
    return {
        "reference": model_subject(task.reference.graph) if task.reference else None,
        "model": model_subject(graph),
        "input_set": data_subject(inputs, len(inputs), tuple(run.arrays for run in inputs.runs)),
        "labels": data_subject(labels, len(labels.values), ({"labels": labels.values},)) if labels else None,
        "tokenizer": FileSubject(anchored(inputs.tokenizer[0]), inputs.tokenizer[1]) if inputs.tokenizer else None,
    }


def _flips(done: Sequence[ShardResult], results: Sequence[InputResult]) -> tuple[ArgmaxFlip, ...] | None:
    unstable = {result.index for result in results if result.argmax_stable is False}
    return tuple(flip for shard in done for flip in shard.flips if flip.input in unstable) or None


def _faults(
    workspace: Workspace, task: Task, effort: Effort, results: Sequence[InputResult]
) -> tuple[FaultReport, ...]:
    first: dict[tuple[str, str | None], InputResult] = {}
    for result in sorted(results, key=lambda result: bool(result.absorbed)):
        if result.first_fault is not None:
            first.setdefault((result.verdict, result.first_fault), result)
    remedies = Remedies(workspace, task, effort, [one.index for one in results if one.first_fault is not None])
    return tuple(_fault(workspace, task, effort, remedies, one) for one in list(first.values())[:_DIAGNOSED_FAULTS])


def _fault(workspace: Workspace, task: Task, effort: Effort, remedies: Remedies, result: InputResult) -> FaultReport:
    """The fault is the pinned run's, so its effect must be too, whatever the profile."""
    prepared, shard = task.alone(workspace, result.index)
    if task.claims.profile:
        (result,) = certify_shard(prepared, shard, effort).inputs
    return diagnose(prepared, remedies, shard.inputs, result, effort)


def _idle_pattern(prepared: Prepared, arithmetic: Arithmetic) -> list[str]:
    if not arithmetic.keep_float32 or kept_sources(prepared.program, arithmetic.keep_float32):
        return []
    return [f"no node matches {arithmetic.keep_float32!r}, so none is kept in float32"]


def model_subject(graph: Graph) -> ModelSubject:
    graph.require_unchanged()
    return ModelSubject(graph.path and anchored(graph.path), graph.sha256, graph.external_sha256, graph.reading)


def data_subject(data: InputSet | Labels, count: int, values: tuple) -> DataSubject:
    if data.path is None:
        return DataSubject(None, None, data.values_sha256(), count, values)
    return DataSubject(anchored(data.path), data.file_sha256, data.values_sha256(), count)
