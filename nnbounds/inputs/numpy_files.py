"""Reading NumPy's files, within limits, and writing them. Nothing is ever unpickled."""

import io
import math
import struct
import warnings
import zipfile
import zlib
from collections.abc import Mapping
from tokenize import TokenError

import numpy as np

from nnbounds.errors import InputError
from nnbounds.files import LARGEST_FILE, StrPath, replacing
from nnbounds.frontend.limits import require_size
from nnbounds.mappings import MappedFile
from nnbounds.semantics.formats import BFLOAT16, SUB_BYTE_INTEGERS, is_narrow

NUMPY_MAGIC = (b"PK\x03\x04", b"PK\x05\x06", b"\x93NUMPY")
_HEADER_BYTES = 2**18
_FREELY_UNPACKED = 2**28
_LARGEST_EXPANSION = 100
_BAD_HEADER = (ValueError, TypeError, IndexError, OverflowError, SyntaxError, TokenError)
_BAD_ARCHIVE = (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, struct.error)


def parse_numpy(owner: str, data: bytes | MappedFile) -> dict[str, np.ndarray] | np.ndarray:
    """The arrays of an .npz by name, or the array of an .npy."""
    if not data[:8].startswith(NUMPY_MAGIC):
        raise InputError(f"{owner} is not a NumPy .npz or .npy file")
    try:
        return _npz(owner, data) if data[:2] == b"PK" else _npy(owner, memoryview(data))
    except (*_BAD_HEADER, *_BAD_ARCHIVE) as error:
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


def storable(array: np.ndarray) -> np.ndarray:
    """NumPy's files have no bfloat16 or quantised types, and float32 or int8 holds each exactly."""
    if array.dtype in SUB_BYTE_INTEGERS:
        return array.astype(np.int8)
    return array.astype(np.float32) if array.dtype == BFLOAT16.dtype or is_narrow(array.dtype) else array


def write_npz(path: StrPath, arrays: Mapping[str, np.ndarray]) -> None:
    """As `np.savez`, which cannot take an array named 'file'."""
    with replacing(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, storable(array), allow_pickle=False)
