"""How a certificate stores kernels other than the pinned ones: in full, so that a checker needs nothing else."""

from __future__ import annotations

from dataclasses import dataclass

from nnbounds.records import Record
from nnbounds.semantics.kernels import Kernels
from nnbounds.semantics.order import Order


@dataclass(frozen=True)
class StoredKernels(Record):
    """Its fields are those of `Kernels`, but for `family`."""

    name: str
    matmul_order: Order
    sum_order: Order

    @staticmethod
    def of(kernels: Kernels) -> StoredKernels:
        return StoredKernels(**{name: value for name, value in vars(kernels).items() if name != "family"})
