"""Explanations that go with a certificate's claims. They are not claims, and checkers pass over them."""

from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

from nnbounds.records import Count, Magnitude, Record


@dataclass(frozen=True)
class FaultReport:
    """One input's first fault. Values are text, since JSON has no infinity or NaN."""

    input: Count
    kind: Literal["overflow", "nan"]
    node: str
    op_type: str
    module: str
    step: str
    """The primitive inside the node."""
    format: str
    limit: float
    """The format's largest value."""
    element: tuple[Count, ...]
    operands: tuple[str, ...]
    real_value: str
    real_fails: bool | None
    """Whether the real value there is infinite or undefined too. None if that is undecided."""
    reaches_outputs: bool
    max_error: Magnitude | None
    advice: str


@dataclass(frozen=True)
class Headroom:
    """The largest magnitude inside a node over all inputs, masks aside."""

    node: str
    op_type: str
    module: str
    format: str
    largest: Annotated[float, Meta(gt=0)]
    limit: float

    @property
    def factor(self) -> float:
        """How many times larger the values could be."""
        return self.limit / self.largest


@dataclass(frozen=True)
class Diagnosis(Record):
    faults: tuple[FaultReport, ...] = ()
    """For the first input that meets each of the first few faults."""
    headroom: tuple[Headroom, ...] = ()
    """The nodes with the least, if no input meets a fault."""
