"""The certificate for a property. Its fields are its JSON: see property.schema.json."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated

import numpy as np

from nnbounds.certificate.arrays import FEEDS, packed
from nnbounds.certificate.claims import Status, Structure
from nnbounds.certificate.encoding import ASSUMED, Document
from nnbounds.certificate.splits import SplitTree
from nnbounds.certificate.subjects import ModelSubject
from nnbounds.files import StrPath
from nnbounds.inputs.numpy_files import write_npz
from nnbounds.inputs.properties import Property
from nnbounds.records import Count, Key, Positive, Record
from nnbounds.semantics.formats import Arithmetic
from nnbounds.semantics.kernels import PINNED, Kernels
from nnbounds.semantics.profiles import Profile

REAL = "real"
"""The `profile` of a claim about the exact meaning."""
OUT_OF_TIME = "the budget ran out"
"""How the `reason` starts if more time might decide the property."""


@dataclass(frozen=True, eq=False)
class BoxProof(Record):
    """That one box is safe. Any values here give true bounds, so wrong ones can only make the proof fail."""

    tree: SplitTree
    slopes: Annotated[np.ndarray, packed("u1")] = field(repr=False)
    """A row for each node: the relaxation of each maximum and minimum, as proof/linear/bounds.py reads it."""
    weights: Annotated[np.ndarray, packed("<u2")] = field(repr=False)
    """A row for each leaf, and a weight for each inequality. A conjunction's weighted sum is false in the leaf."""
    leaders: Annotated[np.ndarray, packed("<u4")] = field(repr=False)
    """For each leaf the class that is in the lead, if the property leaves that open. Otherwise it is empty."""


@dataclass(frozen=True, eq=False)
class Counterexample(Record):
    """An input of one of the boxes that violates the property."""

    box: Count
    feeds: Annotated[Mapping[str, np.ndarray], FEEDS] = field(repr=False)
    values: tuple[float, ...] = field(repr=False)
    """Of the watched tensors there. An explanation, not a claim."""

    def save(self, path: StrPath) -> None:
        """As an npz file with this one input."""
        write_npz(path, self.feeds)


@dataclass(frozen=True, eq=False)
class PropertyCertificate(Document):
    _about = "a property"
    _own_key = "property"
    _derived = ("profile",)
    _long_keys = ("property", "proofs")

    @property
    def profile(self) -> str:
        return REAL if self.real else (self.family or self.kernels).name

    status: Status
    reason: str | None
    """Why the status is not `proved`."""
    real: bool
    """Whether the claim is about the exact meaning. Otherwise it is about the float run, and rules out faults too."""
    family: Annotated[Profile | None, ASSUMED] = field(repr=False)
    arithmetic: Annotated[Arithmetic, ASSUMED] = field(repr=False)
    structure: tuple[Structure, ...] = field(repr=False)
    warnings: tuple[str, ...]
    model: ModelSubject = field(repr=False)
    property: Property = field(repr=False)
    """In full, so the claim does not depend on the file that it was read from."""
    enumerated: Positive | None = None
    """How many inputs the boxes have, if the proof is the run of each."""
    proofs: tuple[BoxProof, ...] = field(default=(), repr=False)
    """Otherwise, one for each box."""
    witness: Annotated[Counterexample | None, Key.OMITTED_IF_NONE] = None
    kernels: Annotated[Kernels, ASSUMED] = field(default=PINNED, repr=False)

    def _require_consistent(self) -> None:
        if self.real and (self.family or self.kernels != PINNED or self.arithmetic != Arithmetic()):
            raise ValueError("the exact meaning has no formats, kernels or family")
        if self.proofs and self.kernels.tensor_cores:
            raise ValueError("linear bounds do not follow tensor cores")
        if self.family and self.family.name == REAL:
            raise ValueError(f"a family cannot be named {REAL!r}")
