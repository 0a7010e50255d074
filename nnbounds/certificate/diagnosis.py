"""Explanations that go with a certificate's claims. They are not claims, and checkers pass over them."""

from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

from nnbounds.records import Count, Key, Magnitude, Record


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
class WrongElement:
    element: tuple[Count, ...]
    float_value: str
    real_value: str


@dataclass(frozen=True)
class OutputSize:
    """How large one output of one input is in the reals. Its figures are estimates."""

    input: Count
    output: str
    typical: Magnitude
    """The mean magnitude of its finite elements, without masks and outliers."""
    wrong: WrongElement | None
    """The one that is furthest off, of those whose error is large beside their value and beside `typical`."""


@dataclass(frozen=True)
class ArgmaxFlip:
    """An input's first row whose argmax in floats is not the real one."""

    input: Count
    row: tuple[Count, ...]
    """Its place in the first output, without the last axis."""
    rows: Count
    """How many of the input's rows are so."""
    float_class: Count | None
    """None if the row has a NaN."""
    real_class: Count | None
    """None if the row has an undefined value."""
    margin: Magnitude | None
    """About how far the real class is above the float one, in the reals. None if that is not a number."""


@dataclass(frozen=True)
class Departure:
    """A place where the float side leaves the real side. Its figures are estimates."""

    node: str
    """With a reference model, the reference's node."""
    op_type: str
    module: str
    kind: Literal["node", "weight", "input"]
    """For the rounding of a weight or of an input, `node` is its name."""
    share: float
    """Of the outputs' squared error. It is negative if it cancels others."""
    change: Magnitude | None
    """Between two programs: the norm of what the node adds to the difference, over the norm of its result."""


@dataclass(frozen=True)
class ModuleShare:
    module: str
    share: float


@dataclass(frozen=True)
class QuantisedTensor:
    """Shares of its elements, over all inputs."""

    node: str
    """The one that quantises it."""
    op_type: str
    module: str
    tensor: str | None
    """None if it exists only inside the node."""
    clipped: Magnitude
    rounded_to_zero: Magnitude
    """Not counting those that are clipped, or were zero before."""

    @property
    def title(self) -> str:
        return self.tensor or f"a tensor inside {self.node}"


@dataclass(frozen=True)
class Diagnosis(Record):
    faults: tuple[FaultReport, ...] = ()
    """For the first input that meets each of the first few faults."""
    headroom: tuple[Headroom, ...] = ()
    """The nodes with the least, if no input meets a fault."""
    sizes: Annotated[tuple[OutputSize, ...] | None, Key.OMITTED_IF_NONE] = None
    """For the input with the largest bound, the first with each fault, and every input with a large error."""
    explained_input: Annotated[Count | None, Key.OMITTED_IF_NONE] = None
    """The input that the departures are for. This and the rest are there only if an explanation was asked for."""
    unexplained: Annotated[float | None, Key.OMITTED_IF_NONE] = None
    """The share that the departures leave."""
    departures: Annotated[tuple[Departure, ...] | None, Key.OMITTED_IF_NONE] = None
    """The largest share in size first, as in `modules` and `layers`."""
    modules: Annotated[tuple[ModuleShare, ...] | None, Key.OMITTED_IF_NONE] = None
    layers: Annotated[tuple[ModuleShare, ...] | None, Key.OMITTED_IF_NONE] = None
    quantised: Annotated[tuple[QuantisedTensor, ...] | None, Key.OMITTED_IF_NONE] = None
    flips: Annotated[tuple[ArgmaxFlip, ...] | None, Key.OMITTED_IF_NONE] = None
    """One for each input whose argmax is not stable."""
