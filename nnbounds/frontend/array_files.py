"""Reading bytes, text and NumPy's files, within limits. Nothing is ever unpickled."""

from __future__ import annotations

import codecs
import hashlib
import io
import math
import stat
import struct
import warnings
import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError

import numpy as np

from nnbounds.errors import InputError
from nnbounds.frontend.mapped_files import MappedFile

LARGEST_FILE = 2**32
MOST_ELEMENTS = 2**31
NUMPY_MAGIC = (b"PK\x03\x04", b"PK\x05\x06", b"\x93NUMPY")
_HEADER_BYTES = 2**18
_FREELY_UNPACKED = 2**28
_LARGEST_EXPANSION = 100
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def read_file(path: Path) -> tuple[bytes, str]:
    """The content and its SHA-256."""
    try:
        status = path.stat()
        if stat.S_ISCHR(status.st_mode) or stat.S_ISBLK(status.st_mode):
            raise InputError(f"cannot read {path}: it is a device")
        if status.st_size > LARGEST_FILE:
            raise InputError(f"{path} is over the limit of 4 GiB: split it")
        data = path.read_bytes()
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    if not data:
        raise InputError(f"{path} is empty")
    if data.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer: fetch the file with `git lfs pull`")
    return data, hashlib.sha256(data).hexdigest()


def decoded(path: Path, data: bytes, errors: str = "strict") -> str:
    """UTF-8, or what a byte-order mark says, with every line ending as a line feed."""
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS.items() if data.startswith(mark)), "utf-8-sig")
    try:
        text = data.decode(encoding, errors)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}, is not UTF-8 text: save the file as UTF-8") from None
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text, nor a NumPy .npz or .npy file")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def require_size(owner: str, shape: tuple[int, ...]) -> None:
    """An axis of length 0 counts as 1, or an empty array could stand for any number of inputs."""
    if any(size < 0 for size in shape):
        raise InputError(f"{owner} declares a negative size in the shape {list(shape)}")
    if len(shape) > 32 or math.prod(max(size, 1) for size in shape) > MOST_ELEMENTS:
        raise InputError(f"{owner} declares the shape {list(shape)}, over the limit of 2^31 elements and 32 axes")


def parse_numpy(owner: str, data: bytes | MappedFile) -> dict[str, np.ndarray] | np.ndarray:
    """The arrays of an .npz by name, or the array of an .npy."""
    if not data[:8].startswith(NUMPY_MAGIC):
        raise InputError(f"{owner} is not a NumPy .npz or .npy file")
    try:
        return _npz(owner, data) if data[:2] == b"PK" else _npy(owner, memoryview(data))
    except (
        ValueError,
        TypeError,
        IndexError,
        OverflowError,
        OSError,
        EOFError,
        RuntimeError,
        SyntaxError,
        TokenError,
        zipfile.BadZipFile,
        zlib.error,
        struct.error,
    ) as error:
        reason = str(error).partition("\n")[0][:200]
        raise InputError(f"{owner} is truncated or damaged: {reason}") from None


def _npz(owner: str, data: bytes | MappedFile) -> dict[str, np.ndarray]:
    arrays = {}
    with (
        io.BytesIO(data) if isinstance(data, bytes) else open(data.path, "rb") as file,
        zipfile.ZipFile(file) as archive,
    ):
        unpacked = sum(member.file_size for member in archive.infolist())
        limit = max(len(data), min(LARGEST_FILE, max(_FREELY_UNPACKED, _LARGEST_EXPANSION * len(data))))
        if unpacked > limit:
            raise InputError(
                f"{owner} unpacks to {unpacked:,} bytes, over the limit of {limit:,} for a file of its size: "
                "split it, or save it without compression"
            )
        for member in archive.infolist():
            name = member.filename.removesuffix(".npy")
            # zipfile limits how much it unpacks at a time only for these two methods.
            if name == member.filename or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise InputError(f"{owner} is a zip file, but not NumPy's .npz: it holds {member.filename!r}")
            if name in arrays:
                raise InputError(f"{owner} holds {name!r} twice")
            with archive.open(member) as stream:
                if isinstance(data, bytes) or member.compress_type != zipfile.ZIP_STORED:
                    content = memoryview(stream.read(member.file_size))
                else:
                    while stream.read(_HEADER_BYTES):  # zipfile checks the CRC at the end
                        pass
                    content = _in_place(data, member)
            arrays[name] = _npy(f"{name!r} in {owner}", content)
    return arrays


def _in_place(data: MappedFile, member: zipfile.ZipInfo) -> memoryview:
    """An uncompressed member follows its 30-byte header, its name and its extra field."""
    start = member.header_offset + 30 + sum(struct.unpack_from("<HH", data, member.header_offset + 26))
    return memoryview(data)[start : start + member.file_size]


def _npy(owner: str, data: memoryview) -> np.ndarray:
    """The header is compared with the length of the data before anything is allocated."""
    stream, npy = io.BytesIO(data[:_HEADER_BYTES]), np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    with warnings.catch_warnings(action="ignore"):  # about the spelling of old headers
        shape, fortran_order, dtype = read_header(stream)
    if dtype.hasobject:
        raise InputError(f"{owner} holds Python objects, not arrays of numbers")
    require_size(owner, shape)
    needed, stored = math.prod(shape) * dtype.itemsize, len(data) - stream.tell()
    if needed != stored:
        raise InputError(f"{owner} is truncated or damaged: it declares {needed:,} bytes, and holds {stored:,}")
    return np.frombuffer(data, dtype, offset=stream.tell()).reshape(shape, order="F" if fortran_order else "C")
