"""Reading inputs, labels or outputs from a file or folder in any supported form."""

import hashlib
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from nnbounds.errors import InputError
from nnbounds.files import decoded, read_bytes
from nnbounds.inputs.csv_files import parse_csv
from nnbounds.inputs.json_files import parse_iterations, parse_json
from nnbounds.inputs.mapped_files import MappedFile, map_file
from nnbounds.inputs.numpy_files import NUMPY_MAGIC, parse_numpy
from nnbounds.inputs.saved import Record, Saved
from nnbounds.inputs.tensor_files import numbered, parse_tensors, read_folder

_LARGEST_TEXT = 2**26


def read_named_arrays(
    path: Path, role: Literal["input", "output"] = "input", width: int | None = None, column: tuple[str, ...] = ()
) -> tuple[Saved, str]:
    """The arrays and the SHA-256. `role` picks the files of a folder; `width` and `column` are for `parse_csv`."""
    saved, sha256 = _read(path, role, width, column)
    if saved.runners and role == "input":
        raise InputError(f"{path} holds results of the runners {[name for name, _ in saved.runners]}: save just one")
    return saved, sha256


def _read(path: Path, role: str, width: int | None, column: tuple[str, ...]) -> tuple[Saved, str]:
    if os.path.isdir(path):
        iterations = numbered(path, r"(\d+)\.json")
        return _from_iterations(path, iterations.values()) if iterations else read_folder(path, role)
    if (mapped := map_file(path, NUMPY_MAGIC)) is not None:
        return _from_numpy(path, mapped), mapped.sha256
    data = read_bytes(path)
    return _parsed(path, data, width, column), hashlib.sha256(data).hexdigest()


def _parsed(path: Path, data: bytes, width: int | None, column: tuple[str, ...]) -> Saved:
    suffix = path.suffix.lower()
    if data.startswith(NUMPY_MAGIC) or suffix in (".npz", ".npy"):
        return _from_numpy(path, data)
    if suffix == ".pb":
        return Saved([parse_tensors({0: (path, data)})], joined=True)
    if data.startswith(b"\x80"):
        raise InputError(f"{path} looks like a pickle, which is never read: save the arrays with numpy.savez")
    if len(data) > _LARGEST_TEXT:
        raise InputError(f"{path} is over the limit of 64 MiB for text: save the arrays with numpy.savez")
    text = decoded(path, data, errors="replace")  # a heading may be in any encoding
    if not text.strip():
        raise InputError(f"{path} is empty")
    if suffix in (".json", ".jsonl", ".ndjson") or (suffix not in (".csv", ".tsv") and re.match(r"\s*[\[{]", text)):
        return parse_json(path, text)
    return parse_csv(path, text, width, column)


def _from_iterations(folder: Path, paths: Iterable[Path]) -> tuple[Saved, str]:
    """The hash is of the lines that `sha256sum` prints for the files, in order."""
    files = {path: read_bytes(path) for path in paths}
    if max(map(len, files.values())) > _LARGEST_TEXT:
        raise InputError(f"a file in {folder} is over the limit of 64 MiB for text: save the arrays with numpy.savez")
    lines = "".join(f"{hashlib.sha256(data).hexdigest()}  {path.name}\n" for path, data in files.items())
    texts = {path: decoded(path, data) for path, data in files.items()}
    return parse_iterations(folder, texts), hashlib.sha256(lines.encode()).hexdigest()


def _from_numpy(path: Path, data: bytes | MappedFile) -> Saved:
    found = parse_numpy(str(path), data)
    record: Record = found if isinstance(found, dict) else {0: found}
    return Saved([record], joined=True)
