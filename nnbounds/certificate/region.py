"""The certificate for every input of a region. Its fields are its JSON: see region.schema.json."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np

from nnbounds.certificate.claims import Status, Structure, Tolerance, Verdict
from nnbounds.certificate.diagnosis import Diagnosis
from nnbounds.certificate.encoding import ASSUMED, Document
from nnbounds.certificate.ranges import RangeProof, TensorRange
from nnbounds.certificate.splits import SplitTree
from nnbounds.certificate.subjects import ElementType, ModelSubject
from nnbounds.files import StrPath
from nnbounds.inputs.numpy_files import write_npz
from nnbounds.records import Count, Key, Magnitude, Positive, Record, Stored
from nnbounds.semantics.formats import Arithmetic, is_float
from nnbounds.semantics.kernels import PINNED
from nnbounds.semantics.profiles import Profile


@dataclass(frozen=True)
class _ListedArray:
    dtype: ElementType
    shape: tuple[Count, ...]
    values: list[Any]

    @staticmethod
    def of(array: np.ndarray) -> "_ListedArray":
        return _ListedArray(array.dtype.name, array.shape, _listed(array.ravel()))

    def restored(self) -> np.ndarray:
        return np.array(self.values, self.dtype).reshape(self.shape)


@dataclass(frozen=True)
class _Box:
    """Each end is a number, or nested lists of them."""

    lower: Any
    upper: Any


@dataclass(frozen=True)
class _Region:
    ranges: Mapping[str, _Box]
    dims: Mapping[str, tuple[Count, Count]]

    @staticmethod
    def of(ranges: Mapping[str, tuple[np.ndarray, np.ndarray]], dims: Mapping[str, tuple[int, int]]) -> "_Region":
        return _Region({name: _Box(*map(_listed, ends)) for name, ends in ranges.items()}, dims)

    def restored(self) -> dict[str, Any]:
        ranges = {name: (np.array(box.lower), np.array(box.upper)) for name, box in self.ranges.items()}
        for name, ends in ranges.items():
            if any(end.dtype.kind not in "iuf" for end in ends):
                raise ValueError(f"the range of {name!r} must be made of numbers")
        return {"ranges": ranges, "dims": self.dims}


def _listed(x: np.ndarray) -> Any:
    return (x.astype(np.float64) if is_float(x.dtype) else x.astype(np.uint8) if x.dtype == bool else x).tolist()


FEEDS = Stored(_ListedArray, _ListedArray.of, _ListedArray.restored).by_name()
_REGION = Stored(_Region, _Region.of, _Region.restored, key="region")


@dataclass(frozen=True, eq=False)
class Witness(Record):
    """An input of the region on which the pinned run meets a fault, or else exceeds the tolerance."""

    feeds: Annotated[Mapping[str, np.ndarray], FEEDS] = field(repr=False)
    verdict: Verdict
    first_fault: str | None
    outputs_finite: bool

    def save(self, path: StrPath) -> None:
        """As an npz file with this one input. NumPy cannot store bfloat16, so float32 holds it."""
        write_npz(path, self.feeds)

    def _require_consistent(self) -> None:
        if self.verdict == "unknown":
            raise ValueError("a witness must have a verdict")


@dataclass(frozen=True, eq=False)
class RegionCertificate(Document):
    _about = "a region"
    _own_key = "region"
    _derived = ("profile",)
    _long_keys = ("tensors", "proofs")

    status: Status
    reason: str | None
    """Why the status is not `proved`."""
    max_error: Magnitude | None
    """At least |float − real| for every output element and every input. None if no finite bound was found."""
    output_errors: Mapping[str, Magnitude | None] = field(repr=False)
    enumerated: Positive | None
    """How many inputs the region has, if each was certified by itself."""
    tolerance: Tolerance | None
    family: Annotated[Profile | None, ASSUMED] = field(repr=False)
    """The profile in full, unless it is the pinned one."""
    arithmetic: Annotated[Arithmetic, ASSUMED] = field(repr=False)
    structure: tuple[Structure, ...] = field(repr=False)
    warnings: tuple[str, ...]
    model: ModelSubject = field(repr=False)
    ranges: Annotated[Mapping[str, tuple[np.ndarray, np.ndarray]], _REGION] = field(repr=False)
    dims: Annotated[Mapping[str, tuple[int, int]], _REGION]
    tensors: tuple[TensorRange, ...] = field(repr=False)
    proofs: tuple[RangeProof, ...] = field(repr=False)
    """That no input meets a fault. There are none if that was not proved by ranges."""
    witness: Annotated[Witness | None, Key.OMITTED_IF_NONE] = None
    diagnosis: Diagnosis = field(default_factory=Diagnosis, repr=False)
    subdivisions: Annotated[tuple[SplitTree, ...] | None, Key.OMITTED_IF_NONE] = field(default=None, repr=False)
    """For each choice of sizes, from the greatest down, the parts in which the round-off bound was found."""

    @property
    def profile(self) -> str:
        return (self.family or PINNED).name

    @property
    def least_bounds(self) -> dict[str, float | None]:
        """For each output. `max_error` is a claim about every one of them."""
        return {
            name: min((bound for bound in (own, self.max_error) if bound is not None), default=None)
            for name, own in self.output_errors.items()
        }
