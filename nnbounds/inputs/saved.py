"""What a file of arrays holds, before it is matched with a model."""

from collections.abc import Collection, Mapping, Sequence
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
    stems: Sequence[str] = ()
    """If each record is an .npy file of a folder, their names."""

    def matched(self, names: Collection[str]) -> "Saved":
        """Given the names that the model knows. Files that have such names are the arrays of one record.

        `np.savez` calls its unnamed arrays arr_0, arr_1 and so on, and those go by position.
        """
        if any(stem in names for stem in self.stems):
            arrays = {stem: next(iter(record.values())) for stem, record in zip(self.stems, self.records, strict=True)}
            return Saved([arrays], joined=True)
        records, notes = list(self.records), self.notes
        for index, record in enumerate(records):
            made_up = [f"arr_{position}" for position in range(len(record))]
            if list(record) == made_up and not any(name in names for name in made_up):
                records[index] = dict(enumerate(record.values()))
                if len(record) > 1:
                    notes = (*self.notes, "the arrays were saved without names, and were taken in the model's order")
        return Saved(records, self.joined, notes)


def by_name(record: Record, names: Sequence[str]) -> dict[str, Values]:
    """Arrays without names take `names` in order."""
    named = {}
    for key, values in record.items():
        if isinstance(key, int) and key >= len(names):
            raise InputError(f"there is an unnamed array number {key}, but the model has only {list(names)}")
        named[names[key] if isinstance(key, int) else key] = values
    return named
