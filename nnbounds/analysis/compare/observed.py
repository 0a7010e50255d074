"""What another runtime computed, and collecting that from onnxruntime."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
import onnx

from nnbounds.engine.runtimes import onnxruntime
from nnbounds.engine.shard import Shard
from nnbounds.inputs.recorded import widened
from nnbounds.ir.patterns import fault_rules
from nnbounds.ir.program import Program
from nnbounds.semantics.float_side import RecordedOutputs
from nnbounds.semantics.formats import is_float


class Runtime(Protocol):
    """In what it gives, axis 0 counts the inputs of a shard. Floats are float32 or float64, whatever their format."""

    name: str
    notes: list[str]
    collects: bool
    """Whether the tensors come from another run than the outputs."""

    def outputs(self, shard: Shard, program: Program) -> RecordedOutputs:
        """As users get them."""

    def tensors(self, shard: Shard, program: Program) -> RecordedOutputs:
        """The outputs and any other tensors."""


def judgeable(program: Program) -> list[str]:
    """The tensors of a lowered program that a runtime computes, in order: no inputs, weights or structure."""
    given = fault_rules(program).stored | set(program.inputs.values())
    position = {binding.var: at for at, binding in enumerate(program.bindings)}
    names = [
        name
        for name, var in program.tensors.items()
        if name in program.outputs or (var not in given and (is_float(var.dtype) or var in program.varying))
    ]
    return sorted(names, key=lambda name: position[program.tensors[name]])


class Onnxruntime:
    """Runs the model as it stands, and again with every tensor made an output."""

    collects = True

    def __init__(self, model: Path | onnx.ModelProto, jobs: int) -> None:
        self.name = onnxruntime.title()
        self.notes: list[str] = []
        self._model, self._jobs = model, jobs
        self._plain = onnxruntime.Session(model, jobs)
        self._names: list[str] = []
        self._collecting = self._plain

    def outputs(self, shard: Shard, program: Program) -> RecordedOutputs:
        return RecordedOutputs(self.name, _run(self._plain, list(program.outputs), shard))

    def tensors(self, shard: Shard, program: Program) -> RecordedOutputs:
        names = judgeable(program)
        if not set(names) <= set(self._names):
            self._names, self._collecting = names, onnxruntime.Session(self._model, self._jobs, names)
        return RecordedOutputs(self.name, _run(self._collecting, self._collecting.readable(names), shard))


def _run(session: onnxruntime.Session, names: Sequence[str], shard: Shard) -> dict[str, np.ndarray]:
    runs = [session.run(names, shard.inputs.feeds(at)) for at in range(shard.inputs.count)]
    return {name: widened(np.stack([run[name] for run in runs])) for name in names}
