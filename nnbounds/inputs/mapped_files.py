"""Large files of inputs are mapped, not read, so that only the inputs in use take memory."""

from pathlib import Path

import numpy as np

from nnbounds.errors import InputError
from nnbounds.mappings import MAPPED_BYTES, MappedFile, file_behind, stamp_of


def map_file(path: Path, magic: tuple[bytes, ...]) -> MappedFile | None:
    """None unless it is a large regular file that starts with `magic`, and the system can map it."""
    try:
        if not path.is_file() or path.stat().st_size < MAPPED_BYTES:
            return None
        with open(path, "rb") as stream:
            if not stream.peek(8).startswith(magic):
                return None
            mapped = MappedFile.of(stream, path)
            if stamp_of(stream.fileno()) != mapped.stamp:
                raise _changed(path)
    except (OSError, ValueError):
        return None
    return mapped


def rows(array: np.ndarray, which: np.ndarray) -> np.ndarray:
    """A copy of `array[which]`.

    A mapped file is read by the system and not through its pages: touching one of those kills the process if
    the file has been cut short. Its hash must still hold afterwards.
    """
    mapped = file_behind(array)
    if mapped is None or not array.size or not len(which):
        return np.asarray(array[which])
    parts = []
    try:
        with open(mapped.path, "rb") as stream:
            for run in np.split(which, np.flatnonzero(np.diff(which) != 1) + 1):
                view = array[run[0] : run[-1] + 1]
                low, high = np.lib.array_utils.byte_bounds(view)
                stream.seek(low - mapped.address)
                parts.append((view, stream.read(high - low)))
            unchanged = stamp_of(stream.fileno()) == mapped.stamp
    except OSError:
        unchanged = False
    if not unchanged:
        raise _changed(mapped.path)
    return np.concatenate([np.ndarray(view.shape, view.dtype, data, strides=view.strides) for view, data in parts])


def _changed(path: Path) -> InputError:
    return InputError(f"{path} changed while it was being read")
