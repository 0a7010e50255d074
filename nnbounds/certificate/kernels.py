"""How a certificate stores kernels other than the pinned ones: in full, so that a checker needs nothing else."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Annotated, Any

from google.protobuf import json_format  # type: ignore[import-untyped, unused-ignore]
from onnx import NodeProto, TensorProto

from nnbounds.records import Key, Record, Stored
from nnbounds.semantics.kernels import Kernels
from nnbounds.semantics.order import Order
from nnbounds.semantics.runtime import Fusions, Runtime, Variant
from nnbounds.semantics.tensor_cores import TensorCore


@dataclass(frozen=True)
class _StoredRuntime:
    """Nodes and constants are ONNX's NodeProto and TensorProto, in protobuf's JSON form."""

    variant: Variant
    compared: bool
    fused_by: str
    nodes: tuple[dict[str, Any], ...]
    constants: tuple[dict[str, Any], ...]
    overridable: tuple[str, ...]

    @staticmethod
    def of(runtime: Runtime) -> _StoredRuntime:
        fusions = runtime.fusions
        nodes, constants = _as_json(NodeProto, fusions.nodes), _as_json(TensorProto, fusions.constants)
        return _StoredRuntime(runtime.variant, runtime.compared, fusions.by, nodes, constants, fusions.overridable)

    def restored(self) -> Runtime:
        nodes, constants = _serialised(NodeProto, self.nodes), _serialised(TensorProto, self.constants)
        return Runtime(self.variant, Fusions(self.fused_by, nodes, constants, self.overridable), self.compared)


def _as_json(kind: Any, messages: tuple[bytes, ...]) -> tuple[dict[str, Any], ...]:
    return tuple(json_format.MessageToDict(kind.FromString(one), preserving_proto_field_name=True) for one in messages)


def _serialised(kind: Any, messages: tuple[dict[str, Any], ...]) -> tuple[bytes, ...]:
    """protobuf crashes on a key that is no Unicode, which encoding refuses."""
    texts = (json.dumps(one, ensure_ascii=False).encode() for one in messages)
    try:
        return tuple(json_format.Parse(text, kind()).SerializeToString() for text in texts)
    except json_format.ParseError as error:
        raise ValueError(str(error)) from None


_RUNTIME = Stored(_StoredRuntime, _StoredRuntime.of, _StoredRuntime.restored)


@dataclass(frozen=True)
class StoredKernels(Record):
    """Its fields are those of `Kernels`, but for `family`."""

    name: str
    matmul_order: Order
    sum_order: Order
    runtime: Annotated[Runtime | None, _RUNTIME, Key.OMITTED_IF_NONE] = None
    tensor_cores: Annotated[tuple[TensorCore, ...] | None, Key.OMITTED_IF_NONE] = None

    @staticmethod
    def of(kernels: Kernels) -> StoredKernels:
        return StoredKernels(**{name: value for name, value in vars(kernels).items() if name != "family"})
