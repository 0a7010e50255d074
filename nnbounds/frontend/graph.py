"""Reading an ONNX model, once, into plain data that can be imported for any input shapes."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError, EncodeError  # type: ignore[import-untyped, unused-ignore]

from nnbounds.errors import ModelError
from nnbounds.files import StrPath, read_bytes
from nnbounds.frontend.bodies import NodeReader, read_weights
from nnbounds.frontend.nodes import STANDARD_DOMAINS, Node, text
from nnbounds.frontend.operators.table import OLDEST_OPSET
from nnbounds.frontend.tensors import TensorReader, element_type
from nnbounds.ir.dims import Dim, Shape, symbol

_PROTOBUF_LIMIT = 2**31


@dataclass(frozen=True)
class Declared:
    """The type that a model gives for an input. The shape is None if not even its rank is given."""

    dtype: np.dtype
    shape: Shape | None


@dataclass(frozen=True, eq=False)
class Graph:
    path: Path | None
    sha256: str
    """Of the file's bytes, or of the deterministic serialisation of a ModelProto."""
    external_sha256: dict[str, str]
    """For each external data file, by the name that the model gives it."""
    opset: int
    inputs: dict[str, Declared]
    outputs: tuple[str, ...]
    output_dtypes: Mapping[str, np.dtype] = field(repr=False)
    """For the outputs that declare one."""
    weights: Mapping[str, np.ndarray] = field(repr=False)
    """Read-only, and shared by every program imported from this graph."""
    nodes: tuple[Node, ...] = field(repr=False)
    """Each comes after the nodes that it reads from."""

    @property
    def files(self) -> list[Path]:
        """Its own file and its external data, if it was read from a file."""
        return [self.path, *(self.path.parent / name for name in self.external_sha256)] if self.path else []


def read_model(source: StrPath | onnx.ModelProto) -> Graph:
    """Read a model and check all that does not depend on shapes. The result does not refer to a proto."""
    if isinstance(source, onnx.ModelProto):
        return _graph(source, None, _hash_proto(source))
    path = Path(source)
    model, sha256 = _parse(path)
    return _graph(model, path, sha256)


def _hash_proto(model: onnx.ModelProto) -> str:
    try:
        return hashlib.sha256(model.SerializeToString(deterministic=True)).hexdigest()
    except (ValueError, EncodeError):
        raise ModelError("the model is over 2 GB: save it with external data and give its path") from None


def _parse(path: Path) -> tuple[onnx.ModelProto, str]:
    if os.path.exists(path) and not os.path.isfile(path):
        kind = "a folder" if os.path.isdir(path) else "not a regular file"
        raise ModelError(f"cannot read the model {path}: it is {kind}")
    if os.path.isfile(path) and os.path.getsize(path) >= _PROTOBUF_LIMIT:
        raise ModelError(f"{path} is not an ONNX model: those are under 2 GB, external data aside")
    data = read_bytes(path, ModelError)
    try:
        return onnx.ModelProto.FromString(data), hashlib.sha256(data).hexdigest()
    except (DecodeError, UnicodeDecodeError):
        raise ModelError(f"{path} is not an ONNX model, or is truncated or damaged") from None


def _graph(model: onnx.ModelProto, path: Path | None, sha256: str) -> Graph:
    title, graph = str(path or "the ModelProto"), model.graph
    if not model.HasField("graph"):
        raise ModelError(f"{title} is not an ONNX model, or is truncated: it holds no graph")
    opset = _opset(model, title)
    tensors = TensorReader(path)
    reader = NodeReader(model, opset, tensors)
    weights = read_weights(graph, tensors)
    inputs = _inputs(graph, weights)
    given = inputs.keys() | weights.keys()
    nodes = reader.read(given)
    outputs = _outputs(graph, given | {name for node in nodes for name in node.outputs if name})
    output_dtypes = {
        text(output.name): element_type(output.type.tensor_type.elem_type, f"output {output.name!r}")
        for output in graph.output
        if output.type.tensor_type.elem_type
    }
    return Graph(path, sha256, tensors.external_sha256, opset, inputs, outputs, output_dtypes, weights, nodes)


def _opset(model: onnx.ModelProto, title: str) -> int:
    versions = {entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS}
    if not versions:
        raise ModelError(f"{title} names no opset for the standard ONNX operators: it may be truncated")
    if len(versions) > 1:
        raise ModelError(f"{title} names several opsets for the standard ONNX operators: {sorted(versions)}")
    opset, newest = versions.pop(), onnx.defs.onnx_opset_version()
    if opset < OLDEST_OPSET:
        raise ModelError(
            f"{title} has opset {opset}, and the oldest supported is {OLDEST_OPSET}: "
            "export it again, or convert it with onnx.version_converter"
        )
    if opset > newest:
        raise ModelError(f"{title} has opset {opset}, but the installed onnx package stops at {newest}")
    return opset


def _inputs(graph: onnx.GraphProto, weights: Mapping[str, np.ndarray]) -> dict[str, Declared]:
    inputs = {}
    for value in graph.input:
        name, declared = text(value.name), value.type.tensor_type
        if name in weights:
            continue
        if name in inputs:
            raise ModelError(f"input {name!r} is declared twice")
        if not value.type.HasField("tensor_type"):
            raise ModelError(f"input {name!r} is not declared as a tensor")
        shape = tuple(_dimension(dim, f"{name}.{axis}") for axis, dim in enumerate(declared.shape.dim))
        dtype = element_type(declared.elem_type, f"input {name!r}")
        inputs[name] = Declared(dtype, shape if declared.HasField("shape") else None)
    return inputs


def _dimension(dim: onnx.TensorShapeProto.Dimension, fresh_name: str) -> Dim:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return dim.dim_value
    # Some converters write "?" or "-1" for every unknown size: those are not names.
    return symbol(fresh_name if dim.dim_param in ("", "?", "-1") else text(dim.dim_param))


def _outputs(graph: onnx.GraphProto, defined: set[str]) -> tuple[str, ...]:
    outputs = tuple(dict.fromkeys(text(output.name) for output in graph.output))
    if not outputs:
        raise ModelError("the graph has no outputs")
    for name in outputs:
        if name not in defined:
            raise ModelError(f"nothing defines the output {name!r}")
    return outputs
