"""A runtime whose outputs and tensors were saved."""

from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np

from nnbounds.analysis.compare.observed import judgeable
from nnbounds.arith.directed import plus, times
from nnbounds.engine.shard import Shard
from nnbounds.frontend.graph import Graph
from nnbounds.inputs.decimals import Decimals
from nnbounds.inputs.recorded import MixedBatch, SavedTensors, read_outputs
from nnbounds.ir.program import Program
from nnbounds.semantics.float_side import RecordedOutputs
from nnbounds.semantics.formats import FLOAT64


class SavedRuntime:
    collects = False

    def __init__(self, saved: SavedTensors, file: tuple[Path, str] | None) -> None:
        self.name, self.notes, self.saved = saved.name, saved.notes, saved
        self.file = file
        """The path and the SHA-256, if a file holds this runtime's results and no other's."""

    def outputs(self, shard: Shard, program: Program) -> RecordedOutputs:
        return self._recorded(shard, program, program.outputs)

    def tensors(self, shard: Shard, program: Program) -> RecordedOutputs:
        return self._recorded(shard, program, judgeable(program))

    def _recorded(self, shard: Shard, program: Program, names: Iterable[str]) -> RecordedOutputs:
        tensors, misprint = {}, {}
        for name in filter(self.saved.supplied.__contains__, names):
            indices = range(shard.first, shard.first + shard.inputs.count)
            try:
                values, misprints = zip(*(self.saved.one(program, name, index) for index in indices), strict=True)
            except MixedBatch:
                self.notes.append(f"{self.name} holds inner tensors that mix its inputs' rows, and are left out")
                continue
            tensors[name] = np.stack(values)
            if any(x is not None for x in misprints):
                misprint[name] = np.stack([np.zeros(values[0].shape) if x is None else x for x in misprints])
        return RecordedOutputs(self.name, tensors, misprint)


def saved_runtimes(name: str, source: Any, graph: Graph, count: int) -> list[SavedRuntime]:
    """One, unless a file has the results of several runners."""
    saved, sha256 = read_outputs(source)
    each = [(f"{name} ({runner})", own) for runner, own in saved.runners] or [(name, saved)]
    file = (source, sha256) if sha256 and not saved.runners else None
    return [SavedRuntime(SavedTensors(title, own, graph, count, _misprint), file) for title, own in each]


def _misprint(text: Decimals, values: np.ndarray) -> np.ndarray:
    """A unit in the last digit, plus the rounding of reading it.

    Trailing zeros may have been dropped, so each number is taken to be as exact as the array's longest: in decimal
    places or in significant digits, whichever says less.
    """
    numbers = [Decimal(one) for one in text.texts]
    finite = [number for number in numbers if number.is_finite()]
    places = min(int(number.as_tuple().exponent) for number in finite)
    digits = max(len(number.as_tuple().digits) for number in finite)
    last = [max(places, number.adjusted() + 1 - digits) if number else places for number in numbers]
    units = np.array([float(f"1e{exponent}") for exponent in last]).reshape(values.shape)
    nearest = np.array([float(number) for number in numbers]).reshape(values.shape)
    with np.errstate(all="ignore"):
        reading = plus(np.abs(nearest - values), times(np.abs(nearest), FLOAT64.unit_roundoff))
        return np.where(np.isfinite(values), plus(units, reading, FLOAT64.smallest_normal), 0.0)
