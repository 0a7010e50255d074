"""The certificate for every input of a region. Its fields are its JSON: see region.schema.json."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import numpy as np

from nnbounds.certificate.arrays import FEEDS, as_lists
from nnbounds.certificate.claims import Cosine, Gate, Status, Structure, Tolerance, Verdict
from nnbounds.certificate.diagnosis import Diagnosis
from nnbounds.certificate.encoding import ASSUMED, Document
from nnbounds.certificate.ranges import RangeProof, TensorRange
from nnbounds.certificate.splits import SplitTree
from nnbounds.certificate.subjects import ModelSubject
from nnbounds.files import StrPath
from nnbounds.inputs.numpy_files import write_npz
from nnbounds.records import Count, Key, Magnitude, Positive, Record, Stored
from nnbounds.semantics.formats import Arithmetic
from nnbounds.semantics.kernels import PINNED, Kernels
from nnbounds.semantics.profiles import Profile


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
        return _Region({name: _Box(*map(as_lists, ends)) for name, ends in ranges.items()}, dims)

    def restored(self) -> dict[str, Any]:
        ranges = {name: (np.array(box.lower), np.array(box.upper)) for name, box in self.ranges.items()}
        for name, ends in ranges.items():
            if any(end.dtype.kind not in "iuf" for end in ends):
                raise ValueError(f"the range of {name!r} must be made of numbers")
        return {"ranges": ranges, "dims": self.dims}


_REGION = Stored(_Region, _Region.of, _Region.restored, key="region")


@dataclass(frozen=True, eq=False)
class Witness(Record):
    """An input of the region on which the kernels' run meets a fault, or else misses a limit."""

    feeds: Annotated[Mapping[str, np.ndarray], FEEDS] = field(repr=False)
    verdict: Verdict
    first_fault: str | None
    outputs_finite: bool
    missed: Annotated[Literal["argmax", "top-k", "cosine"] | None, Key.OMITTED_IF_NONE] = None
    """The gate that it misses. With neither that nor a fault, it exceeds the tolerance."""

    def save(self, path: StrPath) -> None:
        """As an npz file with this one input. NumPy cannot store bfloat16, so float32 holds it."""
        write_npz(path, self.feeds)

    def _require_consistent(self) -> None:
        if self.verdict == "unknown":
            raise ValueError("a witness must have a verdict")
        if self.missed and self.verdict != "finite":
            raise ValueError("a witness has a fault or misses a gate, and not both")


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
    kernels: Annotated[Kernels, ASSUMED] = field(default=PINNED, repr=False)
    reference: Annotated[ModelSubject | None, Key.OMITTED_IF_NONE] = field(default=None, repr=False)
    """The model that gives the real meaning, if it is another."""
    faults_only: Annotated[bool | None, Key.OMITTED_IF_NONE] = field(default=None, repr=False)
    top_k: Annotated[Positive | None, Key.OMITTED_IF_NONE] = field(default=None, repr=False)
    top_k_stable: Annotated[bool | None, Key.OMITTED_IF_NONE] = field(default=None, repr=False)
    """True if every input has the real top k. It is never False."""
    require: Annotated[tuple[Gate, ...] | None, Key.OMITTED_IF_NONE] = field(default=None, repr=False)
    min_cosine: Annotated[Cosine | None, Key.OMITTED_IF_NONE] = field(default=None, repr=False)

    @property
    def profile(self) -> str:
        return (self.family or self.kernels).name

    def _require_consistent(self) -> None:
        for key in ("faults_only", "top_k_stable"):
            if getattr(self, key) is False:
                raise ValueError(f"{key} must be true, or left out")
        of_the_reals = self.claims.beyond("faults_only") or self.reference or self.top_k_stable or is_bounded(self)
        if self.faults_only and of_the_reals:
            raise ValueError("it is for faults only, and yet claims something of the real meaning")


def is_bounded(certificate: RegionCertificate) -> bool:
    return any(bound is not None for bound in (certificate.max_error, *certificate.output_errors.values()))


def least_bounds(certificate: RegionCertificate) -> dict[str, float | None]:
    """For each output. `max_error` is a claim about every one of them."""
    return {
        name: min((bound for bound in (own, certificate.max_error) if bound is not None), default=None)
        for name, own in certificate.output_errors.items()
    }
