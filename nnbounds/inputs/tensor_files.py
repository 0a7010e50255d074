"""ONNX's test data: TensorProto files, in folders named test_data_set_N."""

import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import TensorProto

from nnbounds.errors import InputError, ModelError
from nnbounds.files import read_bytes
from nnbounds.frontend.limits import require_size
from nnbounds.frontend.tensors import TensorReader
from nnbounds.inputs.saved import Record, Saved


def parse_tensors(files: dict[int, tuple[Path, bytes]]) -> Record:
    """By name if every tensor has its own, and otherwise by position."""
    tensors = {position: _tensor(path, data) for position, (path, data) in files.items()}
    named = {name: array for name, array in tensors.values() if name}
    return named if len(named) == len(tensors) else {position: array for position, (_, array) in tensors.items()}


def read_folder(folder: Path, role: str) -> tuple[Saved, str]:
    """A record for each data set, and the hash of the files read."""
    records, hashes = [], {}
    for data_set in numbered(folder, r"test_data_set_(\d+)").values() or [folder]:
        files = {}
        for position, path in numbered(data_set, rf"{role}_(\d+)\.pb").items():
            data = read_bytes(path)
            hashes[path] = hashlib.sha256(data).hexdigest()
            files[position] = path, data
        if not files:
            raise InputError(f"the folder {data_set} holds no {role}_N.pb files")
        records.append(parse_tensors(files))
    return Saved(records), folder_sha256(folder, hashes)


def folder_sha256(folder: Path, hashes: Mapping[Path, str]) -> str:
    """Of the lines that `sha256sum` prints in the folder for these files, in order."""
    lines = (f"{own}  {path.relative_to(folder).as_posix()}\n" for path, own in hashes.items())
    return hashlib.sha256(os.fsencode("".join(lines))).hexdigest()


def entries(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except OSError as error:
        raise InputError(f"cannot read {folder}: {error.strerror}") from None


def numbered(folder: Path, pattern: str) -> dict[int, Path]:
    found = [(int(match[1]), path) for path in entries(folder) if (match := re.fullmatch(pattern, path.name))]
    if len(dict(found)) < len(found):
        raise InputError(f"two entries of {folder} have the same number")
    return dict(sorted(found))


def _tensor(path: Path, data: bytes) -> tuple[str, np.ndarray]:
    try:
        tensor = TensorProto.FromString(data)
    except (DecodeError, UnicodeDecodeError):
        raise InputError(f"{path} is not an ONNX tensor, or is truncated or damaged") from None
    if not isinstance(tensor.name, str):
        raise InputError(f"{path} is damaged: the tensor's name is not UTF-8")
    if tensor.data_location == TensorProto.EXTERNAL:
        raise InputError(f"{path} keeps its data in another file, which only a model may do")
    require_size(str(path), tuple(tensor.dims))
    try:
        return tensor.name, TensorReader(None).read(tensor, str(path))
    except ModelError as error:
        raise InputError(str(error)) from None
