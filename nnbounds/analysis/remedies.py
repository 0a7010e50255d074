"""Trying the options that might remove a fault, so that none is advised that fails or that ruins the outputs.

A trial is a float run of a few inputs, set beside a run in a wider format. It is evidence, and no proof.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

import numpy as np

from nnbounds.certificate.claims import HARMLESS_RATIO
from nnbounds.engine.gates import signal
from nnbounds.engine.options import Effort
from nnbounds.engine.pinned_run import WatchedRun, run_watched
from nnbounds.engine.prepared import Workspace
from nnbounds.engine.shard import Shard
from nnbounds.engine.task import Task
from nnbounds.errors import NNBoundsError
from nnbounds.ir.program import Source
from nnbounds.semantics.formats import FLOAT32, FLOAT64, Arithmetic, format_named
from nnbounds.semantics.kernels import PINNED, Kernels

Option = Literal["constants", "accumulate", "keep_float32", "format", "kernels", "allow_absorbed"]

_MOST_INPUTS = 8
_MOST_MULTIPLY_ADDS = 2 * 10**10
"""For one trial. A large model is tried on fewer inputs."""
_MOST_MODULES = 6
"""A longer pattern than this is work for `fix`."""


@dataclass(frozen=True)
class Tried:
    option: Option
    value: str
    outcome: Literal["works", "faults", "wrong"]
    inputs: int
    """How many were tried."""
    share: float = 0.0
    """The largest change from the wider run, over the largest value in its row."""


class Remedies:
    def __init__(self, workspace: Workspace, task: Task, effort: Effort, faulty: Sequence[int]) -> None:
        """`faulty` are the inputs that meet a fault. They are tried before the others."""
        self.workspace, self.task, self.effort = workspace, task, effort
        self._others = [*faulty[:_MOST_INPUTS], *range(min(len(task.inputs), _MOST_INPUTS))]
        self._shard, self._wider = cache(self._one_input), cache(self._wider_outputs)

    def tried(self, index: int, options: Sequence[tuple[Option, str]], at: Source) -> Iterator[Tried]:
        """In turn, up to the first that works. `at` is where input `index` meets its fault."""
        work = self.task.prepare(self.workspace, self._shard(index).inputs.shapes).program.multiply_adds
        inputs = list(dict.fromkeys([index, *self._others]))[: min(_MOST_INPUTS, 1 + _MOST_MULTIPLY_ADDS // (work + 1))]
        for option, value in options:
            try:
                found = self._keeping(inputs, at) if option == "keep_float32" else self._try(inputs, option, value)[0]
            except NNBoundsError:  # the model cannot be run so
                continue
            yield found
            if found.outcome == "works" and option != "allow_absorbed":
                return

    def _keeping(self, inputs: Sequence[int], at: Source | None) -> Tried:
        """Each fault that comes next adds its module."""
        patterns = [own] if (own := self.task.claims.arithmetic.keep_float32) else []
        found = Tried("keep_float32", "", "faults", len(inputs))
        for _ in range(_MOST_MODULES):
            if at is None or _pattern(at) in patterns:
                break
            patterns.append(_pattern(at))
            found, at = self._try(inputs, "keep_float32", "|".join(patterns))
        return found

    def _try(self, inputs: Sequence[int], option: Option, value: str) -> tuple[Tried, Source | None]:
        """Also the node of the fault, if one remains."""
        claims, share = self.task.claims, 0.0
        arithmetic, kernels = _changed(claims.arithmetic, option, value), claims.kernels
        for index in inputs:
            run = self._run(index, arithmetic, PINNED if option == "kernels" else kernels)
            if (fault := run.faults[0]) and (option != "allow_absorbed" or run.wrapped[0]):
                return Tried(option, value, "faults", len(inputs)), fault.binding.source
            share = max(share, self._change(index, run.outputs))
            if share > 1 / HARMLESS_RATIO:
                return Tried(option, value, "wrong", len(inputs), share), None
        return Tried(option, value, "works", len(inputs), share), None

    def _change(self, index: int, outputs: Mapping[str, np.ndarray]) -> float:
        share = 0.0
        for name, wide in self._wider(index).items():
            own, wide = outputs[name].astype(np.float64), wide.astype(np.float64)
            counted = self._shard(index).counted(name, own.shape[1:])
            sizes = signal(np.where(counted & np.isfinite(wide), np.abs(wide), 0), wide, by_row=True)
            with np.errstate(all="ignore"):
                shares = np.nan_to_num(np.abs(own - wide) / sizes, nan=np.inf, posinf=np.inf)
            share = max(share, float(np.where(counted & (own != wide), shares, 0).max(initial=0)))
        return share

    def _one_input(self, index: int) -> Shard:
        return self.task.alone(self.workspace, index)[1]

    def _wider_outputs(self, index: int) -> Mapping[str, np.ndarray]:
        """In float32 at least, and in float64 if that meets a fault."""
        run = self._run(index, Arithmetic(FLOAT32 if self._is_stored_in_half(index) else None), PINNED)
        return (self._run(index, Arithmetic(FLOAT64), PINNED) if run.faults[0] else run).outputs

    def _is_stored_in_half(self, index: int) -> bool:
        program = self.workspace.prepare(self._shard(index).inputs.shapes, Arithmetic()).program
        return any(var.dtype.name in ("float16", "bfloat16") for var in program.varying)

    def _run(self, index: int, arithmetic: Arithmetic, kernels: Kernels) -> WatchedRun:
        inputs = self._shard(index).inputs
        return run_watched(self.workspace.prepare(inputs.shapes, arithmetic, kernels=kernels), inputs, self.effort)


def _changed(arithmetic: Arithmetic, option: Option, value: str) -> Arithmetic:
    match option:
        case "constants":
            return replace(arithmetic, constants="clamp")
        case "accumulate":
            return replace(arithmetic, accumulate=format_named(value), or_wider=False)
        case "keep_float32":
            return replace(arithmetic, keep_float32=value)
        case "format":
            return replace(arithmetic, format=format_named(value))
    return arithmetic


def _pattern(source: Source) -> str:
    """The node's module in every layer."""
    own = re.sub(r"(?<=\\\.)\d+(?=\\\.|/|$)", r"\\d+", re.escape(source.module)) + "$"
    return own if source.module else f"^{re.escape(source.node)}$"
