"""Reading inputs, labels or outputs from a file or folder in any supported form."""

import hashlib
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

from nnbounds.errors import InputError
from nnbounds.files import decoded, read_bytes, unzipped
from nnbounds.inputs.csv_files import parse_csv
from nnbounds.inputs.json_files import JSON_SUFFIXES, parse_iterations, parse_json
from nnbounds.inputs.mapped_files import map_file
from nnbounds.inputs.numpy_files import NUMPY_MAGIC, parse_numpy
from nnbounds.inputs.safetensors_files import parse_safetensors
from nnbounds.inputs.saved import Record, Saved
from nnbounds.inputs.tensor_files import entries, folder_sha256, numbered, parse_tensors, read_folder
from nnbounds.mappings import MappedFile

_LARGEST_TEXT = 2**26
_ARRAY_FILES = (".npy", ".npz", ".safetensors")
_SAVEZ = "save the arrays with numpy.savez"
_OTHER_FORMATS = {
    (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp"): (
        f"images are not read: resize and normalise them as the model expects, and {_SAVEZ}"
    ),
    (".wav", ".flac", ".mp3", ".ogg"): f"sound is not read: compute the model's features, and {_SAVEZ}",
    (".parquet", ".arrow", ".feather"): f"Parquet and Arrow are not read: load the table with pandas, and {_SAVEZ}",
    (".xlsx", ".xls", ".ods"): "workbooks are not read: save the sheet as CSV",
    (".pt", ".pth"): (
        "PyTorch's files are pickles, which are never read: save the tensors with safetensors.torch.save_file, "
        "or pass them in Python"
    ),
    (".h5", ".hdf5", ".mat"): f"HDF5 and MATLAB files are not read: {_SAVEZ}",
    (".zip", ".tar", ".tgz", ".bz2", ".xz", ".zst"): "of archives, only gzip is read: unpack it",
}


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
        return _from_folder(path, role)
    if (mapped := map_file(path, NUMPY_MAGIC)) is not None:
        return _from_numpy(path, mapped), mapped.sha256
    data = read_bytes(path)
    try:
        return _parsed(path, data, width, column), hashlib.sha256(data).hexdigest()
    except InputError as error:
        raise InputError(f"cannot read {path}: {advice}") if (advice := _advice([path])) else error from None


def _advice(paths: Sequence[Path]) -> str | None:
    """What to do with files that are not read, as far as their names tell."""
    suffixes = {path.suffix.lower() for path in paths}
    return next((advice for known, advice in _OTHER_FORMATS.items() if suffixes.intersection(known)), None)


def content_of(path: Path, data: bytes) -> tuple[bytes, str]:
    """Unpacked if it is compressed with gzip, and the suffix that names its form."""
    content = unzipped(path, data, _LARGEST_TEXT + 1)
    if content is not data and len(content) > _LARGEST_TEXT:
        raise InputError(f"{path} unpacks to more than 64 MiB: unpack it first, or {_SAVEZ}")
    return content, Path(path.name.lower().removesuffix(".gz")).suffix


def _parsed(path: Path, data: bytes, width: int | None, column: tuple[str, ...]) -> Saved:
    if path.suffix.lower() == ".safetensors":  # it starts with a length, which may look like any magic number
        return Saved([parse_safetensors(path, data)], joined=True)
    data, suffix = content_of(path, data)
    if data.startswith(NUMPY_MAGIC) or suffix in (".npz", ".npy"):
        return _from_numpy(path, data)
    if suffix == ".pb":
        return Saved([parse_tensors({0: (path, data)})], joined=True)
    if data.startswith(b"\x80"):
        raise InputError(f"{path} looks like a pickle, which is never read: {_SAVEZ}")
    if len(data) > _LARGEST_TEXT:
        raise InputError(f"{path} is over the limit of 64 MiB for text: {_SAVEZ}")
    text = decoded(path, data, errors="replace")  # a heading may be in any encoding
    if not text.strip():
        raise InputError(f"{path} is empty")
    if suffix in JSON_SUFFIXES or (suffix not in (".csv", ".tsv") and re.match(r"\s*[\[{]", text)):
        return parse_json(path, text, lines=suffix in JSON_SUFFIXES[1:])
    return parse_csv(path, text, width, column)


def _from_folder(folder: Path, role: str) -> tuple[Saved, str]:
    if iterations := numbered(folder, r"(\d+)\.json"):
        return _from_iterations(folder, iterations.values())
    if numbered(folder, r"test_data_set_(\d+)") or numbered(folder, rf"{role}_(\d+)\.pb"):
        return read_folder(folder, role)
    paths = sorted((path for path in entries(folder) if not path.name.startswith(".")), key=_counting_order)
    if arrays := [path for path in paths if path.suffix.lower() in _ARRAY_FILES and not path.is_dir()]:
        return _from_array_files(arrays)
    advice = f"; {found}" if (found := _advice(paths)) else ""
    raise InputError(
        f"the folder {folder} holds no .npy, .npz, .safetensors or {role}_N.pb files or test_data_set_N folders{advice}"
    )


def _counting_order(path: Path) -> tuple[list[str | int], str]:
    """x2 comes before x10."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"([0-9]+)", path.name))], path.name


def _from_array_files(paths: Sequence[Path]) -> tuple[Saved, str]:
    """A record for each file. The only one is read as it would be alone."""
    read = {path: _read(path, "input", None, ()) for path in paths}
    records = [record for saved, _ in read.values() for record in saved.records]
    stems = [path.stem for path in paths] if all(path.suffix.lower() == ".npy" for path in paths) else []
    hashes = {path: sha256 for path, (_, sha256) in read.items()}
    listed = f"from {paths[0].name} to {paths[-1].name}"
    notes = [f"each of the folder's {len(paths):,} files, {listed}, was taken for one input"] * (len(paths) > 1)
    return Saved(records, len(paths) == 1, tuple(notes), stems=stems), folder_sha256(paths[0].parent, hashes)


def _from_iterations(folder: Path, paths: Iterable[Path]) -> tuple[Saved, str]:
    files = {path: read_bytes(path) for path in paths}
    if max(map(len, files.values())) > _LARGEST_TEXT:
        raise InputError(f"a file in {folder} is over the limit of 64 MiB for text: {_SAVEZ}")
    texts = {path: decoded(path, data) for path, data in files.items()}
    hashes = {path: hashlib.sha256(data).hexdigest() for path, data in files.items()}
    return parse_iterations(folder, texts), folder_sha256(folder, hashes)


def _from_numpy(path: Path, data: bytes | MappedFile) -> Saved:
    found = parse_numpy(str(path), data)
    record: Record = found if isinstance(found, dict) else {0: found}
    return Saved([record], joined=True)
