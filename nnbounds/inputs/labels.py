"""Class labels for an input set."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nnbounds.errors import InputError
from nnbounds.inputs.arrays import as_array
from nnbounds.inputs.decimals import Decimals
from nnbounds.inputs.named_arrays import read_named_arrays
from nnbounds.inputs.saved import Record

_NAMES = ("labels", "label")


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
    saved, sha256 = read_named_arrays(path, "output", column=_NAMES)
    records = saved.matched(_NAMES).records
    if not records:
        raise InputError(f"{path} holds no labels")
    return Labels(np.concatenate([_chosen(path, record) for record in records]), path, sha256)


def _chosen(path: Path, record: Record) -> np.ndarray:
    found = [values for name, values in record.items() if name in _NAMES] or list(record.values())
    if len(found) != 1:
        raise InputError(f"{path} must hold one array, or one named 'labels'")
    return _flat(found[0].to(np.dtype(np.int64), str(path))[0] if isinstance(found[0], Decimals) else found[0])


def _flat(labels: Any) -> np.ndarray:
    try:
        array = as_array(labels)
    except (ValueError, TypeError):
        raise InputError("the labels must be an array of integers") from None
    if array.dtype.kind not in "iub":
        raise InputError(f"the labels must be integers, not {array.dtype}")
    if array.size and int(array.max()) >= 2**63:
        raise InputError(f"the label {array.max()} is too large")
    return array.astype(np.int64).ravel()
