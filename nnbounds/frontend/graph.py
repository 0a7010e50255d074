"""Reading an ONNX model, once, into plain data that can be imported for any input shapes."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Final, Literal

import numpy as np
import onnx
from google.protobuf.message import DecodeError, EncodeError  # type: ignore[import-untyped, unused-ignore]

from nnbounds.errors import ModelError
from nnbounds.files import GZIP_MAGIC, StrPath, read_bytes, unzipped
from nnbounds.frontend.bodies import NodeReader, read_weights
from nnbounds.frontend.embedded import parse_apart
from nnbounds.frontend.model_paths import model_file, not_onnx
from nnbounds.frontend.nodes import STANDARD_DOMAINS, Node, text
from nnbounds.frontend.operators.table import OLDEST_OPSET
from nnbounds.frontend.tensors import DTYPES, TensorReader, element_type
from nnbounds.ir.dims import Dim, Shape, symbol
from nnbounds.mappings import MAPPED_BYTES, files_behind, require_unchanged

FIRST_READING: Final = 1
READING: Final = 2
_PROTOBUF_LIMIT = 2**31
_FIRST_WITH_DEFAULTS = 4
"""In earlier IR versions every initializer had to be listed as an input, and runtimes let none be fed."""


@dataclass(frozen=True)
class Declared:
    """The type that a model gives for a tensor. The shape is None if not even its rank is given."""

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
    declared: Mapping[str, Declared] = field(repr=False)
    """For the outputs and the inner tensors that declare a type."""
    weights: Mapping[str, np.ndarray] = field(repr=False)
    """Read-only, and shared by every program imported from this graph."""
    nodes: tuple[Node, ...] = field(repr=False)
    """Each comes after the nodes that it reads from."""
    defaults: Mapping[str, Declared] = field(default_factory=dict, repr=False)
    """The weights that are inputs too. Each has its stored value unless it is fed."""
    reading: Literal[1, 2] = READING
    """How its operators are read. A correction that changes a program starts a new reading, and a certificate is
    checked under the one that it names. docs/operators.md lists the changes."""

    def require_unchanged(self) -> None:
        """Whatever reads weights other than through `evaluate` asks this before it hands over a result."""
        require_unchanged(files_behind(self.weights.values()))

    def feeding(self, names: Iterable[str]) -> Graph:
        """The graph in which those of `names` that have defaults are plain inputs, after the others."""
        wanted = set(names)
        fed = {name: declared for name, declared in self.defaults.items() if name in wanted}
        if not fed:
            return self
        weights = {name: value for name, value in self.weights.items() if name not in fed}
        defaults = {name: declared for name, declared in self.defaults.items() if name not in fed}
        return replace(self, inputs=self.inputs | fed, weights=weights, defaults=defaults)

    @property
    def tensor_names(self) -> set[str]:
        return {*self.inputs, *self.weights, *(name for node in self.nodes for name in node.outputs)}

    @property
    def files(self) -> list[Path]:
        """Its own file and its external data, if it was read from a file."""
        return [self.path, *(self.path.parent / name for name in self.external_sha256)] if self.path else []


def read_model(source: StrPath | onnx.ModelProto) -> Graph:
    """Read a model and check all that does not depend on shapes. The result does not refer to a proto."""
    if isinstance(source, onnx.ModelProto):
        return _graph(None, source, {}, hash_proto(source))
    path = model_file(Path(source))
    return _graph(path, *_parse(path))


def hash_proto(model: onnx.ModelProto) -> str:
    try:
        return hashlib.sha256(model.SerializeToString(deterministic=True)).hexdigest()
    except (ValueError, EncodeError):
        raise ModelError("the model is over 2 GB: save it with external data and give its path") from None


def _parse(path: Path) -> tuple[onnx.ModelProto, Mapping[int, bytes], str]:
    """As `parse_apart`."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise ModelError(f"cannot read the model {path}: it is not a regular file")
    if os.path.isfile(path) and os.path.getsize(path) >= _PROTOBUF_LIMIT:
        raise not_onnx(path, f"{path} is not an ONNX model: those are under 2 GB, external data aside")
    try:
        with suppress(OSError):  # `read_bytes` names the cause
            if os.path.isfile(path) and os.path.getsize(path) >= MAPPED_BYTES:
                with open(path, "rb") as stream:
                    if not stream.peek(len(GZIP_MAGIC)).startswith(GZIP_MAGIC):
                        return parse_apart(stream)
        data = read_bytes(path, ModelError)
        return onnx.ModelProto.FromString(unpacked(path, data)), {}, hashlib.sha256(data).hexdigest()
    except (DecodeError, UnicodeDecodeError):
        raise not_onnx(path, f"{path} is not an ONNX model, or is truncated or damaged") from None


def unpacked(path: Path, data: bytes) -> bytes:
    """A model file's content, which may be compressed with gzip. No protobuf starts as gzip does."""
    content = unzipped(path, data, _PROTOBUF_LIMIT, ModelError)
    if len(content) >= _PROTOBUF_LIMIT:
        raise ModelError(f"{path} does not hold an ONNX model: those are under 2 GB, external data aside")
    return content


def _graph(path: Path | None, model: onnx.ModelProto, apart: Mapping[int, bytes], sha256: str) -> Graph:
    title, graph = str(path or "the ModelProto"), model.graph
    if not model.HasField("graph"):
        raise not_onnx(path, f"{title} is not an ONNX model, or is truncated: it holds no graph")
    opset = _opset(model, title)
    tensors = TensorReader(path)
    reader = NodeReader(model, opset, tensors)
    weights = read_weights(graph, tensors, apart)
    inputs = _inputs(graph, weights)
    given = inputs.keys() | weights.keys()
    nodes = reader.read(given)
    outputs = _outputs(graph, given | {name for node in nodes for name in node.outputs if name})
    declared = _declarations(graph)
    defaults = _defaults(graph, weights) if model.ir_version >= _FIRST_WITH_DEFAULTS else {}
    return Graph(path, sha256, tensors.external_sha256, opset, inputs, outputs, declared, weights, nodes, defaults)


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
        name = text(value.name)
        if name in weights:
            continue
        if name in inputs:
            raise ModelError(f"input {name!r} is declared twice")
        if not value.type.HasField("tensor_type"):
            raise ModelError(f"input {name!r} is not declared as a tensor")
        inputs[name] = Declared(element_type(value.type.tensor_type.elem_type, f"input {name!r}"), _shape(value))
    return inputs


def _defaults(graph: onnx.GraphProto, weights: Mapping[str, np.ndarray]) -> dict[str, Declared]:
    listed = ((text(value.name), value) for value in graph.input)
    return {name: Declared(weights[name].dtype, _shape(value)) for name, value in listed if name in weights}


def _declarations(graph: onnx.GraphProto) -> dict[str, Declared]:
    """An inner tensor of an unsupported type is left to the node that makes it, if any does."""
    inner = (value for value in graph.value_info if value.type.tensor_type.elem_type in DTYPES)
    outputs = (value for value in graph.output if value.type.tensor_type.elem_type)
    names = {text(value.name) for value in graph.output}
    return {
        text(value.name): Declared(
            element_type(value.type.tensor_type.elem_type, f"output {value.name!r}"), _shape(value)
        )
        for value in (*(value for value in inner if text(value.name) not in names), *outputs)
    }


def _shape(value: onnx.ValueInfoProto) -> Shape | None:
    declared = value.type.tensor_type
    shape = tuple(_dimension(dim, f"{text(value.name)}.{axis}") for axis, dim in enumerate(declared.shape.dim))
    return shape if declared.HasField("shape") else None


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
