"""Certifying an input set: a map over its shards, and a reduce."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from nnbounds.analysis.diagnose import diagnose
from nnbounds.analysis.options import Effort
from nnbounds.analysis.pinned_run import least_headroom
from nnbounds.analysis.prepared import Prepared, Workspace
from nnbounds.analysis.shard import Shard, ShardResult, certify_shard
from nnbounds.arith.native import computing
from nnbounds.certificate.claims import Accuracy, InputResult, Padding, Status, Tolerance
from nnbounds.certificate.diagnosis import Diagnosis, FaultReport
from nnbounds.certificate.document import Certificate
from nnbounds.certificate.subjects import DataSubject, FileSubject, ModelSubject, anchored
from nnbounds.errors import InputError
from nnbounds.formats import Arithmetic
from nnbounds.frontend.input_set import InputSet, Stacked
from nnbounds.frontend.labels import Labels
from nnbounds.ir.lower import is_kept

_DIAGNOSED_FAULTS = 3

Progress = Callable[[int, int], None]
"""Told how many inputs are done, and how many there are."""


@dataclass(frozen=True, eq=False)
class Task:
    """Everything that the claims depend on, but the model."""

    inputs: InputSet
    labels: Labels | None
    arithmetic: Arithmetic
    tolerance: Tolerance | None
    padding: Padding | None = None


def certify(workspace: Workspace, task: Task, effort: Effort, progress: Progress | None = None) -> Certificate:
    done: list[ShardResult] = []
    count = 0
    with computing(effort.jobs):
        for shard in shards(workspace, task):
            if progress:
                progress(count, len(task.inputs))
            prepared = workspace.prepare(shard.inputs.shapes, task.arithmetic)
            done.append(certify_shard(workspace, prepared, shard, task.tolerance, effort))
            count += shard.inputs.count
        if progress:
            progress(count, count)
        return _certificate(workspace, task, effort, done)


def _certificate(workspace: Workspace, task: Task, effort: Effort, done: Sequence[ShardResult]) -> Certificate:
    graph, inputs, labels = workspace.graph, task.inputs, task.labels
    results = [result for shard in done for result in shard.inputs]
    bounds = [result.max_error for result in results if result.max_error is not None]
    status, reason = _status(results, task.tolerance)
    in_floats, certain, possible, total = np.sum([shard.correct for shard in done], axis=0).tolist()
    programs = [workspace.prepare(run.shapes, task.arithmetic) for run in inputs.runs]
    warnings = [*inputs.notes, *(warning for shard in done for warning in shard.warnings)]
    faults = _faults(workspace, task, effort, results)
    headroom = [] if faults else least_headroom(entry for shard in done for entry in shard.headroom)
    return Certificate(
        status=status,
        reason=reason,
        max_error=max(bounds) if len(bounds) == len(results) else None,
        tight=all(result.tight for result in results),
        inputs=tuple(results),
        accuracy=Accuracy(in_floats, (certain, possible), total) if labels else None,
        tolerance=task.tolerance,
        profile="pinned",
        arithmetic=task.arithmetic,
        structure=tuple(dict.fromkeys(entry for prepared in programs for entry in prepared.structure)),
        warnings=tuple(dict.fromkeys([*warnings, *_idle_pattern(programs[0], task.arithmetic)])),
        model=ModelSubject(graph.path and anchored(graph.path), graph.sha256, graph.external_sha256),
        input_set=_subject(inputs, len(inputs), tuple(run.arrays for run in inputs.runs)),
        labels=_subject(labels, len(labels.values), ({"labels": labels.values},)) if labels else None,
        padding=task.padding,
        tokenizer=FileSubject(anchored(inputs.tokenizer[0]), inputs.tokenizer[1]) if inputs.tokenizer else None,
        diagnosis=Diagnosis(faults, tuple(headroom)),
    )


def _faults(
    workspace: Workspace, task: Task, effort: Effort, results: Sequence[InputResult]
) -> tuple[FaultReport, ...]:
    first: dict[tuple[str, str | None], InputResult] = {}
    for result in results:
        if result.first_fault is not None:
            first.setdefault((result.verdict, result.first_fault), result)
    reports = []
    for result in list(first.values())[:_DIAGNOSED_FAULTS]:
        feeds = Stacked.of([next(islice(task.inputs, result.index, None))])
        reports.append(diagnose(workspace, task.arithmetic, feeds, result, effort))
    return tuple(reports)


def _idle_pattern(prepared: Prepared, arithmetic: Arithmetic) -> list[str]:
    if not arithmetic.keep_float32 or any(is_kept(b.source, arithmetic) for b in prepared.program.bindings):
        return []
    return [f"no node matches {arithmetic.keep_float32!r}, so none is kept in float32"]


def _subject(data: InputSet | Labels, count: int, values: tuple) -> DataSubject:
    if data.path is None:
        return DataSubject(None, None, data.values_sha256(), count, values)
    return DataSubject(anchored(data.path), data.file_sha256, data.values_sha256(), count)


def shards(workspace: Workspace, task: Task) -> Iterator[Shard]:
    """Every shape and label is checked before the first shard is given."""
    programs = [workspace.prepare(run.shapes, task.arithmetic) for run in task.inputs.runs]
    shapes = [next(iter(prepared.program.outputs.values())).sizes for prepared in programs]
    labels = _labels_by_run(task, shapes)
    first = 0
    for run, prepared, own in zip(task.inputs.runs, programs, labels, strict=True):
        for start in range(0, run.count, prepared.inputs_at_once):
            which = np.arange(start, min(start + prepared.inputs_at_once, run.count))
            yield Shard(first + start, run.take(which), None if own is None else own[which], task.padding)
        first += run.count


def _labels_by_run(task: Task, shapes: Sequence[tuple[int, ...]]) -> list[np.ndarray | None]:
    """`shapes` are those of the first output. It has a label for each row along its last axis."""
    if task.labels is None:
        return [None] * len(shapes)
    values, runs = task.labels.values, task.inputs.runs
    if not all(shape and all(shape) for shape in shapes):
        raise InputError("labels need a first output whose last axis holds the classes")
    ends = np.cumsum([run.count * math.prod(shape[:-1]) for run, shape in zip(runs, shapes, strict=True)])
    if len(values) != ends[-1]:
        raise InputError(
            f"there are {len(values)} labels, but {len(task.inputs)} inputs with a first output "
            f"of shape {list(shapes[0])} need {ends[-1]}"
        )
    parts = np.split(values, ends[:-1])
    for part, shape in zip(parts, shapes, strict=True):
        if (wrong := part[(part < 0) | (part >= shape[-1])]).size:
            raise InputError(f"label {wrong[0]} is out of range: the first output has {shape[-1]} classes")
    return [part.reshape(run.count, -1) for part, run in zip(parts, runs, strict=True)]


def _status(results: Sequence[InputResult], tolerance: Tolerance | None) -> tuple[Status, str | None]:
    for result in results:
        if result.verdict != "finite":
            return "refuted", f"input {result.index}: {result.verdict} at {result.first_fault!r}"
    for result in results:
        if result.within_tolerance is False:
            return "refuted", f"input {result.index}: the error exceeds the tolerance"
    for result in results:
        if tolerance and result.within_tolerance is None:
            return "unknown", f"input {result.index}: {result.reason}"
    return "proved", None
