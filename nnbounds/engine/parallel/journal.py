"""Finished work, kept in a file so that an interrupted run can go on.

The first line is JSON that says what the work is about. Each later one is a SHA-256, a space and a record in JSON.
A line that an interruption or a full disk has cut short fails its hash, and its work is done again.
"""

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from nnbounds.certificate.claims import Claims, InputResult
from nnbounds.certificate.diagnosis import Headroom
from nnbounds.certificate.kernels import StoredKernels
from nnbounds.engine.options import Effort
from nnbounds.engine.prepared import Workspace
from nnbounds.engine.shard import ShardResult
from nnbounds.engine.task import Task
from nnbounds.errors import UsageError
from nnbounds.files import replacing
from nnbounds.ir.allowances import settings_met
from nnbounds.records import Record, from_json, to_json
from nnbounds.semantics.kernels import PINNED
from nnbounds.strict_json import loads

KIND = "nnbounds-resume"
VERSION = 1
"""Raise it when records change their form, or when those written before can no longer be trusted."""
_IGNORED = "the version of nnbounds"
"""Journals of nnbounds 0.1.0 have this in their subject."""
_Tally = Annotated[int, Meta(ge=0, le=2**53)]


class Journal:
    def __init__(
        self, path: Path, subject: Mapping[str, Any], serves: Callable[[str, Any], bool] = lambda name, before: False
    ) -> None:
        """`subject` names everything that the records depend on, as JSON. `serves` says whether records that were
        written with another value for one of those names are as good."""
        self.path, self._serves = path, serves
        self._header = json.loads(json.dumps({"kind": KIND, "version": VERSION, "subject": subject}))

    def records(self) -> list[Any]:
        """Those of earlier runs, if there were any."""
        try:
            with open(self.path, "rb") as stream:
                self._require_same(stream.readline())
                lines = [line.rstrip(b"\n").partition(b" ") for line in stream]
        except FileNotFoundError:
            return []
        except OSError as error:
            raise UsageError(f"cannot read {self.path}: {error.strerror}") from None
        return [loads(text) for digest, _, text in lines if digest == _digest(text)]

    def append(self, record: Any) -> None:
        if not self.path.exists():
            with replacing(self.path) as stream:
                stream.write(json.dumps(self._header).encode() + b"\n")
        text = json.dumps(record, allow_nan=False).encode()
        try:
            with open(self.path, "ab") as stream:
                stream.write(b"\n" + _digest(text) + b" " + text + b"\n")  # the first line feed ends a cut line
                stream.flush()
                os.fsync(stream.fileno())
        except OSError as error:
            raise UsageError(f"cannot write {self.path}: {error.strerror}. What it holds can be resumed") from None

    def _require_same(self, line: bytes) -> None:
        header = _header(line)
        if header is None:
            raise UsageError(f"cannot resume from {self.path}: nnbounds did not write it")
        if header.get("version") != VERSION:
            raise UsageError(f"cannot resume from {self.path}: another version of nnbounds wrote it")
        before, now = header["subject"], self._header["subject"]
        changed = [name for name in now | before if name != _IGNORED and now.get(name) != before.get(name)]
        if changed := [name for name in changed if not self._serves(name, before.get(name))]:
            raise UsageError(f"cannot resume from {self.path}, since this has changed: {', '.join(changed)}")


def discard(path: Path) -> None:
    """Remove a journal, and never a file that is something else."""
    try:
        with open(path, "rb") as stream:
            ours = _header(stream.readline(1 << 20)) is not None
        if not ours:
            raise UsageError(f"{path} is in the way: nnbounds keeps its finished work under that name")
        path.unlink()
    except FileNotFoundError:
        pass
    except OSError as error:
        raise UsageError(f"cannot remove {path}: {error.strerror}") from None


def _header(line: bytes) -> dict[str, Any] | None:
    try:
        header = json.loads(line)
    except (ValueError, RecursionError):
        return None
    ours = isinstance(header, dict) and header.get("kind") == KIND and isinstance(header.get("subject"), dict)
    return header if ours else None


def _digest(text: bytes) -> bytes:
    return hashlib.sha256(text).hexdigest().encode()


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
            "the profile": _float_side(claims),
            "the precision limit": effort.max_bits,
        }
        self._journal = Journal(path, subject, partial(_is_earlier_profile, workspace, task))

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
