"""Keeping finished shards in a journal."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from nnbounds.certificate.claims import InputResult
from nnbounds.certificate.diagnosis import Headroom
from nnbounds.engine.options import Effort
from nnbounds.engine.parallel.journal import Journal
from nnbounds.engine.prepared import Workspace
from nnbounds.engine.shard import ShardResult
from nnbounds.engine.task import Task
from nnbounds.errors import UsageError
from nnbounds.records import Record, from_json, to_json

_Tally = Annotated[int, Meta(ge=0, le=2**53)]


@dataclass(frozen=True)
class _Line(Record):
    """A shard's result, as a journal keeps it."""

    inputs: Annotated[tuple[InputResult, ...], Meta(min_length=1)]
    correct: tuple[_Tally, _Tally, _Tally, _Tally]
    warnings: tuple[str, ...]
    headroom: tuple[Headroom, ...]

    def _require_consistent(self) -> None:
        for index, one in enumerate(self.inputs, self.inputs[0].index):
            if one.index != index:
                raise ValueError(f"input {one.index} stands in the place of input {index}")
            if (one.first_fault is not None) != (one.verdict in ("overflow", "nan")):
                raise ValueError(f"the first fault of input {index} does not fit its verdict")
        if max(self.correct) > self.correct[-1]:
            raise ValueError("more labels are met than there are")
        if any(entry.limit <= 0 for entry in self.headroom):
            raise ValueError("a format's limit must be positive")


class ShardJournal:
    """It is tied to the task and to the version of the journal's format, and not to that of nnbounds."""

    def __init__(self, path: Path, workspace: Workspace, task: Task, effort: Effort) -> None:
        claims, arithmetic = task.claims, task.claims.arithmetic
        subject = {
            "the model": _hashes(workspace),
            "the reference": task.reference and _hashes(task.reference),
            "the inputs": task.inputs.values_sha256(),
            "the labels": task.labels and task.labels.values_sha256(),
            "the formats": [x and x.name for x in (arithmetic.format, arithmetic.accumulate)],
            "the nodes kept in float32": arithmetic.keep_float32,
            "the treatment of constants": arithmetic.constants,
            **{f"the {name.replace('_', ' ')}": to_json(getattr(claims, name)) for name in claims.beyond()},
            "the profile": (claims.profile or claims.kernels).to_json(),
            "the precision limit": effort.max_bits,
        }
        self._journal = Journal(path, subject)

    def results(self) -> dict[tuple[int, int], ShardResult]:
        """By their first input and their count."""
        try:
            lines: list[_Line] = [from_json(record, _Line) for record in self._journal.records()]
        except (ValueError, RecursionError) as error:
            raise UsageError(f"cannot resume from {self._journal.path}: it is damaged: {error}") from None
        found = (ShardResult([*x.inputs], np.array(x.correct, np.int64), [*x.warnings], [*x.headroom]) for x in lines)
        return {result.span: result for result in found}

    def append(self, result: ShardResult) -> None:
        line = _Line((*result.inputs,), (*result.correct.tolist(),), (*result.warnings,), (*result.headroom,))
        self._journal.append(line.to_json())


def _hashes(workspace: Workspace) -> list[Any]:
    return [workspace.graph.sha256, workspace.graph.external_sha256]
