"""The certificate for every input of a region, and its JSON form."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from nnbounds.certificate.assumptions import arithmetic_from_json, arithmetic_to_json
from nnbounds.certificate.claims import Claims, Status, Structure, Tolerance, Verdict
from nnbounds.certificate.diagnosis import Diagnosis
from nnbounds.certificate.document import Certificate, set_from_json
from nnbounds.certificate.encoding import KIND, VERSION, decoding, is_for_region, read_document, write_document
from nnbounds.certificate.ranges import RangeProof, TensorRange
from nnbounds.certificate.subjects import ModelSubject
from nnbounds.environment import standard_environment
from nnbounds.errors import CertificateError
from nnbounds.files import StrPath, replacing
from nnbounds.presentable import Presentable
from nnbounds.semantics.formats import BFLOAT16, Arithmetic, is_float
from nnbounds.semantics.profiles import Profile


@dataclass(frozen=True, eq=False)
class Witness:
    """An input of the region on which the pinned run meets a fault, or else exceeds the tolerance."""

    feeds: Mapping[str, np.ndarray] = field(repr=False)
    verdict: Verdict
    first_fault: str | None
    outputs_finite: bool

    def save(self, path: StrPath) -> None:
        """As an npz file with this one input. NumPy cannot store bfloat16, so float32 holds it."""
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as archive:
            for name, x in self.feeds.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, x.astype(np.float32) if x.dtype == BFLOAT16.dtype else x)
        with replacing(path) as stream:
            stream.write(content.getvalue())

    @standard_environment()
    def to_json(self) -> dict[str, Any]:
        feeds = {
            n: {"dtype": x.dtype.name, "shape": list(x.shape), "values": _listed(x.ravel())}
            for n, x in self.feeds.items()
        }
        return vars(self) | {"feeds": feeds}

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> Witness:
        feeds = {name: np.array(x["values"], x["dtype"]).reshape(x["shape"]) for name, x in data["feeds"].items()}
        return Witness(feeds, data["verdict"], data["first_fault"], data["outputs_finite"])


@dataclass(frozen=True, eq=False)
class RegionCertificate(Presentable):
    status: Status
    reason: str | None
    """Why the status is not `proved`."""
    max_error: float | None
    """At least |float − real| for every output element and every input. None if no finite bound was found."""
    output_errors: Mapping[str, float | None] = field(repr=False)
    enumerated: int | None
    """How many inputs the region has, if each was certified by itself."""
    tolerance: Tolerance | None
    family: Profile | None = field(repr=False)
    """The profile in full, unless it is the pinned one."""
    arithmetic: Arithmetic = field(repr=False)
    structure: tuple[Structure, ...] = field(repr=False)
    warnings: tuple[str, ...]
    model: ModelSubject = field(repr=False)
    ranges: Mapping[str, tuple[np.ndarray, np.ndarray]] = field(repr=False)
    dims: Mapping[str, tuple[int, int]]
    tensors: tuple[TensorRange, ...] = field(repr=False)
    proofs: tuple[RangeProof, ...] = field(repr=False)
    """That no input meets a fault. There are none if that was not proved by ranges."""
    witness: Witness | None = None
    diagnosis: Diagnosis = field(default_factory=Diagnosis, repr=False)

    @property
    def claims(self) -> Claims:
        return Claims.stored_in(self)

    @property
    def profile(self) -> str:
        return self.family.name if self.family else "pinned"

    @standard_environment()
    def to_json(self, folder: Path | None = None) -> dict[str, Any]:
        """Paths are relative to `folder`, if one is given."""
        ranges = {name: {"lower": _listed(a), "upper": _listed(b)} for name, (a, b) in self.ranges.items()}
        return {
            "kind": KIND,
            "version": VERSION,
            **{key: getattr(self, key) for key in ("status", "reason", "max_error", "enumerated", "profile")},
            "output_errors": dict(self.output_errors),
            "tolerance": self.tolerance and asdict(self.tolerance),
            "arithmetic": arithmetic_to_json(self.arithmetic, self.family),
            "structure": [entry.to_json() for entry in self.structure],
            "warnings": list(self.warnings),
            "model": self.model.to_json(folder),
            "region": {"ranges": ranges, "dims": {name: list(ends) for name, ends in self.dims.items()}},
            **({"witness": self.witness.to_json()} if self.witness else {}),
            "diagnosis": self.diagnosis.to_json(),
            "tensors": [asdict(tensor) for tensor in self.tensors],
            "proofs": [proof.to_json() for proof in self.proofs],
        }

    @standard_environment()
    def save(self, path: StrPath) -> None:
        """Write the file whole, or leave what was there."""
        write_document(self.to_json(Path(path).parent), path)

    @staticmethod
    @standard_environment()
    def load(path: StrPath) -> RegionCertificate:
        """Read a certificate. This checks its form, not its claims."""
        certificate = load_either(path)
        if not isinstance(certificate, RegionCertificate):
            raise CertificateError(f"{path} is a certificate for a set of inputs, not for a region")
        return certificate


def _listed(x: np.ndarray) -> Any:
    return (x.astype(np.float64) if is_float(x.dtype) else x.astype(np.uint8) if x.dtype == bool else x).tolist()


def load_either(path: StrPath) -> Certificate | RegionCertificate:
    data = read_document(path)
    from_json = _region_from_json if is_for_region(data) else set_from_json
    with decoding(path):
        return from_json(data, Path(path).parent)


def _region_from_json(data: Mapping[str, Any], folder: Path) -> RegionCertificate:
    arithmetic, family = arithmetic_from_json(data["arithmetic"], data["profile"])
    region = data["region"]
    return RegionCertificate(
        **{key: data[key] for key in ("status", "reason", "max_error", "output_errors", "enumerated")},
        tolerance=data["tolerance"] and Tolerance(**data["tolerance"]),
        family=family,
        arithmetic=arithmetic,
        structure=tuple(map(Structure.from_json, data["structure"])),
        warnings=tuple(data["warnings"]),
        model=ModelSubject.from_json(data["model"], folder),
        ranges={name: (np.array(x["lower"]), np.array(x["upper"])) for name, x in region["ranges"].items()},
        dims={name: (least, most) for name, (least, most) in region["dims"].items()},
        tensors=tuple(TensorRange(**tensor) for tensor in data["tensors"]),
        proofs=tuple(map(RangeProof.from_json, data["proofs"])),
        witness=Witness.from_json(data["witness"]) if "witness" in data else None,
        diagnosis=Diagnosis.from_json(data["diagnosis"]),
    )
