"""Explanations that go with a certificate's claims. They are not claims, and checkers pass over them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any


@dataclass(frozen=True)
class FaultReport:
    """One input's first fault. Values are text, since JSON has no infinity or NaN."""

    input: int
    kind: str
    node: str
    op_type: str
    module: str
    step: str
    """The primitive inside the node."""
    format: str
    limit: float
    """The format's largest value."""
    element: tuple[int, ...]
    operands: tuple[str, ...]
    real_value: str
    real_fails: bool | None
    """Whether the real value there is infinite or undefined too. None if that is undecided."""
    reaches_outputs: bool
    max_error: float | None
    advice: str


@dataclass(frozen=True)
class Headroom:
    """The largest magnitude inside a node over all inputs, masks aside."""

    node: str
    op_type: str
    module: str
    format: str
    largest: float
    limit: float

    @property
    def factor(self) -> float:
        """How many times larger the values could be."""
        return self.limit / self.largest


@dataclass(frozen=True)
class Diagnosis:
    faults: tuple[FaultReport, ...] = ()
    """For the first input that meets each of the first few faults."""
    headroom: tuple[Headroom, ...] = ()
    """The nodes with the least, if no input meets a fault."""

    def to_json(self) -> dict[str, Any]:
        faults = [asdict(f) | {"element": list(f.element), "operands": list(f.operands)} for f in self.faults]
        return {"faults": faults, "headroom": [asdict(entry) for entry in self.headroom]}

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> Diagnosis:
        faults = [f | {"element": tuple(f["element"]), "operands": tuple(f["operands"])} for f in data["faults"]]
        return Diagnosis(tuple(FaultReport(**f) for f in faults), tuple(Headroom(**h) for h in data["headroom"]))
