"""What `fix` found and did."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from nnbounds.certificate.claims import Status
from nnbounds.certificate.document import Certificate
from nnbounds.certificate.region import RegionCertificate
from nnbounds.presentable import Presentable
from nnbounds.records import Record

AnyCertificate = Certificate | RegionCertificate
Reason = Literal["range", "headroom", "underflow", "fault", "error", "together", "structure", "unsupported", "unused"]


@dataclass(frozen=True)
class KeptNode:
    node: str
    op_type: str
    module: str
    reason: Reason


@dataclass(frozen=True)
class ChangedConstant:
    """The entry that changed most."""

    tensor: str
    old: float
    new: float


@dataclass(frozen=True)
class Share:
    converted: int
    total: int


@dataclass(frozen=True)
class KeptHeadroom:
    """How many times larger the values could be. For a square, that is said of the value that is squared."""

    asked: float
    least: float
    node: str


@dataclass(frozen=True)
class Conversion:
    kept: tuple[KeptNode, ...]
    """The nodes with floats that do not have the format, in the graph's order."""
    constants: tuple[ChangedConstant, ...]
    nodes: Share
    weights: Share
    """Of the float numbers stored in the file."""
    multiply_adds: Share
    weight_multiply_adds: Share
    """Both are summed over the inputs. These are the ones of products with a constant matrix."""
    node_block_list: tuple[str, ...]
    """The kept nodes that have names in the original, and the Constant nodes that they read, by those names."""
    headroom: KeptHeadroom | None = None
    """None for a region, whose proof covers every input, and where there is no limit to speak of."""
    relative_error: float | None = None
    """About the largest error on the inputs that were tried, over the size of the outputs there. None if infinite."""


@dataclass(frozen=True)
class FixResult(Record, Presentable):
    """True if the model was written."""

    _derived = ("max_error", "warnings")

    status: Status
    reason: str | None
    """Why nothing was written."""
    format: str
    output: Path | None
    conversion: Conversion | None = field(repr=False)
    trials: int
    certificate: AnyCertificate = field(repr=False)
    """Of the converted model. If the search found none, of the original."""

    @property
    def max_error(self) -> float | None:
        """At least the distance of the written model from the original's real meaning, if that was bounded."""
        from_own_meaning = isinstance(self.certificate, RegionCertificate) and self.certificate.tolerance is None
        return self.certificate.max_error if self and not from_own_meaning else None

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(text for label, text in self._presentation().rows if label == "Warning")

    def __bool__(self) -> bool:
        return self.status == "proved"
