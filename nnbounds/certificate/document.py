"""The certificate, and its JSON form."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from importlib import resources
from pathlib import Path
from typing import Any, NoReturn

from nnbounds.certificate.claims import Accuracy, InputResult, Padding, Status, Structure, Tolerance
from nnbounds.certificate.diagnosis import Diagnosis
from nnbounds.certificate.generalisation import Generalisation, generalisation
from nnbounds.certificate.subjects import DataSubject, FileSubject, ModelSubject
from nnbounds.certificate.summary import as_html, as_text
from nnbounds.errors import CertificateError, UsageError
from nnbounds.files import StrPath, replacing
from nnbounds.formats import Arithmetic
from nnbounds.profile import Profile

KIND = "nnbounds-certificate"
VERSION = 1

PINNED_ARITHMETIC = {
    "rounding": "to nearest, ties to even, at every node; subnormals kept; no saturation",
    "dot_products": "fused multiply-adds from +0 in index order, in the accumulator format",
    "sums": "from +0 in row-major order, in the accumulator format",
    "functions": "correctly rounded",
}


@dataclass(frozen=True)
class Certificate:
    status: Status
    reason: str | None
    """Why the status is not `proved`."""
    max_error: float | None
    tight: bool
    inputs: tuple[InputResult, ...] = field(repr=False)
    accuracy: Accuracy | None
    tolerance: Tolerance | None
    profile: str
    arithmetic: Arithmetic = field(repr=False)
    structure: tuple[Structure, ...] = field(repr=False)
    warnings: tuple[str, ...]
    model: ModelSubject = field(repr=False)
    input_set: DataSubject = field(repr=False)
    labels: DataSubject | None = field(repr=False)
    padding: Padding | None = None
    top_k: int | None = None
    tokenizer: FileSubject | None = field(default=None, repr=False)
    family: Profile | None = field(default=None, repr=False)
    """The profile in full, unless it is the pinned one."""
    reference: ModelSubject | None = field(default=None, repr=False)
    """The model that gives the real meaning, if it is another."""
    diagnosis: Diagnosis = field(default_factory=Diagnosis, repr=False)

    def to_json(self, folder: Path | None = None) -> dict[str, Any]:
        """Paths are relative to `folder`, if one is given."""
        arithmetic = self.arithmetic
        return {
            "kind": KIND,
            "version": VERSION,
            "status": self.status,
            "reason": self.reason,
            "max_error": self.max_error,
            "tight": self.tight,
            **({"accuracy": _plain(self.accuracy)} if self.accuracy else {}),
            "tolerance": self.tolerance and asdict(self.tolerance),
            "padding": self.padding and asdict(self.padding),
            **({"top_k": self.top_k} if self.top_k else {}),
            "profile": self.profile,
            "arithmetic": {
                "format": arithmetic.format and arithmetic.format.name,
                "accumulate": arithmetic.accumulate and arithmetic.accumulate.name,
                "keep_float32": arithmetic.keep_float32,
                "constants": arithmetic.constants,
                **({"family": self.family.to_json()} if self.family else PINNED_ARITHMETIC),
            },
            "structure": [_plain(entry) for entry in self.structure],
            "warnings": list(self.warnings),
            "model": self.model.to_json(folder),
            **({"reference": self.reference.to_json(folder)} if self.reference else {}),
            "input_set": self.input_set.to_json(folder),
            **({"labels": self.labels.to_json(folder)} if self.labels else {}),
            **({"tokenizer": self.tokenizer.to_json(folder)} if self.tokenizer else {}),
            "diagnosis": self.diagnosis.to_json(),
            "inputs": [_plain(result, None if self.top_k else "top_k_stable") for result in self.inputs],
        }

    def generalisation(self, confidence: float = 0.95) -> Generalisation:
        """Lower bounds on the accuracy over unseen inputs. They rest on assumptions, and are not stored."""
        if self.accuracy is None or self.accuracy.total != len(self.inputs):
            raise UsageError(
                "a bound on unseen inputs needs labels, one for each input, since samples must be independent"
            )
        correct = self.accuracy.correct
        if self.family:  # every runtime agrees with the reals where the argmax is proved stable
            doubtful = sum(result.argmax_stable is not True for result in self.inputs)
            correct = max(0, self.accuracy.correct_real[0] - doubtful)
        return generalisation(correct, self.accuracy.total, confidence, self.model.size_in_bits())

    def __str__(self) -> str:
        return as_text(self)

    def _repr_html_(self) -> str:
        return as_html(self)

    def save(self, path: StrPath) -> None:
        """Write the file whole, or leave what was there."""
        text = dumps(self.to_json(Path(path).parent))
        with replacing(path) as stream:
            stream.write(text.encode())

    @staticmethod
    def load(path: StrPath) -> Certificate:
        """Read a certificate. This checks its form, not its claims."""
        data, folder = _read(Path(path)), Path(path).parent
        formats, accuracy = data["arithmetic"], data.get("accuracy")
        try:
            arithmetic = Arithmetic.named(
                *(formats[key] for key in ("format", "accumulate", "keep_float32", "constants"))
            )
            tolerance = data["tolerance"] and Tolerance(**data["tolerance"])
            family = Profile.from_json(formats["family"]) if "family" in formats else None
            if data["profile"] != (family.name if family else "pinned") or (family and family.name == "pinned"):
                raise UsageError(f"its arithmetic is not that of the profile {data['profile']!r}")
        except UsageError as error:
            raise CertificateError(f"{path} is not a valid certificate: {error}") from None
        return Certificate(
            status=data["status"],
            reason=data["reason"],
            max_error=data["max_error"],
            tight=data["tight"],
            inputs=tuple(InputResult(**result) for result in data["inputs"]),
            accuracy=accuracy and Accuracy(**accuracy | {"correct_real": tuple(accuracy["correct_real"])}),
            tolerance=tolerance,
            profile=data["profile"],
            arithmetic=arithmetic,
            structure=tuple(Structure(**entry | {"shape": tuple(entry["shape"])}) for entry in data["structure"]),
            warnings=tuple(data["warnings"]),
            model=ModelSubject.from_json(data["model"], folder),
            input_set=DataSubject.from_json(data["input_set"], folder),
            labels=DataSubject.from_json(data["labels"], folder) if "labels" in data else None,
            family=family,
            reference=ModelSubject.from_json(data["reference"], folder) if "reference" in data else None,
            top_k=data.get("top_k"),
            padding=data["padding"] and Padding(**data["padding"]),
            tokenizer=FileSubject.from_json(data["tokenizer"], folder) if "tokenizer" in data else None,
            diagnosis=Diagnosis.from_json(data["diagnosis"]) if "diagnosis" in data else Diagnosis(),
        )


def _plain(record: object, without: str | None = None) -> dict[str, Any]:
    return {
        key: list(value) if isinstance(value, tuple) else value for key, value in vars(record).items() if key != without
    }


def dumps(data: Mapping[str, Any]) -> str:
    """Strict JSON, with a line for each key and for each entry of a list."""
    encode = json.JSONEncoder(allow_nan=False).encode

    def lines(value: Any) -> str:
        return (
            "[\n  " + ",\n  ".join(map(encode, value)) + "\n ]" if isinstance(value, list) and value else encode(value)
        )

    return "{\n" + ",\n".join(f" {encode(key)}: {lines(value)}" for key, value in data.items()) + "\n}\n"


def schema() -> dict[str, Any]:
    return json.loads(resources.files(__package__).joinpath("certificate.schema.json").read_text("utf-8"))


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A reader could see the first of two equal keys, while the last was checked."""
    if len(data := dict(pairs)) < len(pairs):
        raise ValueError("an object has the same key twice")
    return data


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


def _read(path: Path) -> dict[str, Any]:
    import jsonschema  # slow to import, and only needed here

    try:
        data = json.loads(path.read_bytes(), parse_constant=_refuse_constant, object_pairs_hook=without_repeats)
    except OSError as error:
        raise CertificateError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise CertificateError(f"{path} is truncated, or is not JSON: {error}") from None
    if not isinstance(data, dict) or data.get("kind") != KIND:
        raise CertificateError(f"{path} is not an nnbounds certificate")
    if isinstance(data.get("version"), int) and data["version"] > VERSION:
        raise CertificateError(
            f"{path} has format version {data['version']}, and this nnbounds reads up to {VERSION}: upgrade it"
        )
    problem = next(jsonschema.Draft202012Validator(schema()).iter_errors(data), None)
    if problem:
        raise CertificateError(f"{path} is not a valid certificate: at {problem.json_path}, {problem.message[:200]}")
    return data
