"""Every version of every supported operator, as the onnx package or onnxruntime itself defines it."""

from dataclasses import dataclass
from functools import cache

from onnx import TensorProto, defs
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

from nnbounds.frontend.operators.table import FUSED, NEWEST_OPSET, OPERATORS
from nnbounds.frontend.tensors import DTYPES
from nnbounds.semantics.formats import SUB_BYTE_INTEGERS, is_narrow

SUPPORTED = sorted({*OPERATORS, *FUSED} - {"com.microsoft.SimplifiedLayerNormalization"})
"""onnxruntime has the one left out only in the standard domain."""

_BY_TYPE_STRING = {
    f"tensor({TensorProto.DataType.Name(code).lower()})": dtype
    for code, dtype in DTYPES.items()
    if not (is_narrow(dtype) or dtype in SUB_BYTE_INTEGERS)
}
"""onnxruntime takes and gives no arrays of the types left out. The tests of casts and quantisation cover those."""


@dataclass(frozen=True)
class Formal:
    name: str
    parameter: str
    """Formals with the same type parameter have the same type."""
    dtypes: tuple
    optional: bool
    variadic: bool


@dataclass(frozen=True, eq=False)
class Schema:
    name: str
    """With its domain, if that is not the standard one."""
    opsets: tuple[int, ...]
    inputs: tuple[Formal, ...]
    outputs: tuple[Formal, ...]
    attributes: dict[str, str]
    """The name of each one's type."""
    standard: bool


@cache
def versions(name):
    by_version = {}
    for opset in range(min(OPERATORS.get(name, [NEWEST_OPSET + 1])), min(NEWEST_OPSET, defs.onnx_opset_version()) + 1):
        if defs.has(name, opset) and not defs.get_schema(name, opset).deprecated:
            by_version.setdefault(defs.get_schema(name, opset).since_version, []).append(opset)
    found = [_schema(name, defs.get_schema(name, since), opsets, True) for since, opsets in by_version.items()]
    if name in FUSED and name in _of_onnxruntime():
        found.append(_schema(name, _of_onnxruntime()[name], [16], False))
    return found


@cache
def _of_onnxruntime():
    first = (schema for schema in get_all_operator_schema() if schema.since_version == 1)
    return {f"{schema.domain}.{schema.name}".lstrip("."): schema for schema in first}


def _schema(name, schema, opsets, standard):
    attributes = {key: attribute.type.name for key, attribute in sorted(schema.attributes.items())}
    inputs, outputs = (tuple(_formal(x, standard) for x in formals) for formals in (schema.inputs, schema.outputs))
    return Schema(name, tuple(opsets), inputs, outputs, attributes, standard)


def _formal(formal, standard):
    dtypes = tuple(dtype for text, dtype in _BY_TYPE_STRING.items() if text in formal.types)
    parameter = formal.type_str if standard else formal.typeStr
    return Formal(formal.name, parameter, dtypes, formal.option.name == "Optional", formal.option.name == "Variadic")
