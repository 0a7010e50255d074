"""Certifying an input set: a map over its shards, and a reduce."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from nnbounds.analysis.options import Effort
from nnbounds.analysis.prepared import Workspace
from nnbounds.analysis.shard import Shard, certify_shard
from nnbounds.arith.native import computing
from nnbounds.certificate.claims import Accuracy, InputResult, Status, Structure, Tolerance
from nnbounds.certificate.document import Certificate
from nnbounds.certificate.subjects import DataSubject, ModelSubject, anchored
from nnbounds.errors import InputError
from nnbounds.formats import Arithmetic
from nnbounds.frontend.input_set import InputSet
from nnbounds.frontend.labels import Labels

Progress = Callable[[int, int], None]
"""Told how many inputs are done, and how many there are."""


@dataclass(frozen=True, eq=False)
class Task:
    """Everything that the claims depend on, but the model."""

    inputs: InputSet
    labels: Labels | None
    arithmetic: Arithmetic
    tolerance: Tolerance | None


def certify(workspace: Workspace, task: Task, effort: Effort, progress: Progress | None = None) -> Certificate:
    results: list[InputResult] = []
    correct = np.zeros(3, int)
    warnings = dict.fromkeys(task.inputs.notes)
    structure: dict[Structure, None] = {}
    with computing(effort.jobs):
        for shard in shards(workspace, task):
            if progress:
                progress(len(results), len(task.inputs))
            prepared = workspace.prepare(shard.inputs.shapes, task.arithmetic)
            done = certify_shard(workspace, prepared, shard, task.tolerance, effort)
            results += done.inputs
            correct += done.correct
            warnings |= dict.fromkeys(done.warnings)
            structure |= dict.fromkeys(prepared.structure)
    if progress:
        progress(len(results), len(results))
    graph, inputs, labels = workspace.graph, task.inputs, task.labels
    bounds = [result.max_error for result in results if result.max_error is not None]
    status, reason = _status(results, task.tolerance)
    in_floats, certain, possible = correct.tolist()
    return Certificate(
        status=status,
        reason=reason,
        max_error=max(bounds) if len(bounds) == len(results) else None,
        tight=all(result.tight for result in results),
        inputs=tuple(results),
        accuracy=Accuracy(in_floats, (certain, possible), len(labels.values)) if labels else None,
        tolerance=task.tolerance,
        profile="pinned",
        arithmetic=task.arithmetic,
        structure=tuple(structure),
        warnings=tuple(warnings),
        model=ModelSubject(graph.path and anchored(graph.path), graph.sha256, graph.external_sha256),
        input_set=_subject(inputs, len(inputs), tuple(run.arrays for run in inputs.runs)),
        labels=_subject(labels, len(labels.values), ({"labels": labels.values},)) if labels else None,
    )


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
            yield Shard(first + start, run.take(which), None if own is None else own[which])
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
