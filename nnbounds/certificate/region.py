"""The certificate for every input of a region, and its JSON form."""

from __future__ import annotations

import html
import io
import json
import math
import zipfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from nnbounds.certificate import document
from nnbounds.certificate.claims import Status, Structure, Tolerance, Verdict
from nnbounds.certificate.diagnosis import Diagnosis
from nnbounds.certificate.document import KIND, PINNED_ARITHMETIC, VERSION, Certificate, dumps
from nnbounds.certificate.ranges import RangeProof, TensorRange
from nnbounds.certificate.region_summary import detail, rows
from nnbounds.certificate.subjects import ModelSubject
from nnbounds.errors import CertificateError, UsageError
from nnbounds.files import StrPath, replacing
from nnbounds.formats import BFLOAT16, Arithmetic, is_float
from nnbounds.profile import Profile
from nnbounds.wording import printable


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
class RegionCertificate:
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
    def profile(self) -> str:
        return self.family.name if self.family else "pinned"

    def __str__(self) -> str:
        lines = [f"{self.status.upper()}  {detail(self)}", "", *(f"{label:<12}{text}" for label, text in rows(self))]
        return "\n".join(map(printable, lines))

    def _repr_html_(self) -> str:
        return f'<pre class="tex2jax_ignore mathjax_ignore">{html.escape(str(self))}</pre>'

    def to_json(self, folder: Path | None = None) -> dict[str, Any]:
        """Paths are relative to `folder`, if one is given."""
        formats = {key: getattr(value, "name", value) for key, value in vars(self.arithmetic).items()}
        ranges = {name: {"lower": _listed(a), "upper": _listed(b)} for name, (a, b) in self.ranges.items()}
        return {
            "kind": KIND,
            "version": VERSION,
            **{key: getattr(self, key) for key in ("status", "reason", "max_error", "enumerated", "profile")},
            "output_errors": dict(self.output_errors),
            "tolerance": self.tolerance and asdict(self.tolerance),
            "arithmetic": formats | ({"family": self.family.to_json()} if self.family else PINNED_ARITHMETIC),
            "structure": [asdict(entry) | {"shape": list(entry.shape)} for entry in self.structure],
            "warnings": list(self.warnings),
            "model": self.model.to_json(folder),
            "region": {"ranges": ranges, "dims": {name: list(ends) for name, ends in self.dims.items()}},
            **({"witness": self.witness.to_json()} if self.witness else {}),
            "diagnosis": self.diagnosis.to_json(),
            "tensors": [asdict(tensor) for tensor in self.tensors],
            "proofs": [proof.to_json() for proof in self.proofs],
        }

    def save(self, path: StrPath) -> None:
        """Write the file whole, or leave what was there."""
        content = dumps(self.to_json(Path(path).parent)).encode()
        with replacing(path) as stream:
            stream.write(content)

    @staticmethod
    def load(path: StrPath) -> RegionCertificate:
        """Read a certificate. This checks its form, not its claims."""
        certificate = load_either(path)
        if not isinstance(certificate, RegionCertificate):
            raise CertificateError(f"{path} is a certificate for a set of inputs, not for a region")
        return certificate


def _listed(x: np.ndarray) -> Any:
    return (x.astype(np.float64) if is_float(x.dtype) else x.astype(np.uint8) if x.dtype == bool else x).tolist()


def schema() -> dict[str, Any]:
    """The keys that both kinds of certificate have are described once, in the other kind's schema."""
    own = json.loads(resources.files(__package__).joinpath("region.schema.json").read_text("utf-8"))
    common = document.schema()
    shared = {key: common["properties"][key] for key in own["required"] if key not in own["properties"]}
    return own | {"properties": shared | own["properties"], "$defs": common["$defs"] | own["$defs"]}


def load_either(path: StrPath) -> Certificate | RegionCertificate:
    """A file that is no region certificate of this version goes to the other reader, which says what is wrong."""
    try:
        data = json.loads(
            Path(path).read_bytes(),
            parse_constant=_finite,
            parse_float=_finite,
            object_pairs_hook=document.without_repeats,
        )
    except (OSError, ValueError, RecursionError):
        data = None
    if not (isinstance(data, dict) and "region" in data and (data.get("kind"), data.get("version")) == (KIND, VERSION)):
        return Certificate.load(path)
    import jsonschema  # slow to import, and only needed here

    if problem := next(jsonschema.Draft202012Validator(schema()).iter_errors(data), None):
        raise CertificateError(f"{path} is not a valid certificate: at {problem.json_path}, {problem.message[:200]}")
    try:
        return _from_json(data, Path(path).parent)
    except (UsageError, ValueError, TypeError, OverflowError) as error:
        raise CertificateError(f"{path} is not a valid certificate: {error}") from None


def _finite(text: str) -> float:
    if not math.isfinite(float(text)):
        raise ValueError(f"{text} is not a finite number")
    return float(text)


def _from_json(data: Mapping[str, Any], folder: Path) -> RegionCertificate:
    formats, region = data["arithmetic"], data["region"]
    family = Profile.from_json(formats["family"]) if "family" in formats else None
    if data["profile"] != (family.name if family else "pinned") or (family and family.name == "pinned"):
        raise UsageError(f"its arithmetic is not that of the profile {data['profile']!r}")
    return RegionCertificate(
        **{key: data[key] for key in ("status", "reason", "max_error", "output_errors", "enumerated")},
        tolerance=data["tolerance"] and Tolerance(**data["tolerance"]),
        family=family,
        arithmetic=Arithmetic.named(*(formats[key] for key in ("format", "accumulate", "keep_float32", "constants"))),
        structure=tuple(Structure(x["node"], tuple(x["shape"]), x["sha256"]) for x in data["structure"]),
        warnings=tuple(data["warnings"]),
        model=ModelSubject.from_json(data["model"], folder),
        ranges={name: (np.array(x["lower"]), np.array(x["upper"])) for name, x in region["ranges"].items()},
        dims={name: (least, most) for name, (least, most) in region["dims"].items()},
        tensors=tuple(TensorRange(**tensor) for tensor in data["tensors"]),
        proofs=tuple(map(RangeProof.from_json, data["proofs"])),
        witness=Witness.from_json(data["witness"]) if "witness" in data else None,
        diagnosis=Diagnosis.from_json(data["diagnosis"]),
    )
