"""A program is a flat list of bindings, `var = op(args, params)`, each made once and used later."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from nnbounds.ir.primitives import BOOL, COMPOSITE, INT64, PRIMITIVES, Primitive, Var
from nnbounds.mappings import weights_behind
from nnbounds.semantics.order import CHAIN, Order
from nnbounds.semantics.tensor_cores import TensorCore

__all__ = ["BOOL", "INT64", "Binding", "NodeWarning", "Program", "ProgramPair", "Source", "Var"]

_LARGE = 1 << 16


@dataclass(frozen=True, slots=True)
class Source:
    """The ONNX node, graph input or initializer that a binding comes from."""

    node: str
    op_type: str
    module: str = ""
    inside: str = field(default="", compare=False)
    """The function, such as "exp", if the binding is an inner step of a runtime's approximation to one."""

    def __str__(self) -> str:
        return f"input {self.node!r}" if self.op_type == "Input" else f"node {self.node!r} ({self.op_type})"


@dataclass(frozen=True, eq=False, slots=True)
class Binding:
    var: Var
    op: str
    args: tuple[Var, ...]
    params: Mapping[str, Any]
    source: Source

    @property
    def primitive(self) -> Primitive:
        """The record of `op`, to ask for its traits."""
        return COMPOSITE if "body" in self.params else PRIMITIVES[self.op]

    @property
    def terms(self) -> int:
        """How many positions of its operands each element reads: a row's length if it is row-wise, or else 1."""
        return self.args[0].sizes[-1] if self.primitive.row_wise else 1

    @property
    def multiply_adds(self) -> int:
        """The length of each element's dot product, or 0 if it is none."""
        return self.terms if self.primitive.accumulating and self.primitive.multiplying else 0

    @property
    def order(self) -> Order:
        """The order in which an accumulating primitive adds floats. A tensor core has none, so nothing can take its
        steps for IEEE's by mistake."""
        if self.tensor_core:
            raise TypeError(f"{self.source} runs on a tensor core, which adds its terms in no order")
        return self.params.get("order", CHAIN)

    @property
    def tensor_core(self) -> TensorCore | None:
        """The one that computes this product in a float run. The real meaning ignores it."""
        return self.params.get("tensor_core")


@dataclass(frozen=True, eq=False)
class NodeWarning:
    """Something that a user should know of how a node is read, such as that runtimes read it in another way."""

    source: Source
    text: str
    where: Var | None = None
    """Booleans. If given, the warning is only for inputs whose float run makes one of them true."""

    def __str__(self) -> str:
        return f"{self.source}: {self.text}"


@dataclass(frozen=True, eq=False)
class Program:
    bindings: tuple[Binding, ...]
    outputs: Mapping[str, Var]
    tensors: Mapping[str, Var]
    """Every ONNX tensor that the program computes, by name."""
    warnings: tuple[NodeWarning, ...] = ()
    """The importer's. A program that is derived from another has none."""

    @cached_property
    def inputs(self) -> Mapping[str, Var]:
        return {b.params["name"]: b.var for b in self.bindings if b.op == "input"}

    @cached_property
    def definition(self) -> Mapping[Var, Binding]:
        return {binding.var: binding for binding in self.bindings}

    @cached_property
    def uses(self) -> Mapping[Var, list[Binding]]:
        """The bindings that read each variable, in order."""
        uses = defaultdict(list)
        for binding in self.bindings:
            for arg in dict.fromkeys(binding.args):
                uses[arg].append(binding)
        return {binding.var: uses[binding.var] for binding in self.bindings}

    @cached_property
    def varying(self) -> frozenset[Var]:
        """The variables that depend on the values of the inputs."""
        return frozenset(self.descendants(b.var for b in self.bindings if b.op == "input"))

    @cached_property
    def varying_elements(self) -> int:
        """How many elements those have."""
        return sum(math.prod(var.sizes) for var in self.varying)

    @cached_property
    def multiply_adds(self) -> int:
        """In all its matrix products."""
        return sum(math.prod(binding.var.sizes) * binding.multiply_adds for binding in self.bindings)

    @cached_property
    def scalar_steps(self) -> int:
        """One for each element of each binding, or for each of its terms if it reads a row."""
        return sum(math.prod(binding.var.sizes) * binding.terms for binding in self.bindings)

    @cached_property
    def mapped(self) -> Mapping[Var, np.ndarray]:
        """For each variable that may be a view of weights in a mapped file, those weights."""
        found = {}
        for binding in self.bindings:
            if binding.op == "constant" and weights_behind(binding.params["value"]):
                found[binding.var] = binding.params["value"]
            elif len(binding.args) == 1 and binding.args[0] in found and binding.primitive.linear:
                found[binding.var] = found[binding.args[0]]
        return found

    @cached_property
    def large(self) -> frozenset[Var]:
        """The variables whose memory is worth a thought. A symbolic axis counts as 1."""
        return frozenset(
            var for var in self.definition if math.prod(n for n in var.shape if isinstance(n, int)) >= _LARGE
        )

    @cached_property
    def schedule(self) -> tuple[Binding, ...]:
        """The bindings as they are run: a large constant waits for its first reader, since a backend may copy it."""
        waiting = {b.var: b for b in self.bindings if b.op == "constant" and b.var in self.large and self.uses[b.var]}
        if not waiting:
            return self.bindings
        order: list[Binding] = []
        for binding in [b for b in self.bindings if b.var not in waiting]:
            order += [*(waiting.pop(arg) for arg in binding.args if arg in waiting), binding]
        return tuple(order)

    def descendants(self, roots: Iterable[Var]) -> set[Var]:
        """The roots, and everything that is computed from them."""
        found = set(roots)
        for binding in self.bindings:
            if not found.isdisjoint(binding.args):
                found.add(binding.var)
        return found

    def ancestors(self, roots: Iterable[Var]) -> set[Var]:
        """The roots, and everything that they are computed from."""
        found = set(roots)
        for binding in reversed(self.bindings):
            if binding.var in found:
                found.update(binding.args)
        return found

    def returning(self, outputs: Mapping[str, Var]) -> Program:
        """The part of this program that computes `outputs`."""
        live = self.ancestors(outputs.values())
        return Program(
            tuple(binding for binding in self.bindings if binding.var in live),
            dict(outputs),
            {name: var for name, var in self.tensors.items() if var in live},
        )


@dataclass(frozen=True, eq=False)
class ProgramPair:
    """Both are lowered, with structure as constants, and have inputs and outputs of the same names and shapes.

    Inputs come in the types of `real`. Where `float` takes another float type, it reads them rounded to nearest.
    """

    float: Program
    """Its run in floats is the float side."""
    real: Program
    """Its exact meaning is the real side: the model's own, or a reference model's."""

    @staticmethod
    def of(program: Program) -> ProgramPair:
        return ProgramPair(program, program)

    @property
    def is_one_program(self) -> bool:
        """Whether the two sides can be followed together, binding by binding."""
        return self.float is self.real
