"""Kernels: one deterministic arithmetic, as data. They decide how a program is lowered, and one evaluator runs it."""

from dataclasses import dataclass, fields
from typing import Any, ClassVar

from nnbounds.semantics.order import CHAIN, Order
from nnbounds.semantics.profiles import FunctionError, FunctionErrors, Profile


@dataclass(frozen=True)
class Kernels:
    name: str
    family: Profile
    """The smallest profile that holds their run. Analyses that follow no single run, such as ranges, use it."""
    matmul_order: Order = CHAIN
    sum_order: Order = CHAIN

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name}


@dataclass(frozen=True)
class _AsWritten(Profile):
    """The runs that differ from the lowered program only inside its sums."""

    rounds_as_written: ClassVar[bool] = True


_CORRECTLY_ROUNDED = FunctionErrors(*(FunctionError() for _ in fields(FunctionErrors)))
PINNED = Kernels("pinned", _AsWritten("pinned", flush=False, reciprocal=False, functions=_CORRECTLY_ROUNDED))
"""The one run that docs/semantics.md fixes."""
