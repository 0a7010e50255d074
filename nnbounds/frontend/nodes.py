"""ONNX nodes as plain data, checked against their operators' schemas."""

from __future__ import annotations

import inspect
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from onnx import AttributeProto, NodeProto, defs, helper

from nnbounds.errors import ModelError
from nnbounds.frontend.custom import CUSTOM, custom_operator, qualified
from nnbounds.frontend.operators.signatures import keywords_of, schema_of
from nnbounds.frontend.operators.table import FUSED, NEWEST_OPSET, OLDEST_OPSET, OPERATORS, Operator
from nnbounds.frontend.tensors import TensorReader
from nnbounds.ir.program import Source
from nnbounds.wording import counted

STANDARD_DOMAINS = ("", "ai.onnx")
_PLAIN = (AttributeProto.FLOAT, AttributeProto.INT, AttributeProto.STRING, AttributeProto.FLOATS, AttributeProto.INTS)
_FLAGS = frozenset(
    {"allowzero", "ceil_mode", "count_include_pad", "exclusive", "interleaved", "is_causal", "keepdims", "largest"}
    | {"noop_with_empty_axes", "reverse", "select_last_index", "storage_order", "upper", "fmod", "saturate"}
)
"""ONNX defines them for 0 and 1. Some runtimes test whether they are 1, and others whether they are 0."""
_OPTIONAL = defs.OpSchema.FormalParameterOption.Optional


@dataclass(frozen=True)
class Node:
    source: Source
    operator: Operator | None
    """None for a node that has bodies."""
    inputs: tuple[str, ...]
    """Tensor names. Here and in `outputs`, an empty name is an optional tensor that is left out."""
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]
    """The operator's keyword arguments."""
    bodies: tuple[Body, ...] = ()
    """One for a function call. Two for If, whose `inputs` are its condition and all that they read from outside."""
    optional: frozenset[int] = frozenset()
    """The positions of the inputs that the operator can do without."""
    warnings: tuple[str, ...] = ()
    """Those that depend on no shape."""


@dataclass(frozen=True, eq=False)
class Body:
    """The nodes of a function or a branch, in order, with tensor names of their own."""

    inputs: tuple[str, ...]
    weights: Mapping[str, np.ndarray]
    nodes: tuple[Node, ...]
    outputs: tuple[str, ...]


@dataclass(frozen=True)
class _Definition:
    """An operator at one opset: what ONNX allows, and the function that imports it."""

    schema: defs.OpSchema
    operator: Operator
    parameters: frozenset[str]
    optional: frozenset[int]


def operator_name(proto: NodeProto) -> str:
    return qualified("" if proto.domain in STANDARD_DOMAINS else text(proto.domain), text(proto.op_type))


def is_supported(proto: NodeProto, opset: int) -> bool:
    return operator_name(proto) in CUSTOM or _definition(operator_name(proto), opset) is not None


def opset_conflict(proto: NodeProto, source: Source, own: int, of_model: int) -> tuple[str, ...]:
    """ONNX lets a function have its own opset only if its operators are the same in the model's.

    A conflict is refused if it changes what the node computes, and otherwise gives a warning.
    """
    inside, outside = (_definition(operator_name(proto), opset) for opset in (own, of_model))
    if inside is None or (outside and outside.schema.since_version == inside.schema.since_version):
        return ()
    conflict = f"its function has opset {own} and the model opset {of_model}, which define {source.op_type} differently"
    if outside is None or outside.operator is not inside.operator:
        raise ModelError(f"{source}: {conflict}: export the model with one opset")
    return (f"{conflict}; ONNX's checker refuses that, and onnxruntime takes the model's",)


def source_of(proto: NodeProto) -> Source:
    name = proto.name or next(filter(None, proto.output), proto.op_type)
    return Source(text(name), text(proto.op_type), _module(proto))


def read_node(
    proto: NodeProto, source: Source, given: Sequence[AttributeProto], opset: int, tensors: TensorReader
) -> Node:
    """Decode a supported node, whose attributes are `given`."""
    inputs, outputs = tuple(map(text, proto.input)), tuple(map(text, proto.output))
    if body := CUSTOM.get(operator_name(proto)):
        if len(outputs) != 1 or not all((*inputs, *outputs)) or any(a.type not in _PLAIN for a in given):
            raise ModelError(
                f"{source} is registered, so needs every input, one output, and numbers or text as attributes"
            )
        values = {text(attribute.name): helper.get_attribute_value(attribute) for attribute in given}
        return Node(source, custom_operator(body, values), inputs, outputs, {})
    definition = _definition(operator_name(proto), opset)
    assert definition is not None
    schema = definition.schema
    _check_arity(source, "input", inputs, schema.inputs, range(schema.min_input, schema.max_input + 1))
    _check_arity(source, "output", outputs, schema.outputs, range(schema.min_output, schema.max_output + 1))
    attributes = _attributes(given, source, definition, tensors)
    if "output_count" in definition.parameters:
        attributes["output_count"] = len(outputs)
    return Node(source, definition.operator, inputs, outputs, attributes, optional=definition.optional)


def text(name: str | bytes) -> str:
    """A string field. Protobuf gives bytes for one that is not UTF-8."""
    return name if isinstance(name, str) else name.decode(errors="backslashreplace")


@cache
def _definition(op_type: str, opset: int) -> _Definition | None:
    variants = [since for since in OPERATORS.get(op_type, ()) if since <= opset]
    if variants and OLDEST_OPSET <= opset <= defs.onnx_opset_version() and defs.has(op_type, opset):
        schema, operator = defs.get_schema(op_type, opset), OPERATORS[op_type][max(variants)]
    elif op_type in FUSED:
        schema, operator = schema_of(op_type, *FUSED[op_type]), FUSED[op_type][0]
    else:
        return None
    if schema.since_version > NEWEST_OPSET:
        return None
    optional = frozenset(at for at, formal in enumerate(schema.inputs) if formal.option == _OPTIONAL)
    parameters = frozenset((*inspect.signature(operator).parameters, *keywords_of(operator)))
    return _Definition(schema, operator, parameters, optional)


def _check_arity(source: Source, kind: str, names: Sequence[str], formals: Sequence[Any], allowed: range) -> None:
    if len(names) not in allowed:
        limit = f"at least {allowed[0]}" if len(names) < allowed[0] else f"at most {allowed[-1]}"
        raise ModelError(f"{source} has {counted(len(names), kind)}, and takes {limit}")
    for position, name in enumerate(names):
        formal = formals[min(position, len(formals) - 1)]
        if not name and formal.option != _OPTIONAL:
            raise ModelError(f"{source} leaves out its {kind} {formal.name!r}")


def _attributes(
    given: Sequence[AttributeProto], source: Source, definition: _Definition, tensors: TensorReader
) -> dict[str, Any]:
    allowed: Mapping[str, Any] = definition.schema.attributes
    values: dict[str, Any] = {}
    for attribute in given:
        name = text(attribute.name)
        owner = f"attribute {name!r} of {source}"
        if name not in allowed:
            raise ModelError(f"{owner} does not exist at the model's opset")
        if name not in definition.parameters:
            raise ModelError(f"{owner} is not supported")
        if name in values:
            raise ModelError(f"{owner} is given twice")
        if attribute.type != int(allowed[name].type):
            raise ModelError(f"{owner} must have type {allowed[name].type.name}")
        if name in _FLAGS and attribute.i not in (0, 1):
            raise ModelError(f"{owner} must be 0 or 1, not {attribute.i}")
        if attribute.type == AttributeProto.TENSOR:
            values[name] = tensors.read(attribute.t, owner)
        else:
            value = helper.get_attribute_value(attribute)
            values[name] = tuple(value) if isinstance(value, list) else value
    for name, formal in allowed.items():
        if formal.required and name not in values:
            raise ModelError(f"{source} lacks the attribute {name!r}")
    return values


def _module(proto: NodeProto) -> str:
    """The path of the PyTorch module that made the node, such as `encoder.layer.0.output`."""
    for entry in proto.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes":  # "['', 'encoder', 'encoder.norm', 'add_1']"
            scopes = re.findall(r"'([^']*)'", text(entry.value))
            return scopes[-2] if len(scopes) > 1 else ""
    # TorchScript names a node "/encoder/blocks/blocks.0/Add": a numbered child repeats its container.
    scopes = [scope for scope in text(proto.name).split("/")[:-1] if scope]
    children = [*scopes[1:], ""]
    return ".".join(
        scope
        for scope, child in zip(scopes, children, strict=False)
        if not (child.startswith(f"{scope}.") and child.rpartition(".")[2].isdigit())
    )
