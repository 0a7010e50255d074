"""Kernels: one deterministic arithmetic, as data. They decide how a program is lowered, and one evaluator runs it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from nnbounds.semantics.order import CHAIN, Order
from nnbounds.semantics.profiles import AS_WRITTEN, Profile


@dataclass(frozen=True)
class Kernels:
    name: str
    family: Profile
    """The smallest profile that holds their run. Analyses that follow no single run, such as ranges, use it."""
    matmul_order: Order = CHAIN
    sum_order: Order = CHAIN

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name}


PINNED = Kernels("pinned", AS_WRITTEN)
"""The one run that docs/semantics.md fixes."""
