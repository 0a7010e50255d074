"""The pinned run of stacked inputs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from nnbounds.analysis.faults import Fault, FaultWatch
from nnbounds.analysis.options import Effort
from nnbounds.analysis.prepared import Prepared
from nnbounds.backends.pinned import PINNED
from nnbounds.backends.rounded import ROUNDED
from nnbounds.frontend.input_set import Stacked
from nnbounds.ir.evaluate import Observer, evaluate
from nnbounds.ir.program import Binding


@dataclass(frozen=True, eq=False)
class WatchedRun:
    outputs: Mapping[str, np.ndarray]
    faults: list[Fault | None]
    warnings: list[str]


def run_pinned(
    prepared: Prepared, inputs: Stacked, effort: Effort, observe: Observer | None = None
) -> dict[str, np.ndarray]:
    """The outputs in their carrier types, with an entry on axis 0 for each input."""
    rules = ROUNDED if effort.backend == "rational" else PINNED
    outputs = evaluate(prepared.stacked(inputs.count).program, rules, inputs.arrays, observe)
    return {name: np.broadcast_to(x, (inputs.count, *x.shape[1:])) for name, x in outputs.items()}


def run_watched(prepared: Prepared, inputs: Stacked, effort: Effort) -> WatchedRun:
    runnable = prepared.stacked(inputs.count)
    watch = FaultWatch(runnable.fault_rules, inputs.count)
    outputs = run_pinned(prepared, inputs, effort, watch)
    watch.finish(runnable.program, outputs)
    return WatchedRun(outputs, watch.first, [_rounded_to_infinity(cast) for cast in watch.infinite_constants])


def _rounded_to_infinity(cast: Binding) -> str:
    return f"a constant that {cast.source} reads rounds to infinity in {cast.var.dtype.name}"
