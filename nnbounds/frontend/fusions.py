"""The graph that onnxruntime makes of a model: put into `Fusions`, and read from them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from nnbounds.errors import ModelError
from nnbounds.frontend.bodies import NodeReader, read_weights
from nnbounds.frontend.graph import Graph
from nnbounds.frontend.nodes import Node, is_supported, operator_name, source_of
from nnbounds.frontend.sorting import in_order
from nnbounds.frontend.tensors import TensorReader
from nnbounds.ir.onnxruntime.steps import NotReproduced, no_rule
from nnbounds.ir.program import Source
from nnbounds.semantics.runtime import Fusions

_SMALL = 1 << 12
"""Bytes. A larger result of the model's own nodes is not stored, but computed again."""
_LARGEST = 1 << 20
"""Bytes. No larger constant is stored, so a graph that needs one cannot be read."""


def fusions_of(graph: Graph, optimised: Path, version: str) -> Fusions:
    """`optimised` is the file that this version of onnxruntime saved for `graph`."""
    saved = onnx.load(optimised, load_external_data=False).graph
    makers = {name: node.source.node for node in graph.nodes for name in node.outputs}
    constants, lost = [], set()
    for tensor in saved.initializer:
        value = _value(tensor, optimised.parent)
        if _is_same(graph.weights.get(tensor.name), value) or (tensor.name in makers and value.nbytes > _SMALL):
            continue
        if value.nbytes <= _LARGEST:
            constants.append(numpy_helper.from_array(value, tensor.name).SerializeToString())
        else:
            lost.add(tensor.name)
    nodes = list(_with_model_names(saved, {node.source.node for node in graph.nodes}, makers))
    for node in nodes:  # so that no weight of the model stands in for one that the optimiser changed
        node.input[:] = [f"{name}, as optimised" if name in lost else name for name in node.input]
    serialised = tuple(node.SerializeToString() for node in reversed(nodes))
    return Fusions(version, serialised, tuple(sorted(constants)), tuple(graph.defaults))


def _value(tensor: TensorProto, folder: Path) -> np.ndarray:
    if tensor.data_location != TensorProto.EXTERNAL:
        return numpy_helper.to_array(tensor)
    place = onnx.external_data_helper.ExternalDataInfo(tensor)
    data = np.memmap(folder / place.location, np.uint8, "r", place.offset or 0, (place.length or 0,))
    dtype = np.dtype(helper.tensor_dtype_to_np_dtype(tensor.data_type))
    # Types of under a byte are packed, and are left so.
    return data.view(dtype).reshape(tensor.dims) if len(data) == np.prod(tensor.dims) * dtype.itemsize else data


def _is_same(own: np.ndarray | None, other: np.ndarray) -> bool:
    if own is None or (own.dtype, own.shape) != (other.dtype, other.shape):
        return False
    return np.array_equal(own.view(f"u{own.itemsize}"), other.view(f"u{own.itemsize}"))


def _with_model_names(saved: onnx.GraphProto, known: set[str], makers: Mapping[str, str]) -> Iterator[NodeProto]:
    """The nodes, last first. Each is named for the model's node that its own name starts with, or else for the one
    that gives its result, or else as a node that reads its result."""
    readers: dict[str, str] = {}
    for node in reversed(saved.node):
        parts = source_of(node).node.split("/")
        prefixes = ("/".join(parts[:count]) for count in range(len(parts), 0, -1))
        candidates = [*prefixes, *(names.get(name) for names in (makers, readers) for name in node.output if name)]
        name = next((name for name in candidates if name in known), min(known))
        readers |= dict.fromkeys(node.input, name)
        named = helper.make_node(node.op_type, node.input, node.output, name, domain=node.domain or None)
        named.attribute.extend(sorted(node.attribute, key=lambda attribute: attribute.name))
        yield named


def fused_graph(graph: Graph, fusions: Fusions) -> Graph:
    """The graph that runs, with the inputs and outputs of `graph`."""
    nodes, constants = _read(fusions, graph.opset)
    modules = {node.source.node: node.source.module for node in graph.nodes}
    if strange := [node.source.node for node in nodes if node.source.node not in modules]:
        raise NotReproduced(f"the stored graph names a node {strange[0]!r}, which the model lacks")
    nodes = [replace(node, source=replace(node.source, module=modules[node.source.node])) for node in nodes]
    made = {name for node in nodes for name in node.outputs}
    weights = {name: value for name, value in {**graph.weights, **constants}.items() if name not in made}
    given = weights.keys() | graph.inputs.keys()
    missing = {*graph.outputs, *(name for node in nodes for name in node.inputs)} - made - given - {""}
    for node in reversed(graph.nodes):  # the optimiser has computed their results in advance
        if not missing.isdisjoint(node.outputs):
            nodes.append(node)
            missing = (missing | set(node.inputs)) - made - given - {"", *node.outputs}
    if missing:
        raise NotReproduced(f"onnxruntime makes a tensor {min(missing)!r} that is too large to store")
    return replace(graph, weights=weights, nodes=in_order(nodes, given), declared={})


@contextmanager
def reading_fusions() -> Iterator[None]:
    """What is wrong with onnxruntime's graph is no error in the user's model."""
    try:
        yield
    except NotReproduced:
        raise
    except ModelError as error:
        raise NotReproduced(f"the graph that onnxruntime runs cannot be read: {error}") from None


@lru_cache(maxsize=4)
def _read(fusions: Fusions, opset: int) -> tuple[list[Node], dict[str, np.ndarray]]:
    protos = [NodeProto.FromString(node) for node in fusions.nodes]
    for proto in protos:
        if proto.op_type != "If" and not is_supported(proto, opset):
            raise no_rule(Source(proto.name, proto.op_type), operator_name(proto))
    constants = [TensorProto.FromString(constant) for constant in fusions.constants]
    model = onnx.ModelProto(graph=helper.make_graph(protos, "fused", [], [], constants))
    made = {name for proto in protos for name in proto.output}
    tensors = TensorReader(None)
    nodes = NodeReader(model, opset, tensors).read({name for proto in protos for name in proto.input} - made)
    return list(nodes), read_weights(model.graph, tensors)
