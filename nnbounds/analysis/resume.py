"""Keeping finished shards in a journal."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from nnbounds.analysis.options import Effort
from nnbounds.analysis.prepared import Workspace
from nnbounds.analysis.shard import ShardResult
from nnbounds.analysis.task import Task
from nnbounds.certificate.claims import InputResult
from nnbounds.certificate.diagnosis import Headroom
from nnbounds.errors import UsageError
from nnbounds.parallel.cluster import installed_version
from nnbounds.parallel.journal import Journal


class ShardJournal:
    def __init__(self, path: Path, workspace: Workspace, task: Task, effort: Effort) -> None:
        arithmetic = task.arithmetic
        subject = {
            "the version of nnbounds": installed_version(),
            "the model": _hashes(workspace),
            "the reference": task.reference and _hashes(task.reference),
            "the inputs": task.inputs.values_sha256(),
            "the labels": task.labels and task.labels.values_sha256(),
            "the formats": [x and x.name for x in (arithmetic.format, arithmetic.accumulate)],
            "the nodes kept in float32": arithmetic.keep_float32,
            "the treatment of constants": arithmetic.constants,
            "the tolerance": task.tolerance and asdict(task.tolerance),
            "the padding": task.padding and asdict(task.padding),
            "the top k": task.top_k,
            "the profile": task.profile.to_json(),
            "the precision limit": effort.max_bits,
        }
        self._journal = Journal(path, subject)

    def results(self) -> dict[tuple[int, int], ShardResult]:
        """By their first input and their count."""
        try:
            found = [_from_json(record) for record in self._journal.records()]
            return {result.span: result for result in found}
        except (TypeError, KeyError, IndexError, ValueError):
            raise UsageError(f"cannot resume from {self._journal.path}: it is damaged") from None

    def append(self, result: ShardResult) -> None:
        self._journal.append(
            {
                "inputs": [vars(one) for one in result.inputs],
                "correct": result.correct.tolist(),
                "warnings": result.warnings,
                "headroom": [vars(entry) for entry in result.headroom],
            }
        )


def _hashes(workspace: Workspace) -> list[Any]:
    return [workspace.graph.sha256, workspace.graph.external_sha256]


def _from_json(record: dict[str, Any]) -> ShardResult:
    inputs = [InputResult(**one) for one in record["inputs"]]
    headroom = [Headroom(**entry) for entry in record["headroom"]]
    return ShardResult(inputs, np.array(record["correct"]), record["warnings"], headroom)
