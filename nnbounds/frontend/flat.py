"""A model made ready for rewriting: functions inlined, every name unique, and every constant set apart as an array."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, helper, inliner, numpy_helper

from nnbounds.errors import ModelError
from nnbounds.files import read_bytes
from nnbounds.frontend.bodies import NodeReader, read_weights
from nnbounds.frontend.graph import Graph, unpacked
from nnbounds.frontend.nodes import Node, is_supported, operator_name, read_node, source_of, text
from nnbounds.frontend.operators.generators import constant
from nnbounds.frontend.tensors import TensorReader
from nnbounds.ir.builder import Builder
from nnbounds.ir.primitives import IllTyped


class Names:
    """Gives out names that are not taken."""

    def __init__(self, taken: set[str]) -> None:
        self.taken = taken
        self._last: dict[str, int] = {}

    def fresh(self, wanted: str) -> str:
        name = wanted
        while name in self.taken:
            self._last[wanted] = self._last.get(wanted, 1) + 1
            name = f"{wanted}_{self._last[wanted]}"
        self.taken.add(name)
        return name


@dataclass(frozen=True, eq=False)
class FlatModel:
    model: ModelProto
    """It has no initializers and no Constant nodes. Each branch of an If makes its own outputs."""
    graph: Graph
    """The same model, with all the constants as its weights."""
    protos: Mapping[str, NodeProto]
    """Every node by its name, those in branches too."""
    constant_nodes: Mapping[str, str]
    """For each weight that was a Constant node, that node."""
    original_names: Mapping[str, str]
    """For the nodes that have a name in the original graph, outside its functions."""


def flattened(graph: Graph, proto: ModelProto | None = None) -> FlatModel:
    """`graph` was read from `proto`, or else from its path."""
    model = ModelProto()
    if proto is not None:
        model.CopyFrom(proto)
    else:
        model.ParseFromString(_bytes_again(graph))
    named = {text(node.name) for node in _all_protos(model.graph.node)}
    kept_inputs = [value for value in model.graph.input if text(value.name) in graph.inputs]
    model.graph.ClearField("initializer")
    model = _inlined(model, graph)
    model.graph.ClearField("input")
    model.graph.input.extend(kept_inputs)
    flattening = _Flattening(graph)
    flattening.rewrite(model.graph, {name: name for name in (*graph.inputs, *graph.weights)}, top=True)
    model = ModelProto.FromString(model.SerializeToString())  # only a new message lets go of the old one's weights
    return FlatModel(
        model,
        graph_of(model, flattening.weights, graph),
        {node.name: node for node in _all_protos(model.graph.node)},
        flattening.constant_nodes,
        {name: old for name, old in flattening.old_names.items() if old and old in named},
    )


def graph_of(model: ModelProto, weights: Mapping[str, np.ndarray], like: Graph) -> Graph:
    """For a model without initializers that has the inputs and outputs of `like`. It has no file, and no hash."""
    nodes = NodeReader(model, like.opset, TensorReader(None)).read({*like.inputs, *weights})
    return replace(like, path=None, sha256="", external_sha256={}, weights=weights, nodes=nodes, defaults={})


def all_nodes(nodes: Sequence[Node]) -> Iterator[Node]:
    """With those in their bodies, each of which comes before its owner."""
    for node in nodes:
        for body in node.bodies:
            yield from all_nodes(body.nodes)
        yield node


def _all_protos(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _all_protos(attribute.g.node)


def _bytes_again(graph: Graph) -> bytes:
    assert graph.path is not None
    data = read_bytes(graph.path, ModelError)
    if hashlib.sha256(data).hexdigest() != graph.sha256:
        raise ModelError(f"{graph.path} has changed since it was loaded")
    return unpacked(graph.path, data)


def _inlined(model: ModelProto, graph: Graph) -> ModelProto:
    """Two calls of a function may need different formats. One that stands for a known operator is never called."""
    called = [f for f in model.functions if not is_supported(NodeProto(op_type=f.name, domain=f.domain), graph.opset)]
    model.ClearField("functions")
    if not called:
        return model
    model.functions.extend(called)
    _spell_out_defaults(model)
    # The inliner must know the weights' names, and their types if it has to convert a function's opset.
    model.graph.input.extend(
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
        for name, value in graph.weights.items()
    )
    try:
        return inliner.inline_local_functions(model, convert_version=True)
    except (RuntimeError, ValueError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise ModelError(f"cannot inline the model's functions: {error}") from None


def _spell_out_defaults(model: ModelProto) -> None:
    """The inliner overlooks the default values of a function's attributes."""
    defaults = {(f.domain, f.name, f.overload): f.attribute_proto for f in model.functions}
    for node in _all_protos([*model.graph.node, *(node for f in model.functions for node in f.node)]):
        given = {attribute.name for attribute in node.attribute}
        node.attribute.extend(
            a for a in defaults.get((node.domain, node.op_type, node.overload), ()) if a.name not in given
        )


class _Flattening:
    def __init__(self, graph: Graph) -> None:
        self.opset = graph.opset
        self.reader = TensorReader(graph.path)
        self.weights = dict(graph.weights)
        self.tensors = Names({*graph.inputs, *graph.weights})
        self.nodes = Names(set())
        self.constant_nodes: dict[str, str] = {}
        self.old_names: dict[str, str] = {}

    def rewrite(self, graph: GraphProto, outer: Mapping[str, str], top: bool = False) -> None:
        """`outer` has the new name of each tensor in scope. The top graph's tensors keep theirs."""
        weights = read_weights(graph, self.reader)
        made = [text(name) for node in graph.node for name in node.output if name]
        scope = {"": "", **outer, **{name: self.tensors.fresh(name) for name in (*weights, *made)}}
        self.weights |= {scope[name]: value for name, value in weights.items()}
        nodes = [node for node in graph.node if self._rewrite_node(node, scope)]
        if not top:
            own = {name for node in nodes for name in node.output}
            for output in graph.output:
                name = output.name = scope[text(output.name)]
                if name not in own:
                    output.name = self.tensors.fresh(name)
                    nodes.append(helper.make_node("Identity", [name], [output.name], self.nodes.fresh(output.name)))
                own.discard(name)
        for field in ("node", "initializer", "value_info"):
            graph.ClearField(field)
        graph.node.extend(nodes)

    def _rewrite_node(self, node: NodeProto, scope: Mapping[str, str]) -> bool:
        """Whether it is still a node."""
        source, old = source_of(node), text(node.name)
        node.name = self.nodes.fresh(source.node)
        self.old_names[node.name] = old
        node.input[:] = [scope[text(name)] for name in node.input]
        node.output[:] = [scope[text(name)] for name in node.output]
        if operator_name(node) == "Constant":
            attributes = read_node(node, source, node.attribute, self.opset, self.reader).attributes
            b = Builder()
            try:
                constant(b, **attributes)
            except IllTyped as error:
                raise ModelError(f"{source}: {error}") from None
            self.weights[node.output[0]] = b.bindings[0].params["value"]
            self.constant_nodes[node.output[0]] = node.name
            return False
        for attribute in node.attribute:
            if attribute.HasField("g"):
                self.rewrite(attribute.g, scope)
            elif attribute.HasField("t"):  # its data may be external
                attribute.t.CopyFrom(numpy_helper.from_array(self.reader.read(attribute.t, str(source))))
        return True
