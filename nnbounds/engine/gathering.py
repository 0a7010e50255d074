"""Shards that gather inputs of one shape from anywhere in a set, so that those share each pass over the weights."""

import math
from collections.abc import Iterator
from itertools import groupby

import numpy as np

from nnbounds.certificate.claims import Structure
from nnbounds.engine.gates import require_judgeable
from nnbounds.engine.prepared import Prepared, Workspace
from nnbounds.engine.profiles.footprint import errors_footprint
from nnbounds.engine.shard import Shard
from nnbounds.engine.sharing import rows_in_a_pass
from nnbounds.engine.task import Task, labels_by_run, real_model
from nnbounds.frontend.flags import Signature
from nnbounds.inputs.input_set import Stacked
from nnbounds.memory import fits

_FLOATS_IN_A_BALL = 8
"""So many times as many inputs take the same room when there is no real meaning."""


def _at_once(prepared: Prepared, task: Task, threads: int) -> int:
    """A profile's tensors cannot be cut, so its shards are made small enough to fit, with room for the results."""
    count = min(prepared.inputs_at_once * (_FLOATS_IN_A_BALL if task.claims.faults_only else 1), len(task.inputs))
    if profile := task.claims.profile:
        while count > 1 and not fits(1.5 * errors_footprint(prepared.program, profile, count, threads).size):
            count //= 2
    return count


class Gathering:
    """Every shape and label is checked when it is made. It prepares each shape once, and keeps no program."""

    def __init__(self, workspace: Workspace, task: Task, threads: int = 1) -> None:
        self._task, runs = task, task.inputs.runs
        graphs = workspace.graph, real_model(workspace, task.reference)
        numbers: dict[Signature, int] = {}
        of_runs = [numbers.setdefault(run.shapes.read_by(*graphs), len(numbers)) for run in runs]
        self.shapes = list(numbers)
        """In the order in which they first come."""
        self._at_once: list[int] = []
        self._rows: list[float] = []
        self._structure: list[tuple[Structure, ...]] = []
        outputs = []
        for shapes in self.shapes:
            prepared = task.prepare(workspace, shapes)
            require_judgeable(task.claims, prepared.program)
            self._at_once.append(_at_once(prepared, task, threads))
            self._rows.append(rows_in_a_pass(prepared.program) if len(task.inputs) > 1 else math.inf)
            self._structure.append(prepared.structure)
            outputs.append(next(iter(prepared.program.outputs.values())).sizes)
        self._labels = labels_by_run(task, [outputs[number] for number in of_runs])
        counts = [run.count for run in runs]
        self._starts, self._shape_of = np.cumsum([0, *counts]), np.repeat(of_runs, counts)

    def structure(self, count: int) -> tuple[Structure, ...]:
        """That of the first `count` inputs."""
        met = self._structure[: self._shape_of[:count].max() + 1]
        return tuple(dict.fromkeys(entry for listed in met for entry in listed))

    def is_shard(self, indices: np.ndarray) -> bool:
        """Whether these are all the inputs of one shape from the first of them to the last."""
        between = self._shape_of[indices[0] : indices[-1] + 1]
        return bool(len(between)) and np.array_equal(indices[0] + np.flatnonzero(between == between[0]), indices)

    def divided(self, wanted: np.ndarray) -> Iterator[np.ndarray]:
        """The indices of each shard, shape by shape, for the inputs that `wanted` marks."""
        for number, at_once in enumerate(self._at_once):
            own = np.flatnonzero(self._shape_of == number)
            for stretch in np.split(own, np.flatnonzero(np.diff(wanted[own])) + 1):
                if wanted[stretch[0]]:
                    yield from (stretch[start : start + at_once] for start in range(0, len(stretch), at_once))

    def rows(self, indices: np.ndarray) -> float:
        """How many a shard multiplies by each weight, if it may share its pass with another."""
        return len(indices) * self._rows[int(self._shape_of[indices[0]])]

    def shard(self, indices: np.ndarray) -> Shard:
        parts, labels, done = [], [], 0
        for run, members in groupby((np.searchsorted(self._starts, indices, "right") - 1).tolist()):
            which = indices[done : (done := done + len(list(members)))] - self._starts[run]
            parts.append(self._task.inputs.runs[run].take(which).arrays)
            if (own := self._labels[run]) is not None:
                labels.append(own[which])
        arrays = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]} if parts[1:] else parts[0]
        inputs, claims = Stacked(len(indices), arrays), self._task.claims
        return Shard(int(indices[0]), inputs, claims, np.concatenate(labels) if labels else None, gathered=indices)
