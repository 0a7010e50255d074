"""Decoding stored tensors, from the model itself or from data files in its folder. Large data files are mapped."""

import errno
import hashlib
import math
import os
from collections.abc import Sequence
from contextlib import suppress
from io import BufferedReader
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from nnbounds.errors import ModelError
from nnbounds.files import LFS_MAGIC, require_fetched
from nnbounds.frontend.limits import size_problem
from nnbounds.mappings import MAPPED_BYTES, MappedWeights
from nnbounds.memory import require_memory

_SUPPORTED = "DOUBLE FLOAT FLOAT16 BFLOAT16 INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 BOOL"
_QUANTISED = "FLOAT8E4M3FN FLOAT8E4M3FNUZ FLOAT8E5M2 FLOAT8E5M2FNUZ FLOAT8E8M0"
_PACKED_BITS = {"INT4": 4, "UINT4": 4, "FLOAT4E2M1": 4, "INT2": 2, "UINT2": 2, "FLOAT6E2M3": 6, "FLOAT6E3M2": 6}
"""Types whose elements share bytes in a file."""
DTYPES: dict[int, np.dtype] = {
    code: np.dtype(helper.tensor_dtype_to_np_dtype(code))
    for name, code in TensorProto.DataType.items()
    if name in (*_SUPPORTED.split(), *_QUANTISED.split(), *_PACKED_BITS)
}
"""The supported element types, by their ONNX codes."""


def type_name(code: int) -> str:
    known = code in TensorProto.DataType.values()
    return TensorProto.DataType.Name(code).lower() if known else f"number {code}"


def element_type(code: int, owner: str) -> np.dtype:
    if code not in DTYPES:
        raise ModelError(f"{owner} has the unsupported element type {type_name(code)}")
    return DTYPES[code]


def _declared_bytes(tensor: TensorProto, owner: str) -> int:
    dtype, shape = element_type(tensor.data_type, owner), tuple(tensor.dims)
    if any(size < 0 for size in shape):
        raise ModelError(f"{owner} has a negative size in its shape {list(shape)}")
    if problem := size_problem(shape):
        raise ModelError(f"{owner}: {problem}")
    return math.prod(shape) * dtype.itemsize


class TensorReader:
    """Decodes the tensors of one model, and hashes the data files that it opens."""

    def __init__(self, model_path: Path | None) -> None:
        self.model_path = model_path
        self.external_sha256: dict[str, str] = {}
        self.mapped: dict[str, MappedWeights] = {}

    def require_room(self, tensors: Sequence[tuple[TensorProto, str]]) -> None:
        """Refuse tensors, each given with its owner, that would not all fit in memory."""
        if tensors:
            copied = (_declared_bytes(*tensor) * (not self._stays_on_disk(*tensor)) for tensor in tensors)
            require_memory(sum(copied), "the weights do not fit")

    def _stays_on_disk(self, tensor: TensorProto, owner: str) -> bool:
        """Kernels need each element at a multiple of its size."""
        dtype, entries = DTYPES[tensor.data_type], {entry.key: entry.value for entry in tensor.external_data}
        as_stored = dtype.kind != "b" and TensorProto.DataType.Name(tensor.data_type) not in _PACKED_BITS
        if tensor.data_location == TensorProto.EXTERNAL and as_stored:
            with suppress(ModelError, OSError, ValueError):  # `read` reports those
                size = self._locate(entries.get("location", ""), owner).stat().st_size
                return size >= MAPPED_BYTES and int(entries.get("offset", 0)) % dtype.itemsize == 0
        return False

    def read(self, tensor: TensorProto, owner: str, raw_data: bytes | None = None) -> np.ndarray:
        """An array over immutable bytes, so that nothing can make it writeable. `raw_data` stands for the tensor's."""
        dtype, shape = element_type(tensor.data_type, owner), tuple(tensor.dims)
        length = _declared_bytes(tensor, owner)
        data: bytes | memoryview
        try:
            if bits := _PACKED_BITS.get(TensorProto.DataType.Name(tensor.data_type)):
                if raw_data is not None and tensor.data_location != TensorProto.EXTERNAL:
                    tensor = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=raw_data)
                data = self._unpacked(tensor, -(-length * bits // 8), owner)
            elif tensor.data_location == TensorProto.EXTERNAL:
                data = self._external(tensor, length, owner)
            elif tensor.HasField("raw_data"):
                data = tensor.raw_data if raw_data is None else raw_data
            else:
                data = numpy_helper.to_array(tensor).tobytes()
            if len(data) != length:
                raise ValueError(f"{len(data)} bytes are stored, and {length} are needed")
            if dtype.kind == "b":  # NumPy assumes that a true byte is exactly 1
                data = (np.frombuffer(data, np.uint8) != 0).tobytes()
            return np.frombuffer(data, dtype).reshape(shape)
        except (ValueError, TypeError, onnx.checker.ValidationError) as error:
            raise ModelError(f"{owner} does not hold a {dtype.name}{list(shape)} tensor: {error}") from None

    def _unpacked(self, tensor: TensorProto, length: int, owner: str) -> bytes:
        """With a byte for each element. `length` counts the packed bytes."""
        if tensor.data_location == TensorProto.EXTERNAL:
            packed = self._external(tensor, length, owner)
            tensor = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=bytes(packed))
        if tensor.HasField("raw_data") and len(tensor.raw_data) != length:
            raise ValueError(f"{len(tensor.raw_data)} bytes are stored, and {length} are needed")
        return numpy_helper.to_array(tensor).tobytes()

    def _external(self, tensor: TensorProto, length: int, owner: str) -> bytes | memoryview:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        needed, offset, length = length, int(entries.get("offset", 0)), int(entries.get("length", length))
        try:
            with open(self._locate(location, owner), "rb") as stream:
                require_fetched(f"{location!r}, the data of {owner},", stream.peek(len(LFS_MAGIC)), ModelError)
                size = os.fstat(stream.fileno()).st_size
                if not 0 <= offset <= offset + length <= size:
                    raise ModelError(
                        f"{owner} needs bytes {offset} to {offset + length} of {location!r}, which has {size}"
                    )
                if length != needed:
                    raise ValueError(f"{length} bytes are stored, and {needed} are needed")
                if location not in self.external_sha256:
                    self._hash(location, stream, size)
                if location in self.mapped and self._stays_on_disk(tensor, owner):
                    return memoryview(self.mapped[location])[offset : offset + length]
                if size >= MAPPED_BYTES:
                    require_memory(length, "the weights do not fit")
                stream.seek(offset)
                return stream.read(length)
        except OSError as error:
            raise ModelError(f"cannot read {location!r}, the data of {owner}: {error.strerror}") from None

    def _hash(self, location: str, stream: BufferedReader, size: int) -> None:
        """And map the file, if it is large and its file system can."""
        if size >= MAPPED_BYTES and self.model_path:
            try:
                self.mapped[location] = mapped = MappedWeights.of(stream, self.model_path.parent / location)
                self.external_sha256[location] = mapped.sha256
                return
            except OSError as error:
                if error.errno == errno.ENOMEM:
                    cause = f"mapping {location!r} takes {size / 1e9:.2f} GB of address space, over `ulimit -v`"
                    raise ModelError(f"the weights do not fit: {cause}") from None
                if error.errno != errno.ENODEV:
                    raise
        self.external_sha256[location] = hashlib.file_digest(stream, "sha256").hexdigest()

    def _locate(self, location: str, owner: str) -> Path:
        """The data file. After links are followed it is in the model's folder, or beside the model.

        The Hugging Face cache needs the second case: model and data are both links into one folder of blobs.
        """
        if self.model_path is None:
            raise ModelError(f"{owner} is stored in {location!r}: give the model's path, not a ModelProto")
        folder, relative = self.model_path.parent, Path(location)
        target = Path(os.path.realpath(folder / relative))
        inside = target.is_relative_to(folder.resolve()) or target.parent == self.model_path.resolve().parent
        if relative.is_absolute() or ".." in relative.parts or not inside:
            raise ModelError(f"{owner} is stored in {location!r}, which is outside the model's folder")
        if not target.is_file():
            raise ModelError(f"{owner} is stored in {location!r}, but {folder} has no such file")
        return target
