"""What a certificate is about: the files, their hashes, and values that have no file."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import numpy as np
from msgspec import Meta

from nnbounds.certificate.arrays import RUNS
from nnbounds.records import Count, Key, Record, Sha256


@dataclass(frozen=True)
class FileSubject(Record):
    path: Path
    sha256: Sha256


@dataclass(frozen=True)
class ModelSubject(Record):
    path: Path | None
    sha256: Sha256
    external_data: Mapping[str, Sha256]
    reading: Annotated[int, Meta(ge=1, le=2), Key.OPTIONAL] = 1
    """The reading of ONNX's operators that the claims are about."""

    @property
    def title(self) -> str:
        return self.path.name if self.path else "model"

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


@dataclass(frozen=True)
class DataSubject(Record):
    """Inputs or labels."""

    path: Path | None
    sha256: Sha256 | None
    """Of the file."""
    values_sha256: Sha256
    count: Count
    values: Annotated[tuple[Mapping[str, np.ndarray], ...] | None, RUNS, Key.OMITTED_IF_NONE] = field(
        default=None, compare=False, repr=False
    )
    """If there is no file: runs of arrays by name, whose axis 0 counts the entries."""

    def _require_consistent(self) -> None:
        in_file = self.values is None
        if (self.path is not None) != in_file or (self.sha256 is not None) != in_file:
            raise ValueError("it must either name a file with its hash, or hold the values itself")
