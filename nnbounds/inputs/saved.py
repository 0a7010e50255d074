"""What a file of arrays holds, before it is matched with a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nnbounds.errors import InputError
from nnbounds.inputs.decimals import Decimals

Values = np.ndarray | Decimals
Record = Mapping[str, Values] | Mapping[int, Values]
"""Arrays by name, or by position if the file gives no names."""


@dataclass(frozen=True, eq=False)
class Saved:
    records: Sequence[Record]
    joined: bool = False
    """If so there is one record, and axis 0 of its arrays counts the inputs. Otherwise each input has a record."""
    notes: tuple[str, ...] = ()
    runners: Sequence[tuple[str, "Saved"]] = ()
    """In place of records, where Polygraphy saved the results of several runners: each one's name and results."""


def by_name(record: Record, names: Sequence[str]) -> dict[str, Values]:
    """Arrays without names take `names` in order."""
    named = {}
    for key, values in record.items():
        if isinstance(key, int) and key >= len(names):
            raise InputError(f"there is an unnamed array number {key}, but the model has only {list(names)}")
        named[names[key] if isinstance(key, int) else key] = values
    return named
