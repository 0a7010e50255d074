"""What is to be certified, the pair of programs that it is about, and its division into shards."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from nnbounds.certificate.claims import Claims
from nnbounds.engine.gates import require_judgeable
from nnbounds.engine.prepared import Prepared, Workspace
from nnbounds.engine.shard import Shard
from nnbounds.errors import InputError, ModelError
from nnbounds.frontend.graph import Graph
from nnbounds.inputs.feeds import quoted
from nnbounds.inputs.input_set import InputSet, Stacked
from nnbounds.inputs.labels import Labels
from nnbounds.inputs.regions import Region
from nnbounds.semantics.formats import Arithmetic, is_float

Progress = Callable[[int, int], None]
"""Told how many inputs are done, and how many there are."""


def real_model(model: Workspace, reference: Workspace | None) -> Graph:
    """The model that gives the real meaning, and the inputs their types. Float inputs may differ in their format."""
    if reference is None:
        return model.graph
    real = reference.graph.feeding(model.graph.inputs)
    own, other = model.graph.feeding(real.inputs).inputs, real.inputs
    if own.keys() != other.keys():
        raise ModelError(f"the model takes {quoted(own)}, but its reference takes {quoted(other)}")
    for name in own:
        types = own[name].dtype, other[name].dtype
        if types[0] != types[1] and not all(map(is_float, types)):
            raise ModelError(f"input {name!r} is {types[0]} in the model, but {types[1]} in its reference")
    return real


def prepare_pair(
    model: Workspace, reference: Workspace | None, shapes: Mapping[str, tuple[int, ...]], claims: Claims
) -> Prepared:
    """A reference gives the tensors that have the names of the model's outputs."""
    own = model.prepare(shapes, claims.arithmetic, kernels=claims.kernels)
    if reference is None:
        return own
    outputs = own.program.outputs
    missing = [name for name in outputs if name not in reference.graph.outputs]
    if missing:
        raise ModelError(f"the reference has no output {quoted(missing)}: it gives {quoted(reference.graph.outputs)}")
    real = reference.prepare(shapes, Arithmetic(), list(outputs))
    for name, var in outputs.items():
        if var.shape != real.program.outputs[name].shape:
            raise ModelError(
                f"output {name!r} is {var} in the model, but {real.program.outputs[name]} in its reference"
            )
    return own.against(real)


@dataclass(frozen=True, eq=False)
class Task:
    """Everything that the claims depend on, but the model."""

    inputs: InputSet
    claims: Claims
    labels: Labels | None = None
    reference: Workspace | None = None
    """The model whose real meaning errors are measured from, if it is another."""

    def prepare(self, workspace: Workspace, shapes: Mapping[str, tuple[int, ...]]) -> Prepared:
        return prepare_pair(workspace, self.reference, shapes, self.claims)

    def alone(self, workspace: Workspace, index: int) -> tuple[Prepared, Shard]:
        """One input as the model takes it, and the model against its own real meaning: to look at its inner steps."""
        paired, shard = self.paired(workspace, index)
        own = prepare_pair(workspace, None, shard.inputs.shapes, self.claims)
        return own, Shard(index, paired.fed(shard.inputs), self.claims)

    def paired(self, workspace: Workspace, index: int) -> tuple[Prepared, Shard]:
        """One input, and the pair of programs that its claims are about."""
        feeds = Stacked.of([next(islice(self.inputs, index, None))])
        return self.prepare(workspace, feeds.shapes), Shard(index, feeds, self.claims)


@dataclass(frozen=True, eq=False)
class RegionTask:
    region: Region
    claims: Claims
    budget: float
    """Seconds for subdivision, and as many for the search for a witness."""
    reference: Workspace | None = None
    fail_fast: bool = False
    """Whether an enumeration stops at the first input that is refuted."""


def shards(workspace: Workspace, task: Task) -> Iterator[Shard]:
    """Every shape and label is checked before the first shard is given."""
    programs = [task.prepare(workspace, run.shapes) for run in task.inputs.runs]
    for prepared in programs:
        require_judgeable(task.claims, prepared.program)
    shapes = [next(iter(prepared.program.outputs.values())).sizes for prepared in programs]
    labels = labels_by_run(task, shapes)
    first = 0
    for run, prepared, own in zip(task.inputs.runs, programs, labels, strict=True):
        for start in range(0, run.count, prepared.inputs_at_once):
            which = np.arange(start, min(start + prepared.inputs_at_once, run.count))
            yield Shard(first + start, run.take(which), task.claims, None if own is None else own[which])
        first += run.count


def labels_by_run(task: Task, shapes: Sequence[tuple[int, ...]]) -> list[np.ndarray | None]:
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
