"""Kernels: one deterministic arithmetic, as data. They decide how a program is lowered, and one evaluator runs it."""

from dataclasses import dataclass, fields
from typing import Any, ClassVar

from nnbounds.errors import UsageError
from nnbounds.semantics.order import CHAIN, Order
from nnbounds.semantics.profiles import FunctionError, FunctionErrors, Profile
from nnbounds.semantics.runtime import ONNXRUNTIME, Runtime, requested
from nnbounds.semantics.tensor_cores import GPUS, TensorCore


@dataclass(frozen=True)
class Kernels:
    """A certificate stores every field but `family`: see certificate/kernels.py."""

    name: str
    family: Profile | None = None
    """The smallest profile that holds their run. Analyses that follow no single run, such as ranges, need one."""
    matmul_order: Order = CHAIN
    sum_order: Order = CHAIN
    runtime: Runtime | None = None
    """For onnxruntime's. They depend on the model, so those that are only named have none yet."""
    tensor_cores: tuple[TensorCore, ...] | None = None
    """For a GPU's. A product that none of them takes has `matmul_order`."""

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name}


@dataclass(frozen=True)
class _AsWritten(Profile):
    """The runs that differ from the lowered program only inside its sums."""

    rounds_as_written: ClassVar[bool] = True


_CORRECTLY_ROUNDED = FunctionErrors(*(FunctionError() for _ in fields(FunctionErrors)))
PINNED = Kernels("pinned", _AsWritten("pinned", flush=False, reciprocal=False, functions=_CORRECTLY_ROUNDED))
"""The one run that docs/semantics.md fixes."""

NAMED_KERNELS: dict[str, Kernels] = {
    kernels.name: kernels
    for kernels in (PINNED, Kernels(ONNXRUNTIME), *(Kernels(gpu, tensor_cores=cores) for gpu, cores in GPUS.items()))
}


def kernels_named(name: str | Kernels) -> Kernels:
    """What `--kernels` names."""
    if isinstance(name, Kernels):
        return name
    if isinstance(name, str) and requested(name.lower()):
        return Kernels(name.lower())
    if not isinstance(name, str) or name.lower() not in NAMED_KERNELS:
        raise UsageError(f"unknown kernels {name!r}: choose from {', '.join(NAMED_KERNELS)}")
    return NAMED_KERNELS[name.lower()]
