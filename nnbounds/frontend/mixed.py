"""Giving each node of a model its own float type, with a Cast wherever two types meet.

The model's inputs and outputs, and the outputs of each If, keep their names and types.
"""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from onnx import ModelProto, NodeProto, defs, helper, numpy_helper

from nnbounds.frontend.flags import SIZE_READERS
from nnbounds.frontend.flat import FlatModel, Names, all_nodes, graph_of
from nnbounds.frontend.graph import Graph
from nnbounds.frontend.nodes import STANDARD_DOMAINS, Node
from nnbounds.frontend.tensors import type_name
from nnbounds.semantics.formats import FLOAT16, Format, is_float

_TYPED_BY_ATTRIBUTE = frozenset({"Cast", "ConstantOfShape"})

Rounding = Callable[[np.ndarray, np.dtype], np.ndarray]


@dataclass(frozen=True, eq=False)
class NodeTypes:
    types: Mapping[str, np.dtype]
    """By node, the type of all its float tensors. Other nodes stay as stored."""
    substitutes: Mapping[str, np.ndarray]
    """By tensor, what a node that has the array's type gets in place of a constant, or of a ConstantOfShape's value."""


@dataclass(frozen=True, eq=False)
class Mixed:
    """Weights are still as stored, behind Cast nodes, so that their rounding can be seen."""

    model: ModelProto
    graph: Graph
    casts: Mapping[str, str]
    """For each Cast node that was added, the tensor of the flat model that it converts."""

    def parts(self, rounded: Rounding | None) -> tuple[ModelProto, dict[str, np.ndarray]]:
        """The model and the weights that it reads. With `rounded`, these are converted in place of their Casts."""
        weights, model = dict(self.graph.weights), ModelProto()
        model.CopyFrom(self.model)
        model.graph.ClearField("node")
        reads = Counter(name for node in all_nodes(self.graph.nodes) for name in node.inputs)
        reads.update(self.graph.outputs)
        for node in self.model.graph.node:
            if rounded and node.name in self.casts and node.input[0] in weights:
                dtype = helper.tensor_dtype_to_np_dtype(node.attribute[0].i)
                weights[node.output[0]] = rounded(weights[node.input[0]], dtype)
                reads[node.input[0]] -= 1
            else:
                model.graph.node.append(node)
        return model, {name: value for name, value in weights.items() if reads[name]}


def mixed(flat: FlatModel, dtypes: Mapping[str, np.dtype], assigned: NodeTypes) -> Mixed:
    """`dtypes` are the stored types of the tensors that the assigned nodes read and make."""
    mixing = _Mixing(flat, dtypes, assigned)
    nodes = mixing.converted(flat.graph.nodes, flat.graph.outputs, {})
    model = ModelProto()
    model.CopyFrom(flat.model)
    model.graph.ClearField("node")
    model.graph.node.extend([*mixing.weight_casts, *nodes])
    return Mixed(model, graph_of(model, mixing.weights, flat.graph), mixing.casts)


def can_take(node: NodeProto, format: Format, dtypes: Mapping[str, np.dtype], opset: int) -> bool:
    """Whether the operator's schema lets all the node's float tensors have this format."""
    if not defs.has("Cast", opset) or not _allows(defs.get_schema("Cast", opset), "T2", format):
        return False
    if node.domain not in STANDARD_DOMAINS or not defs.has(node.op_type, opset):
        # onnxruntime's fused operators take float16. Outputs 1 and 2 of its norms are float32 whatever the rest is.
        return format == FLOAT16 and not any(is_float_in(dtypes, name) for name in node.output[1:3])
    schema = defs.get_schema(node.op_type, opset)
    read, made = (
        {formals[min(at, len(formals) - 1)].type_str for at, name in enumerate(names) if is_float_in(dtypes, name)}
        for formals, names in ((schema.inputs, node.input), (schema.outputs, node.output))
    )
    follows = made <= read or node.op_type in _TYPED_BY_ATTRIBUTE
    return follows and all(_allows(schema, parameter, format) for parameter in read | made)


def is_float_in(dtypes: Mapping[str, np.dtype], tensor: str) -> bool:
    return tensor in dtypes and is_float(dtypes[tensor])


def _allows(schema: defs.OpSchema, parameter: str, format: Format) -> bool:
    allowed = {constraint.type_param_str: constraint.allowed_type_strs for constraint in schema.type_constraints}
    return f"tensor({type_name(helper.np_dtype_to_tensor_dtype(format.dtype))})" in allowed.get(parameter, [parameter])


_Versions = dict[tuple[str, np.dtype], str]
"""The name under which a tensor is in scope with a type."""


class _Mixing:
    def __init__(self, flat: FlatModel, dtypes: Mapping[str, np.dtype], assigned: NodeTypes) -> None:
        self.flat, self.dtypes, self.assigned = flat, dtypes, assigned
        self.weights = dict(flat.graph.weights)
        made = (name for node in flat.protos.values() for name in node.output)
        self.names = Names({*flat.graph.inputs, *self.weights, *flat.protos, *made})
        self.made: dict[str, tuple[str, np.dtype]] = {}
        """The name and type that each node's float result now has."""
        self.weight_versions: _Versions = {}
        self.weight_casts: list[NodeProto] = []
        self.casts: dict[str, str] = {}

    def converted(self, nodes: Sequence[Node], exits: Collection[str], outer: _Versions) -> list[NodeProto]:
        """The nodes of one graph, whose outputs are `exits`."""
        versions, result = dict(outer), list[NodeProto]()
        for node in nodes:
            proto = NodeProto()
            proto.CopyFrom(self.flat.protos[node.source.node])
            dtype = self.assigned.types.get(proto.name)
            any_type = proto.op_type in SIZE_READERS or (proto.op_type == "Cast" and self._casts_anyway(node))
            for at, name in enumerate(proto.input):
                if any_type:
                    proto.input[at] = self.made.get(name, (name,))[0]
                elif is_float_in(self.dtypes, name):
                    proto.input[at] = self._read(name, dtype or self.dtypes[name], versions, result)
            self._set_attributes(proto, node, dtype, versions)
            result.append(proto)
            for at, name in enumerate(node.outputs):
                if dtype is None or not is_float_in(self.dtypes, name) or dtype == self.dtypes[name]:
                    continue
                if name in exits:
                    proto.output[at] = self.names.fresh(f"{name}_{dtype.name}")
                    result.append(self._cast(name, proto.output[at], name, self.dtypes[name]))
                    versions[name, self.dtypes[name]] = name
                self.made[name] = proto.output[at], dtype
        return result

    def _casts_anyway(self, cast: Node) -> bool:
        """A Cast to a float needs no other before it, unless it reads a weight: that is to be stored converted."""
        return is_float_in(self.dtypes, cast.outputs[0]) and cast.inputs[0] not in self.weights

    def _set_attributes(self, proto: NodeProto, node: Node, dtype: np.dtype | None, versions: _Versions) -> None:
        if node.bodies:
            for attribute in proto.attribute:
                body = node.bodies[attribute.name == "else_branch"]
                attribute.g.ClearField("node")
                attribute.g.node.extend(self.converted(body.nodes, body.outputs, versions))
        elif proto.op_type in _TYPED_BY_ATTRIBUTE and is_float_in(self.dtypes, node.outputs[0]):
            dtype = dtype or self.dtypes[node.outputs[0]]
            if proto.op_type == "Cast":
                next(a for a in proto.attribute if a.name == "to").i = helper.np_dtype_to_tensor_dtype(dtype)
                return
            value = self._substitute(node.outputs[0], dtype)
            with np.errstate(over="ignore", under="ignore"):
                value = fill_value(node).astype(dtype) if value is None else value
            proto.ClearField("attribute")
            proto.attribute.append(helper.make_attribute("value", numpy_helper.from_array(value)))

    def _substitute(self, name: str, dtype: np.dtype) -> np.ndarray | None:
        value = self.assigned.substitutes.get(name)
        return value if value is not None and value.dtype == dtype else None

    def _read(self, name: str, dtype: np.dtype, versions: _Versions, nodes: list[NodeProto]) -> str:
        """The tensor in `dtype`. A Cast is added to `nodes` if none is in scope."""
        held, held_type = self.made.get(name, (name, self.dtypes[name]))
        substitute = None
        if name in self.weights:
            versions, nodes, substitute = self.weight_versions, self.weight_casts, self._substitute(name, dtype)
        if held_type == dtype and substitute is None:
            return held
        if (name, dtype) not in versions:
            version = versions[name, dtype] = self.names.fresh(f"{name}_{dtype.name}")
            if substitute is None:
                nodes.append(self._cast(name, held, version, dtype))
            else:
                self.weights[version] = substitute
        return versions[name, dtype]

    def _cast(self, tensor: str, operand: str, result: str, dtype: np.dtype) -> NodeProto:
        name = self.names.fresh(f"{tensor}_to_{dtype.name}")
        self.casts[name] = tensor
        return helper.make_node("Cast", [operand], [result], name, to=helper.np_dtype_to_tensor_dtype(dtype))


def fill_value(node: Node) -> np.ndarray:
    """Of a ConstantOfShape."""
    return np.asarray(node.attributes.get("value", np.float32(0))).reshape(1)
