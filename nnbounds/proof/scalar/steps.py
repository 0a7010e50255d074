"""A small program in the float meaning, as a list of scalar steps that each round at most once."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import reduce

import numpy as np

from nnbounds.errors import UsageError
from nnbounds.ir.flatten import ZERO, Layer, NotFlat, flatten
from nnbounds.ir.program import Binding, Program
from nnbounds.semantics.formats import FLOAT64, FORMATS, Format, is_float, is_narrow

_MOST_STEPS = 20_000


@dataclass(frozen=True)
class Scalar:
    """`op` is a primitive, or the name of a literal. An input has `ends`, and a constant has two equal ones."""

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
        if is_narrow(format.dtype):
            raise UsageError(f"{binding.source} cannot be exported: this language is given no {format.name}")
        value = binding.params["value"].flat[element].item() if op == "constant" else np.nan
        if np.isfinite(value) and float(value) == value:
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
        if binding.primitive.accumulating:
            return self._sum(binding, format, rows)
        if binding.primitive.row_wise:  # of those that give floats, the only other is the maximum
            return reduce(lambda a, b: self._added(Scalar("max", format, (a, b), node=node)), rows[0])
        return self._added(Scalar(op, format, tuple(row[0] for row in rows), node=node))

    def _sum(self, binding: Binding, format: Format, rows: list[list[int]]) -> int:
        """In the binding's order. Step 0 is zero, and adding it takes no step."""

        def step(op: str, *args: int) -> int:
            return self._added(Scalar(op, format, args, node=binding.source.node))

        def add(a: int, b: int) -> int:
            return step("add", a, b) if a and b else a or b

        def add_term(total: int, k: int) -> int:
            if not binding.primitive.multiplying:
                return add(total, rows[0][k])
            if total and binding.order.fused:
                return step("fma", rows[0][k], rows[1][k], total)
            return add(total, step("mul", rows[0][k], rows[1][k]))

        return binding.order.follow(binding.terms, 0, add_term, add)
