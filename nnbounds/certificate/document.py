"""The certificate for a set of inputs, and its JSON form."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from nnbounds.certificate.assumptions import arithmetic_from_json, arithmetic_to_json
from nnbounds.certificate.claims import Accuracy, Claims, InputResult, Padding, Status, Structure, Tolerance
from nnbounds.certificate.diagnosis import Diagnosis
from nnbounds.certificate.encoding import KIND, VERSION, decoding, is_for_region, read_document, write_document
from nnbounds.certificate.generalisation import Generalisation, generalisation
from nnbounds.certificate.subjects import DataSubject, FileSubject, ModelSubject
from nnbounds.environment import standard_environment
from nnbounds.errors import CertificateError, UsageError
from nnbounds.files import StrPath
from nnbounds.presentable import Presentable
from nnbounds.semantics.formats import Arithmetic
from nnbounds.semantics.profiles import Profile


@dataclass(frozen=True)
class Certificate(Presentable):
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

    @property
    def claims(self) -> Claims:
        return Claims.stored_in(self)

    def to_json(self, folder: Path | None = None) -> dict[str, Any]:
        """Paths are relative to `folder`, if one is given."""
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
            "arithmetic": arithmetic_to_json(self.arithmetic, self.family),
            "structure": [entry.to_json() for entry in self.structure],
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

    @standard_environment()
    def save(self, path: StrPath) -> None:
        """Write the file whole, or leave what was there."""
        write_document(self.to_json(Path(path).parent), path)

    @staticmethod
    @standard_environment()
    def load(path: StrPath) -> Certificate:
        """Read a certificate. This checks its form, not its claims."""
        data = read_document(path)
        if is_for_region(data):
            raise CertificateError(f"{path} is a certificate for a region, not for a set of inputs")
        with decoding(path):
            return set_from_json(data, Path(path).parent)


def set_from_json(data: Mapping[str, Any], folder: Path) -> Certificate:
    """`data` meets the schema, and its paths are relative to `folder`."""
    arithmetic, family = arithmetic_from_json(data["arithmetic"], data["profile"])
    accuracy = data.get("accuracy")
    return Certificate(
        status=data["status"],
        reason=data["reason"],
        max_error=data["max_error"],
        tight=data["tight"],
        inputs=tuple(InputResult(**result) for result in data["inputs"]),
        accuracy=accuracy and Accuracy(**accuracy | {"correct_real": tuple(accuracy["correct_real"])}),
        tolerance=data["tolerance"] and Tolerance(**data["tolerance"]),
        profile=data["profile"],
        arithmetic=arithmetic,
        structure=tuple(map(Structure.from_json, data["structure"])),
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
