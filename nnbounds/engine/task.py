"""What is to be certified, and its division into shards."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from nnbounds.certificate.claims import Padding, Tolerance
from nnbounds.engine.prepared import Workspace
from nnbounds.engine.reference import as_fed
from nnbounds.engine.shard import Shard
from nnbounds.errors import InputError, UsageError
from nnbounds.inputs.input_set import InputSet, Stacked
from nnbounds.inputs.labels import Labels
from nnbounds.semantics.formats import Arithmetic
from nnbounds.semantics.kernels import PINNED, Kernels
from nnbounds.semantics.profiles import Profile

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
    profile: Kernels | Profile = PINNED
    reference: Workspace | None = None
    """The model whose real meaning errors are measured from, if it is another."""
    top_k: int | None = None

    def fed(self, workspace: Workspace, index: int) -> Stacked:
        """One input, as the model takes it."""
        feeds = Stacked.of([next(islice(self.inputs, index, None))])
        return as_fed(workspace.graph, feeds) if self.reference else feeds


def shards(workspace: Workspace, task: Task) -> Iterator[Shard]:
    """Every shape and label is checked before the first shard is given."""
    programs = [workspace.prepare(run.shapes, task.arithmetic) for run in task.inputs.runs]
    shapes = [next(iter(prepared.program.outputs.values())).sizes for prepared in programs]
    if task.top_k and not all(shape and shape[-1] > task.top_k for shape in shapes):
        raise UsageError(
            f"the top {task.top_k} needs a first output with more classes than that, not of shape {list(shapes[0])}"
        )
    labels = _labels_by_run(task, shapes)
    first = 0
    for run, prepared, own in zip(task.inputs.runs, programs, labels, strict=True):
        for start in range(0, run.count, prepared.inputs_at_once):
            which = np.arange(start, min(start + prepared.inputs_at_once, run.count))
            yield Shard(first + start, run.take(which), None if own is None else own[which], task.padding, task.top_k)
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
