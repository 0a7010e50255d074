"""A small program in the pinned meaning, as a list of scalar steps that each round at most once."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from nnbounds.errors import UsageError
from nnbounds.ir.flatten import ZERO, Layer, NotFlat, flatten
from nnbounds.ir.program import Program
from nnbounds.semantics.formats import FLOAT64, FORMATS, Format, is_float

_MOST_STEPS = 20_000


@dataclass(frozen=True)
class Scalar:
    """`op` is a primitive, or "fma". An input has `ends`, and so has a constant, whose two are equal."""

    op: str
    format: Format
    args: tuple[int, ...] = ()
    ends: tuple[float, float] = (0.0, 0.0)
    node: str = ""


class Scalars:
    """Steps refer to earlier ones by their places in `steps`."""

    def __init__(self, program: Program, box: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> None:
        try:
            flat = flatten(program, _MOST_STEPS)
        except NotFlat as error:
            raise UsageError(f"only small programs can be exported to this language: {error}") from None
        self.box = box
        self.steps = [Scalar("constant", FLOAT64)]
        self._place = {ZERO: 0}
        for layer in flat.layers:
            for element in range(layer.own.stop - layer.own.start):
                self._place[layer.own.start + element] = self._element(layer, element)
        self.outputs = {name: [self._place[n] for n in numbers.tolist()] for name, numbers in flat.outputs.items()}

    def needed(self, roots: Iterable[int]) -> list[tuple[int, Scalar]]:
        live = set(roots)
        for place in reversed(range(len(self.steps))):
            if place in live:
                live.update(self.steps[place].args)
        return [(place, self.steps[place]) for place in sorted(live)]

    def _added(self, step: Scalar) -> int:
        self.steps.append(step)
        return len(self.steps) - 1

    def _element(self, layer: Layer, element: int) -> int:
        binding = layer.binding
        op, node, format = binding.op, binding.source.node, FORMATS.get(binding.var.dtype, FLOAT64)
        if (
            op == "constant"
            and np.isfinite(value := binding.params["value"].flat[element].item())
            and float(value) == value
        ):
            return self._added(Scalar(op, format, (), (float(value), float(value)), node))
        if not is_float(binding.var.dtype) or op in ("constant", "select") or "clamp" in binding.params:
            raise UsageError(
                f"{binding.source} cannot be exported: it needs integers, decisions, infinities or clamping"
            )
        if op == "input":
            lower, upper = (float(end.flat[element]) for end in self.box[binding.params["name"]])
            return self._added(Scalar(op, format, (), (lower, upper), node))
        if op == "literal":
            return self._added(Scalar(binding.params["name"], format, node=node))
        rows = [[self._place[n] for n in np.atleast_1d(numbers[element]).tolist()] for numbers in layer.operands]
        if op not in ("matmul", "sum", "cumsum", "reduce_max"):
            return self._added(Scalar(op, format, tuple(row[0] for row in rows), node=node))
        if op == "matmul":
            pairs = list(zip(*rows, strict=True))
            total = self._added(Scalar("mul", format, pairs[0], node=node)) if pairs else 0
            for pair in pairs[1:]:
                total = self._added(Scalar("fma", format, (*pair, total), node=node))
            return total
        total, *terms = [place for place in rows[0] if place] or [0]
        for term in terms:
            total = self._added(Scalar("max" if op == "reduce_max" else "add", format, (total, term), node=node))
        return total
