"""What a certificate is about: the files, their hashes, and values that have no file."""

from __future__ import annotations

import base64
import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from nnbounds.errors import CertificateError


def _path_to_json(path: Path | None, folder: Path | None) -> str | None:
    """Relative to the certificate's folder, so that the files can move together."""
    if path is None or folder is None:
        return str(path) if path else None
    return Path(os.path.relpath(anchored(path), os.path.realpath(folder))).as_posix()


def anchored(path: Path) -> Path:
    """Absolute, with folders resolved. A link to a file stays, as its external data lies beside the link."""
    return Path(os.path.realpath(path.parent), path.name)


def _path_from_json(text: str | None, folder: Path) -> Path | None:
    return None if text is None else Path(os.path.normpath(Path(os.path.realpath(folder), text)))


@dataclass(frozen=True)
class FileSubject:
    path: Path | None
    sha256: str

    def to_json(self, folder: Path | None) -> dict[str, Any]:
        return {"path": _path_to_json(self.path, folder), "sha256": self.sha256}

    @staticmethod
    def from_json(data: Mapping[str, Any], folder: Path) -> FileSubject:
        return FileSubject(_path_from_json(data["path"], folder), data["sha256"])


@dataclass(frozen=True)
class ModelSubject:
    path: Path | None
    sha256: str
    external_data: Mapping[str, str]

    def size_in_bits(self) -> int | None:
        """Of its files. None unless they are still there, with these hashes."""
        if self.path is None:
            return None
        size = 0
        external = {self.path.parent / name: sha256 for name, sha256 in self.external_data.items()}
        for path, sha256 in ({self.path: self.sha256} | external).items():
            try:
                if not path.is_file():
                    return None
                with open(path, "rb") as stream:
                    if hashlib.file_digest(stream, "sha256").hexdigest() != sha256:
                        return None
                    size += 8 * stream.tell()
            except OSError:
                return None
        return size

    def to_json(self, folder: Path | None) -> dict[str, Any]:
        return {
            "path": _path_to_json(self.path, folder),
            "sha256": self.sha256,
            "external_data": dict(self.external_data),
        }

    @staticmethod
    def from_json(data: Mapping[str, Any], folder: Path) -> ModelSubject:
        return ModelSubject(_path_from_json(data["path"], folder), data["sha256"], data["external_data"])


@dataclass(frozen=True)
class DataSubject:
    """Inputs or labels."""

    path: Path | None
    sha256: str | None
    """Of the file."""
    values_sha256: str
    count: int
    values: tuple[Mapping[str, np.ndarray], ...] | None = field(default=None, compare=False, repr=False)
    """If there is no file: runs of arrays by name, whose axis 0 counts the entries."""

    def to_json(self, folder: Path | None) -> dict[str, Any]:
        data = {
            "path": _path_to_json(self.path, folder),
            "sha256": self.sha256,
            "values_sha256": self.values_sha256,
            "count": self.count,
        }
        if self.values is None:
            return data
        return data | {"values": [{name: _encode(array) for name, array in run.items()} for run in self.values]}

    @staticmethod
    def from_json(data: Mapping[str, Any], folder: Path) -> DataSubject:
        runs = data.get("values")
        in_file = runs is None
        if (data["path"] is not None) != in_file or (data["sha256"] is not None) != in_file:
            raise CertificateError("the certificate must either name a file with its hash, or hold the values itself")
        values = None if runs is None else tuple({name: _decode(x) for name, x in run.items()} for run in runs)
        return DataSubject(
            _path_from_json(data["path"], folder), data["sha256"], data["values_sha256"], data["count"], values
        )


def _encode(array: np.ndarray) -> dict[str, Any]:
    return {
        "dtype": array.dtype.name,
        "shape": list(array.shape),
        "base64": base64.b64encode(array.tobytes()).decode(),
    }


def _decode(data: Mapping[str, Any]) -> np.ndarray:
    try:
        content = base64.b64decode(data["base64"], validate=True)
        return np.frombuffer(content, data["dtype"]).reshape(data["shape"]).copy()
    except (ValueError, TypeError) as error:
        raise CertificateError(f"an array in the certificate is damaged: {error}") from None
