"""Keeping finished shards in a journal."""

from __future__ import annotations

import math
from dataclasses import asdict
from pathlib import Path
from typing import Any, get_args

import numpy as np

from nnbounds.certificate.claims import InputResult, Verdict
from nnbounds.certificate.diagnosis import Headroom
from nnbounds.engine.options import Effort
from nnbounds.engine.parallel.cluster import installed_version
from nnbounds.engine.parallel.journal import Journal
from nnbounds.engine.prepared import Workspace
from nnbounds.engine.shard import ShardResult
from nnbounds.engine.task import Task
from nnbounds.errors import UsageError


class ShardJournal:
    def __init__(self, path: Path, workspace: Workspace, task: Task, effort: Effort) -> None:
        claims, arithmetic = task.claims, task.claims.arithmetic
        subject = {
            "the version of nnbounds": installed_version(),
            "the model": _hashes(workspace),
            "the reference": task.reference and _hashes(task.reference),
            "the inputs": task.inputs.values_sha256(),
            "the labels": task.labels and task.labels.values_sha256(),
            "the formats": [x and x.name for x in (arithmetic.format, arithmetic.accumulate)],
            "the nodes kept in float32": arithmetic.keep_float32,
            "the treatment of constants": arithmetic.constants,
            "the tolerance": claims.tolerance and asdict(claims.tolerance),
            "the padding": claims.padding and asdict(claims.padding),
            "the top k": claims.top_k,
            "the profile": (claims.profile or claims.kernels).to_json(),
            "the precision limit": effort.max_bits,
        }
        self._journal = Journal(path, subject)

    def results(self) -> dict[tuple[int, int], ShardResult]:
        """By their first input and their count."""
        try:
            found = [_from_json(record) for record in self._journal.records()]
            return {result.span: result for result in found}
        except (TypeError, KeyError, IndexError, ValueError, OverflowError, RecursionError):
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
    correct, warnings = record["correct"], record["warnings"]
    indices = [one.index for one in inputs]
    well_formed = (
        all(map(_is_result, inputs))
        and indices == list(range(indices[0], indices[0] + len(inputs)))
        and all(map(_is_headroom, headroom))
        and [type(count) for count in correct] == [int] * 4
        and all(0 <= count <= correct[-1] for count in correct)
        and isinstance(warnings, list)
        and all(isinstance(warning, str) for warning in warnings)
    )
    if not well_formed:
        raise ValueError
    return ShardResult(inputs, np.array(correct, np.int64), warnings, headroom)


def _is_result(one: InputResult) -> bool:
    """As the certificate's schema asks, which would take longer to apply than many inputs take to certify."""
    answers = one.argmax_stable, one.within_tolerance, one.top_k_stable
    return (
        type(one.index) is int
        and one.verdict in get_args(Verdict)
        and (isinstance(one.first_fault, str) if one.verdict in ("overflow", "nan") else one.first_fault is None)
        and isinstance(one.reason, str | None)
        and all(isinstance(flag, bool) for flag in (one.outputs_finite, one.tight))
        and all(isinstance(answer, bool | None) for answer in answers)
        and isinstance(one.output_errors, dict)
        and all(bound is None or _is_magnitude(bound) for bound in (one.max_error, *one.output_errors.values()))
    )


def _is_headroom(entry: Headroom) -> bool:
    names, sizes = (entry.node, entry.op_type, entry.module, entry.format), (entry.largest, entry.limit)
    return all(isinstance(name, str) for name in names) and all(_is_magnitude(size) and size > 0 for size in sizes)


def _is_magnitude(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= float(value) < math.inf
