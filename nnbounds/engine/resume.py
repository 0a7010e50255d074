"""The results of finished shards, in a journal."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from nnbounds.certificate.claims import Claims, InputResult
from nnbounds.certificate.diagnosis import ArgmaxFlip, Headroom, OutputSize
from nnbounds.certificate.kernels import StoredKernels
from nnbounds.engine.gathering import Gathering
from nnbounds.engine.options import Effort
from nnbounds.engine.output_sizes import ScalarSize, notable
from nnbounds.engine.parallel.journal import Journal
from nnbounds.engine.pinned_run import run_watched
from nnbounds.engine.prepared import Workspace
from nnbounds.engine.shard import Shard, ShardResult
from nnbounds.engine.task import Task
from nnbounds.errors import UsageError
from nnbounds.frontend.graph import FIRST_READING
from nnbounds.ir.allowances import settings_met
from nnbounds.ir.program import Program
from nnbounds.records import Key, Record, from_json, to_json
from nnbounds.semantics.kernels import PINNED

_Tally = Annotated[int, Meta(ge=0, le=2**53)]


@dataclass(frozen=True)
class _Line(Record):
    """A shard's result, as a journal keeps it."""

    inputs: Annotated[tuple[InputResult, ...], Meta(min_length=1)]
    correct: tuple[_Tally, _Tally, _Tally, _Tally]
    warnings: tuple[str, ...]
    headroom: tuple[Headroom, ...]
    sizes: Annotated[tuple[OutputSize, ...], Key.OPTIONAL] = ()
    flips: Annotated[tuple[ArgmaxFlip, ...] | None, Key.OMITTED_IF_NONE] = None
    scalar_sizes: Annotated[tuple[ScalarSize, ...] | None, Key.OMITTED_IF_NONE] = None

    def _require_consistent(self) -> None:
        for before, one in pairwise(self.inputs):
            if one.index <= before.index:
                raise ValueError(f"input {one.index} stands after input {before.index}")
        for one in self.inputs:
            if (one.first_fault is not None) != (one.verdict in ("overflow", "nan")):
                raise ValueError(f"the first fault of input {one.index} does not fit its verdict")
        if max(self.correct) > self.correct[-1]:
            raise ValueError("more labels are met than there are")
        if any(entry.limit <= 0 for entry in self.headroom):
            raise ValueError("a format's limit must be positive")


class ShardJournal:
    """It is tied to the task and to the version of the journal's format, and not to that of nnbounds."""

    def __init__(self, journal: Journal, workspace: Workspace, task: Task, effort: Effort) -> None:
        claims, arithmetic = task.claims, task.claims.arithmetic
        subject = {
            "the model": _hashes(workspace),
            "the reference": task.reference and _hashes(task.reference),
            "the inputs": task.inputs.values_sha256(),
            "the labels": task.labels and task.labels.values_sha256(),
            "the formats": [x and x.name for x in (arithmetic.format, arithmetic.accumulate)],
            **({"the accumulators of wider nodes": True} if arithmetic.or_wider else {}),
            "the nodes kept in float32": arithmetic.keep_float32,
            "the treatment of constants": arithmetic.constants,
            **{f"the {name.replace('_', ' ')}": to_json(getattr(claims, name)) for name in claims.beyond()},
            "the profile": _float_side(claims),
            "the precision limit": effort.max_bits,
        }
        self._journal, self._workspace, self._task, self._effort = journal, workspace, task, effort
        self._entries = journal.begin(subject, partial(_is_earlier_profile, workspace, task))

    def results(self, gathering: Gathering) -> list[ShardResult]:
        """No two of them have an input in common. They need not be the shards that would be made today."""
        found: dict[bool, list[ShardResult]] = {False: [], True: []}
        for entry in self._entries:
            try:
                line: _Line = from_json(entry.record, _Line)
            except (ValueError, RecursionError) as error:
                raise UsageError(f"cannot resume from {self._journal.path}: it is damaged: {error}") from None
            correct = np.array(line.correct, np.int64)
            notes = line.sizes + (line.scalar_sizes or ()), line.flips or ()
            result = ShardResult([*line.inputs], correct, [*line.warnings], [*line.headroom], *notes)
            if result.inputs[-1].index >= len(self._task.inputs) or not gathering.is_shard(result.indices):
                raise UsageError(f"cannot resume from {self._journal.path}: it is damaged: a shard has no such inputs")
            found[entry.is_of_version_1].append(result)
        if found[True]:
            first = Workspace(replace(self._workspace.graph, reading=FIRST_READING))
            reference = self._task.reference and Workspace(replace(self._task.reference.graph, reading=FIRST_READING))
            found[True] = [x for x in found[True] if self._still_holds(x, gathering.shard(x.indices), first, reference)]
        trusted, taken = [], np.zeros(len(self._task.inputs), bool)
        for result in found[False] + found[True]:
            if not taken[result.indices].any():
                taken[result.indices] = True
                trusted.append(result)
        return trusted

    def _still_holds(self, result: ShardResult, shard: Shard, first: Workspace, reference: Workspace | None) -> bool:
        """Version 1 read some operators wrongly, missed or invented some faults, and let padding win an argmax.

        Work that one of those touched is done again. `first` and `reference` read the models as that version did.
        """
        now = self._task.prepare(self._workspace, shard.inputs.shapes)
        then = replace(self._task, reference=reference).prepare(first, shard.inputs.shapes)
        if not (_same_steps(now.pair.float, then.pair.float) and _same_steps(now.pair.real, then.pair.real)):
            return False
        name, output = next(iter(now.program.outputs.items()))
        if shard.claims.padding and shard.claims.padding.axes.get(name) == output.rank - 1:
            return False
        faults = run_watched(now, now.fed(shard.inputs), self._effort).faults
        nodes = [fault and fault.binding.source.node for fault in faults]
        return nodes == [one.first_fault for one in result.inputs]

    def append(self, result: ShardResult) -> None:
        line = _Line((*result.inputs,), (*result.correct.tolist(),), (*result.warnings,), (*result.headroom,))
        scalars = tuple(size for size in result.sizes if isinstance(size, ScalarSize))
        sizes = notable((size for size in result.sizes if not isinstance(size, ScalarSize)), result.inputs)
        line = replace(line, sizes=sizes, flips=(*result.flips,) or None, scalar_sizes=scalars or None)
        self._journal.append(line.to_json())


def _float_side(claims: Claims) -> dict[str, Any]:
    return (claims.profile or PINNED if claims.kernels == PINNED else StoredKernels.of(claims.kernels)).to_json()


def _is_earlier_profile(workspace: Workspace, task: Task, name: str, before: Any) -> bool:
    """Whether this is the task's profile without its later settings, and the model meets none of those."""
    profile = task.claims.profile
    if name != "the profile" or profile is None or before != profile.as_first_released().to_json():
        return False
    for run in task.inputs.runs:
        program = task.prepare(workspace, run.shapes).program
        if (profile.exp_growth or profile.masked_start) and any(step.op == "exp" for step in program.bindings):
            return False
        if set(settings_met(program, profile)) - {"variance"}:
            return False
    return True


def _hashes(workspace: Workspace) -> list[Any]:
    return [workspace.graph.sha256, workspace.graph.external_sha256]


def _same_steps(a: Program, b: Program) -> bool:
    """A corrected operator always has other steps, or steps of other types."""
    return [(step.op, repr(step.var)) for step in a.bindings] == [(step.op, repr(step.var)) for step in b.bindings]
