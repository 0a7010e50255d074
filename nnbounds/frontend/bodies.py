"""Reading a graph's nodes, with those nested in them: the branches of If, and the bodies of local functions."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import MappingProxyType

import numpy as np
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto

from nnbounds.errors import ModelError
from nnbounds.frontend.custom import CUSTOM
from nnbounds.frontend.limits import DEEPEST_NESTING, MOST_NODES
from nnbounds.frontend.nodes import (
    STANDARD_DOMAINS,
    Body,
    Node,
    is_supported,
    operator_name,
    opset_conflict,
    read_node,
    source_of,
    text,
)
from nnbounds.frontend.refusals import unsupported_operators
from nnbounds.frontend.sorting import in_order
from nnbounds.frontend.tensors import TensorReader
from nnbounds.ir.program import Source

_BRANCHES = ("then_branch", "else_branch")


@dataclass(frozen=True)
class _Place:
    """Where a list of nodes stands."""

    opset: int
    call: Source | None = None
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)
    """The attributes of the call, for the function's nodes to refer to."""


class NodeReader:
    def __init__(self, model: ModelProto, opset: int, tensors: TensorReader) -> None:
        """Check the limits, and name every unsupported operator in one message."""
        self._graph, self._opset, self._tensors = model.graph, opset, tensors
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self._surveyed: dict[tuple[int, int, int], Counter[str | None]] = {}
        counts = self._survey(model.graph.node, opset, 0)
        if missing := {name: count for name, count in counts.items() if name is not None}:
            raise ModelError(unsupported_operators(missing, opset))

    def read(self, given: Collection[str]) -> tuple[Node, ...]:
        return in_order([self._node(proto, _Place(self._opset)) for proto in self._graph.node], given)

    def _function(self, proto: NodeProto, opset: int) -> FunctionProto | None:
        function = self._functions.get((proto.domain, proto.op_type, proto.overload))
        return None if function is None or is_supported(proto, opset) else function

    def _survey(self, protos: Sequence[NodeProto], opset: int, depth: int) -> Counter[str | None]:
        """How often each unsupported operator is used, and under None how many other nodes there are."""
        if depth > DEEPEST_NESTING:
            raise ModelError(f"functions and branches are recursive, or nested over the limit of {DEEPEST_NESTING}")
        counts: Counter[str | None] = Counter()
        for proto in protos:
            function = self._function(proto, opset)
            if function is not None:
                key = (id(function), _opset_of(function, opset), depth + 1)
                if key not in self._surveyed:
                    self._surveyed[key] = self._survey(function.node, *key[1:])
                counts.update(self._surveyed[key])
            known = function is not None or _is_if(proto) or is_supported(proto, opset)
            counts[None if known else operator_name(proto)] += 1
            for attribute in proto.attribute:
                if attribute.HasField("g"):
                    counts.update(self._survey(attribute.g.node, opset, depth + 1))
        if counts.total() > MOST_NODES:
            raise ModelError(
                f"the model is over the limit of {MOST_NODES:,} nodes, counting each function call in full"
            )
        return counts

    def _node(self, proto: NodeProto, place: _Place) -> Node:
        source = source_of(proto)
        if place.call:
            module = source.module or place.call.module
            source = replace(source, node=f"{place.call.node}/{source.node.removeprefix('/')}", module=module)
        attributes = list(_resolved(proto, source, place))
        if _is_if(proto):
            return self._if(proto, source, attributes, place)
        if (function := self._function(proto, place.opset)) is not None:
            return self._call(proto, source, attributes, function, place)
        warnings = opset_conflict(proto, source, place.opset, self._opset)
        if (proto.domain, proto.op_type, proto.overload) in self._functions and operator_name(proto) not in CUSTOM:
            warnings += ("the model has a function of this name, but the operator is used, as in onnxruntime",)
        node = read_node(proto, source, attributes, place.opset, self._tensors)
        return replace(node, warnings=node.warnings + warnings) if warnings else node

    def _if(self, proto: NodeProto, source: Source, attributes: list[AttributeProto], place: _Place) -> Node:
        graphs = {attribute.name: attribute.g for attribute in attributes if attribute.HasField("g")}
        if len(attributes) != 2 or graphs.keys() != set(_BRANCHES) or len(proto.input) != 1 or not proto.input[0]:
            raise ModelError(f"{source} must have one input, a then_branch and an else_branch")
        if any(graph.input or len(graph.output) != len(proto.output) for graph in graphs.values()):
            raise ModelError(f"the branches of {source} must have no inputs, and as many outputs as it has")
        branches = tuple(self._branch(graphs[name], place) for name in _BRANCHES)
        captured = dict.fromkeys(name for branch in branches for name in branch.inputs)
        return Node(source, None, (text(proto.input[0]), *captured), tuple(map(text, proto.output)), {}, branches)

    def _branch(self, graph: GraphProto, place: _Place) -> Body:
        """Its inputs are the tensors that it reads from outside."""
        weights = read_weights(graph, self._tensors)
        nodes = [self._node(proto, place) for proto in graph.node]
        outputs = tuple(text(output.name) for output in graph.output)
        own = {"", *weights, *(name for node in nodes for name in node.outputs)}
        read = dict.fromkeys((*(name for node in nodes for name in node.inputs), *outputs))
        inputs = tuple(name for name in read if name not in own)
        return Body(inputs, weights, in_order(nodes, {*inputs, *weights}), outputs)

    def _call(
        self, proto: NodeProto, source: Source, attributes: list[AttributeProto], function: FunctionProto, place: _Place
    ) -> Node:
        if len(proto.input) > len(function.input) or len(proto.output) > len(function.output):
            raise ModelError(f"{source} has more inputs or outputs than its function")
        arguments = {attribute.name: attribute for attribute in (*function.attribute_proto, *attributes)}
        inside = _Place(_opset_of(function, place.opset), source, arguments)
        inputs, outputs = tuple(map(text, function.input)), tuple(map(text, function.output[: len(proto.output)]))
        nodes = in_order([self._node(node, inside) for node in function.node], set(inputs))
        body = Body(inputs, {}, nodes, outputs)
        return Node(source, None, tuple(map(text, proto.input)), tuple(map(text, proto.output)), {}, (body,))


def read_weights(
    graph: GraphProto, tensors: TensorReader, apart: Mapping[int, bytes] = MappingProxyType({})
) -> dict[str, np.ndarray]:
    """`apart` has the `raw_data` of some initializers, by their positions."""
    if graph.sparse_initializer:
        raise ModelError(f"the sparse initializer {graph.sparse_initializer[0].values.name!r} is unsupported")
    owners = {}
    for tensor in graph.initializer:
        name = text(tensor.name)
        if name in owners:
            raise ModelError(f"initializer {name!r} is defined twice")
        owners[name] = tensor
    titled = [(tensor, f"initializer {name!r}") for name, tensor in owners.items()]
    tensors.require_room([each for at, each in enumerate(titled) if at not in apart])
    return {name: tensors.read(*titled[at], apart.get(at)) for at, name in enumerate(owners)}


def _is_if(proto: NodeProto) -> bool:
    return proto.op_type == "If" and proto.domain in STANDARD_DOMAINS


def _opset_of(function: FunctionProto, outer: int) -> int:
    return next((entry.version for entry in function.opset_import if entry.domain in STANDARD_DOMAINS), outer)


def _resolved(proto: NodeProto, source: Source, place: _Place) -> Iterator[AttributeProto]:
    """The node's attributes, with the caller's values for references. One that the caller omits is omitted."""
    for attribute in proto.attribute:
        if not attribute.ref_attr_name:
            yield attribute
        elif place.call is None:
            raise ModelError(f"attribute {attribute.name!r} of {source} is a reference outside a function")
        elif attribute.ref_attr_name in place.arguments:
            value = AttributeProto()
            value.CopyFrom(place.arguments[attribute.ref_attr_name])
            if value.HasField("g"):
                raise ModelError(f"attribute {attribute.name!r} of {source} is a graph argument, which is unsupported")
            value.name = attribute.name
            yield value
