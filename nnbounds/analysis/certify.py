"""Certifying an input set: a map over its shards, and a reduce."""

import math
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from nnbounds.analysis.diagnose import diagnose
from nnbounds.analysis.remedies import Remedies
from nnbounds.analysis.subjects import subjects
from nnbounds.arith.native import computing
from nnbounds.certificate.claims import Accuracy, InputResult, Structure
from nnbounds.certificate.diagnosis import ArgmaxFlip, Diagnosis, FaultReport
from nnbounds.certificate.document import Certificate
from nnbounds.certificate.status import outcome, status_of
from nnbounds.engine.gathering import Gathering
from nnbounds.engine.headroom import least_headroom
from nnbounds.engine.options import Effort
from nnbounds.engine.output_sizes import notable
from nnbounds.engine.parallel.cluster import map_on_cluster
from nnbounds.engine.parallel.journal import Journal
from nnbounds.engine.parallel.local import map_in_threads
from nnbounds.engine.parallel.lockstep import in_lockstep
from nnbounds.engine.prepared import Prepared, Workspace
from nnbounds.engine.resume import ShardJournal
from nnbounds.engine.roundoff import largest_bound
from nnbounds.engine.runtimes.deployed import with_first_difference, with_own_outputs
from nnbounds.engine.runtimes.same_bits import unknown_result
from nnbounds.engine.shard import Shard, ShardResult, certify_shard, require_room_for
from nnbounds.engine.sharing import cohorts
from nnbounds.engine.task import Progress, Task
from nnbounds.engine.work import Work
from nnbounds.environment import untold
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
        try:
            gathering = Gathering(workspace, task, effort.jobs)
        except NotReproduced as error:
            return _without_claims(workspace, task, effort, str(error))
        each_bytes = 0
        if not effort.scheduler:
            largest = max(gathering.shapes, key=lambda shapes: sum(map(math.prod, shapes.values())))
            each_bytes = require_room_for(task.prepare(workspace, largest), task.claims, effort, len(task.inputs))
        done, wanted = [], np.ones(len(task.inputs), bool)
        end = len(task.inputs)

        def note(result: ShardResult) -> None:
            nonlocal end
            done.append(result)
            wanted[result.indices] = False
            if fail_fast:
                end = min([end, *(x.index + 1 for x in result.inputs if outcome(task.claims, x)[0] == "refuted")])

        for result in journal.results(gathering) if journal else ():
            note(result)
        planned = list(gathering.divided(wanted))
        if fail_fast:
            planned.sort(key=lambda indices: indices[0])
        lanes = effort.jobs if effort.jobs <= min(len(planned) // 2, _MOST_SHARD_THREADS) else 1
        shares = not (fail_fast or effort.scheduler or task.claims.profile or effort.backend == "rational")
        remaining = (
            [with_own_outputs(workspace, task, gathering.shard(planned[at])) for at in cohort]
            for cohort in cohorts([gathering.rows(own) if shares else math.inf for own in planned], lanes, each_bytes)
            if planned[cohort[0]][0] < end
        )
        progress(count := len(wanted) - int(wanted.sum()), len(wanted))
        with closing(_mapped(workspace, task, effort, remaining, lanes)) as results:
            while wanted[:end].any():
                note(result := next(results))
                if journal:
                    journal.append(result)
                progress(count := count + len(result.inputs), len(wanted))
        done.sort(key=lambda result: result.inputs[0].index)
        if end < len(task.inputs):
            return _stopped(workspace, task, effort, done, gathering.structure(end), end)
        return _certificate(workspace, task, effort, done, gathering.structure(end))


def _stopped(
    workspace: Workspace,
    task: Task,
    effort: Effort,
    done: Sequence[ShardResult],
    structure: tuple[Structure, ...],
    count: int,
) -> Certificate:
    """The certificate for the first `count` inputs, of which the last is refuted."""
    before = [
        replace(shard, inputs=own, sizes=[size for size in shard.sizes if size.input < count])
        for shard in done
        if (own := [result for result in shard.inputs if result.index < count])
    ]
    part = replace(task, inputs=task.inputs.first(count), labels=None)
    certificate, whole = _certificate(workspace, part, effort, before, structure), replace(task, labels=None)
    not_run = len(task.inputs) - count
    return replace(certificate, max_error=None, tight=False, not_run=not_run, **subjects(workspace, whole))


def _without_claims(workspace: Workspace, task: Task, effort: Effort, reason: str) -> Certificate:
    """The kernels have no rule for some node, so there is no float program."""
    results = [unknown_result(index, workspace.graph.outputs, reason) for index in range(len(task.inputs))]
    plain = replace(task, claims=replace(task.claims, float_side=PINNED))
    structure = Gathering(workspace, plain).structure(len(results))
    certificate = _certificate(workspace, plain, effort, [ShardResult(results, np.zeros(4, int), [], [])], structure)
    return replace(certificate, accuracy=None, **task.claims.stored())


def _mapped(
    workspace: Workspace, task: Task, effort: Effort, remaining: Iterator[list[Shard]], lanes: int
) -> Generator[ShardResult]:
    """A cohort of shards for each core if there are several `lanes`, else all cores on each cohort in turn."""
    work = Work(workspace, task.reference, replace(effort, jobs=1) if lanes > 1 or effort.scheduler else effort)
    if effort.scheduler:
        yield from map_on_cluster(work, chain.from_iterable(remaining), effort.scheduler)
        return
    with closing(map_in_threads(partial(in_lockstep, work), remaining, lanes)) as results:
        yield from chain.from_iterable(results)


def _certificate(
    workspace: Workspace, task: Task, effort: Effort, done: Sequence[ShardResult], structure: tuple[Structure, ...]
) -> Certificate:
    inputs, labels = task.inputs, task.labels
    in_order = sorted((result for shard in done for result in shard.inputs), key=lambda result: result.index)
    results = with_first_difference(workspace, task, effort, in_order)
    counted = labels and not (task.claims.kernels.runtime and any(result.verdict == "unknown" for result in results))
    status, reason = status_of(task.claims, results)
    in_floats, certain, possible, total = np.sum([shard.correct for shard in done], axis=0).tolist()
    first = task.prepare(workspace, inputs.runs[0].shapes)
    warnings = [*inputs.notes, *(warning for shard in done for warning in shard.warnings)]
    try:
        faults = _faults(workspace, task, effort, results)
    except NoRoom as error:  # a diagnosis needs whole tensors
        faults, warnings = (), [*warnings, f"the faults are not diagnosed: {error.subject}"]
    has_fault = any(result.first_fault is not None for result in results)
    headroom = [] if has_fault else least_headroom(entry for shard in done for entry in shard.headroom)
    sizes = notable(sorted((size for shard in done for size in shard.sizes), key=lambda size: size.input), results)
    return Certificate(
        status=status,
        reason=reason,
        max_error=largest_bound(result.max_error for result in results),
        tight=all(result.tight for result in results),
        inputs=tuple(results),
        accuracy=Accuracy(in_floats, (certain, possible), total) if counted else None,
        structure=structure,
        warnings=tuple(dict.fromkeys([*warnings, *_idle_pattern(first, task.claims.arithmetic)])),
        diagnosis=Diagnosis(faults, tuple(headroom), sizes or None, flips=_flips(done, results)),
        **subjects(workspace, task),
        **task.claims.stored(),
    )


def _flips(done: Sequence[ShardResult], results: Sequence[InputResult]) -> tuple[ArgmaxFlip, ...] | None:
    unstable = {result.index for result in results if result.argmax_stable is False}
    flips = (flip for shard in done for flip in shard.flips if flip.input in unstable)
    return tuple(sorted(flips, key=lambda flip: flip.input)) or None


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
