"""What the search knows of a model: which nodes may take the format, how they are wired, and what they cost."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from nnbounds.analysis.fix.groups import Roles, groups
from nnbounds.errors import UsageError
from nnbounds.frontend.flags import SIZE_READERS
from nnbounds.frontend.flat import FlatModel, all_nodes
from nnbounds.frontend.importer import import_program
from nnbounds.frontend.mixed import Mixed, NodeTypes, can_take, is_float_in, mixed
from nnbounds.frontend.nodes import Node
from nnbounds.ir.lower import lower
from nnbounds.ir.patterns import only_carries
from nnbounds.ir.program import Program, Var
from nnbounds.ir.structure import structure
from nnbounds.semantics.formats import FLOAT32, FLOAT64, Arithmetic, Format, is_float

Shapes = Mapping[str, tuple[int, ...]]


class Network:
    """Nodes and tensors go by their names in the flat model."""

    def __init__(self, flat: FlatModel, format: Format, uses: Iterable[tuple[Shapes, int]]) -> None:
        """`uses` are the shapes of the inputs, each with how many inputs have it."""
        self.flat, self.format = flat, format
        self.nodes = {node.source.node: node for node in all_nodes(flat.graph.nodes)}
        self.maker = {name: key for key, node in self.nodes.items() for name in node.outputs if name}
        self.readers: dict[str, list[str]] = defaultdict(list)
        for key, node in self.nodes.items():
            if not node.bodies and node.source.op_type not in SIZE_READERS:
                for name in node.inputs:
                    self.readers[name].append(key)
        self.dtypes: dict[str, np.dtype] = {}
        """As stored. The tensors of a branch that no input takes have none."""
        self.outputs: dict[str, Var] = {}
        self.structural: set[str] = set()
        self.multiply_adds: Counter[str] = Counter()
        self.weight_multiply_adds: Counter[str] = Counter()
        """Those of products with a matrix that does not depend on the inputs."""
        self._reached: set[str] = set()
        self._computing: set[str] = set()
        self._varying: set[str] = set()
        """The tensors outside branches that depend on the inputs."""
        self.roles = Roles()
        watched = replace(flat.graph, nodes=self._noting_types(flat.graph.nodes))
        for shapes, count in uses:
            self._survey(import_program(watched, shapes), count)
        floating = [
            key for key in self.nodes if key in self._reached and self.floats(key) and key not in self.structural
        ]
        self.free = frozenset(
            key for key in floating if can_take(flat.protos[key], format, self.dtypes, flat.graph.opset)
        )
        """The nodes that the search decides on."""
        self.unsupported = frozenset(floating) - self.free
        if self.unsupported and not self.free:
            raise UsageError(
                f"no node of the model can take {format.name} at its opset, {flat.graph.opset}: "
                "export it again at a later one, or convert it with onnx.version_converter"
            )
        self._costs = self._shares()
        varying = self._varying | {name for name, node in self.maker.items() if node in self.roles.varying}
        found = groups(self.nodes, self.maker, self.roles, {x for x in varying if is_float_in(self.dtypes, x)})
        self.groups = {node: frozenset(group & self.free) for group in found for node in group}
        """For each node of a norm or softmax, the free nodes of that."""

    def whole(self, nodes: Iterable[str]) -> set[str]:
        """These nodes, with the rest of their norms and softmaxes."""
        return {member for node in nodes for member in self.groups.get(node, (node,))}

    def floats(self, node: str) -> list[str]:
        """The float tensors that a node reads and makes."""
        own = self.nodes[node]
        if own.bodies or own.source.op_type in SIZE_READERS:
            return []
        return [name for name in (*own.inputs, *own.outputs) if is_float_in(self.dtypes, name)]

    def variant(self, kept: Collection[str], substitutes: Mapping[str, np.ndarray]) -> Mixed:
        """A kept node has float32, or stays as stored if it has float64."""
        types = {key: self.format.dtype for key in self.free if key not in kept}
        for key in kept:
            if all(self.dtypes[name] != FLOAT64.dtype for name in self.floats(key)):
                types[key] = FLOAT32.dtype
        return mixed(self.flat, self.dtypes, NodeTypes(types, substitutes))

    def around(self, tensor: str) -> set[str]:
        """The free nodes that hold a tensor."""
        return {self.maker.get(tensor, ""), *self.readers[tensor]} & self.free

    def onward(self, tensors: Iterable[str]) -> set[str]:
        """The free nodes that would round these tensors: their readers, and on through nodes that only move them."""
        found, pending = set[str](), list(tensors)
        while pending:
            for key in self.readers[pending.pop()]:
                if key in self.free and key not in found:
                    found.add(key)
                    pending += () if key in self._computing else self.nodes[key].outputs
        return found

    def nearest_behind(self, node: str, kept: Collection[str]) -> set[str]:
        """The free nodes that are not kept and are the fewest steps behind a node, itself included."""
        level, seen = {node}, {node}
        while level and not (found := {key for key in level & self.free if key not in kept}):
            nodes = [self.nodes[key] for key in level]
            read = [name for own in nodes for name in chain(own.inputs, *(body.outputs for body in own.bodies))]
            level = {self.maker[name] for name in read if name in self.maker} - seen
            seen |= level
        return found

    def cost(self, nodes: Iterable[str]) -> float:
        """Of keeping them: their shares of the nodes, of the multiply-adds and of the weights, added."""
        return math.fsum(self._costs[key] for key in nodes)

    def _shares(self) -> dict[str, float]:
        weights = self.flat.graph.weights
        sizes = {key: sum(weights[name].size for name in self.floats(key) if name in weights) for key in self.free}
        products, stored = max(self.multiply_adds.total(), 1), max(sum(sizes.values()), 1)
        return {key: 1 / len(sizes) + self.multiply_adds[key] / products + size / stored for key, size in sizes.items()}

    def _noting_types(self, nodes: Sequence[Node]) -> tuple[Node, ...]:
        """The same nodes, which note their tensors' types when imported. A program names none inside a branch."""

        def noting(node: Node) -> Node:
            def operator(b: Any, *operands: Var | None, **attributes: Any) -> Any:
                assert node.operator is not None
                result = node.operator(b, *operands, **attributes)
                made = [result] if isinstance(result, Var) else result
                pairs = (*zip(node.inputs, operands, strict=True), *zip(node.outputs, made, strict=False))
                self.dtypes.update({name: var.dtype for name, var in pairs if name and var})
                self._reached.add(node.source.node)
                return result

            bodies = tuple(replace(body, nodes=self._noting_types(body.nodes)) for body in node.bodies)
            return replace(node, bodies=bodies) if bodies else replace(node, operator=operator)

        return tuple(map(noting, nodes))

    def _survey(self, program: Program, count: int) -> None:
        self.outputs.update(program.outputs)
        self._varying.update(name for name, var in program.tensors.items() if var in program.varying)
        # The operands of a Range decide a size, so they are structure even where it gives floats.
        ranges = [b for b in program.bindings if b.source.op_type == "Range"]
        limits = [program.tensors[x] for b in ranges for x in self.nodes[b.source.node].inputs if x in program.tensors]
        feeding = program.ancestors([*(b.var for b in (*structure(program), *ranges)), *limits])
        self.structural.update(self._node_of(program, var) for var in feeding)
        lowered = lower(program, Arithmetic())
        self.roles.note(lowered)
        for binding in lowered.bindings:
            if not is_float(binding.var.dtype) or only_carries(binding) or binding.op == "select":
                continue
            self._computing.add(self._node_of(lowered, binding.var))
            if binding.op == "matmul":
                work = count * math.prod(binding.var.sizes) * binding.terms
                self.multiply_adds[binding.source.node] += work
                if not lowered.varying.issuperset(binding.args):
                    self.weight_multiply_adds[binding.source.node] += work

    @staticmethod
    def _node_of(program: Program, var: Var) -> str:
        """An input or a weight may have the name of a node, and is none."""
        source = program.definition[var].source
        return "" if source.op_type in ("Input", "Initializer") else source.node
