"""Class labels for an input set."""

from __future__ import annotations

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nnbounds.errors import InputError
from nnbounds.frontend.array_files import parse_numpy, read_file


@dataclass(frozen=True, eq=False)
class Labels:
    values: np.ndarray
    """int64 and flat: one for each row of the first output, input by input."""
    path: Path | None = None
    file_sha256: str | None = None

    def values_sha256(self) -> str:
        return hashlib.sha256(self.values.tobytes()).hexdigest()


def read_labels(source: Any) -> Labels:
    """From a file or an array."""
    if not isinstance(source, str | os.PathLike):
        return Labels(_flat(source))
    path = Path(source)
    data, sha256 = read_file(path)
    found = parse_numpy(path, data)
    if isinstance(found, dict):
        if "labels" not in found and len(found) != 1:
            raise InputError(f"{path} must hold one array, or one named 'labels'")
        found = found["labels"] if "labels" in found else found.popitem()[1]
    return Labels(_flat(found), path, sha256)


def _flat(labels: Any) -> np.ndarray:
    try:
        array = np.asarray(labels)
    except ValueError:
        raise InputError("the labels must be an array of integers") from None
    if array.dtype.kind not in "iub":
        raise InputError(f"the labels must be integers, not {array.dtype}")
    return array.astype(np.int64).ravel()
