"""Cutting a lowered program at supplied tensors."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

from nnbounds.ir.program import Program, Source, Var


@dataclass(frozen=True, eq=False)
class Span:
    """The steps from supplied tensors and the model's inputs to one more tensor, which is the only output."""

    tensor: str
    program: Program

    @property
    def var(self) -> Var:
        return self.program.outputs[self.tensor]

    @property
    def source(self) -> Source:
        return self.program.definition[self.var].source

    @cached_property
    def nodes(self) -> tuple[str, ...]:
        steps = (binding for binding in self.program.bindings if binding.args and binding.source.op_type != "Input")
        return tuple(dict.fromkeys(binding.source.node for binding in steps))


def span_to(program: Program, tensor: str, cuts: Collection[str]) -> Span:
    """Each of `cuts` that it reaches becomes an input of that name."""
    root = program.tensors[tensor]
    names = {program.tensors[name]: name for name in cuts if program.tensors[name] is not root}
    needed, bindings = {root}, []
    for binding in reversed(program.bindings):
        var = binding.var
        if var not in needed:
            continue
        if var in names and binding.op != "input":
            params = {"name": names[var], "dtype": var.dtype, "shape": var.shape}
            binding = replace(binding, op="input", args=(), params=params)
        needed.update(binding.args)
        bindings.append(binding)
    inside = {name: var for name, var in program.tensors.items() if var in needed}
    return Span(tensor, Program(tuple(reversed(bindings)), {tensor: root}, inside))
