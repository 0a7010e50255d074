"""The ways in which a certificate holds an array: as numbers to be read, as its bytes, or compressed."""

import base64
import math
import zlib
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from nnbounds.records import Count, Stored
from nnbounds.semantics.formats import is_float

_MOST_BYTES = 1 << 30
_NARROW = "float8_e(4m3fn(uz)?|5m2(fnuz)?|8m0fnu)|float6_e(2m3|3m2)fn|float4_e2m1fn"
_ElementType = Annotated[str, Meta(pattern=rf"^(bool|u?int(2|4|8|16|32|64)|float(16|32|64)|bfloat16|{_NARROW})\Z")]


@dataclass(frozen=True)
class _ListedArray:
    dtype: _ElementType
    shape: tuple[Count, ...]
    values: list[Any]

    @staticmethod
    def of(array: np.ndarray) -> "_ListedArray":
        return _ListedArray(array.dtype.name, array.shape, as_lists(array.ravel()))

    def restored(self) -> np.ndarray:
        return np.array(self.values, self.dtype).reshape(self.shape)


def as_lists(x: np.ndarray) -> Any:
    return (x.astype(np.float64) if is_float(x.dtype) else x.astype(np.uint8) if x.dtype == bool else x).tolist()


@dataclass(frozen=True)
class _EncodedArray:
    dtype: _ElementType
    shape: tuple[Count, ...]
    base64: str

    @staticmethod
    def of(array: np.ndarray) -> "_EncodedArray":
        return _EncodedArray(array.dtype.name, array.shape, base64.b64encode(array.tobytes()).decode())

    def restored(self) -> np.ndarray:
        try:
            content = base64.b64decode(self.base64, validate=True)
            return np.frombuffer(content, self.dtype).reshape(self.shape).copy()
        except ValueError as error:
            raise ValueError(f"an array is damaged: {error}") from None


FEEDS = Stored(_ListedArray, _ListedArray.of, _ListedArray.restored).by_name()
"""Marks the arrays of one input."""
RUNS = Stored(_EncodedArray, _EncodedArray.of, _EncodedArray.restored).by_name().each()
"""Marks the runs of a set of inputs."""


def deflated(array: np.ndarray, dtype: str) -> str:
    """As this little-endian type, by zlib and then Base64."""
    return base64.b64encode(zlib.compress(array.astype(dtype).tobytes())).decode()


def inflated(text: str, dtype: str, shape: tuple[int, ...]) -> np.ndarray:
    """It takes no more memory than the shape needs. Any damage raises ValueError."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    try:
        raw = zlib.decompressobj().decompress(base64.b64decode(text, validate=True), size + 1)
    except zlib.error as error:
        raise ValueError(str(error)) from None
    return np.frombuffer(raw, dtype).reshape(shape)


@dataclass(frozen=True)
class _Packed:
    shape: tuple[Count, ...]
    packed: str


def packed(dtype: str) -> Stored:
    """Marks an array that is stored `deflated`, with its shape."""

    def read(stored: _Packed) -> np.ndarray:
        if math.prod(stored.shape) * np.dtype(dtype).itemsize > _MOST_BYTES:
            raise ValueError(f"an array cannot have shape {list(stored.shape)}")
        try:
            return inflated(stored.packed, dtype, stored.shape)
        except ValueError as error:
            raise ValueError(f"an array is damaged: {error}") from None

    return Stored(_Packed, lambda array: _Packed(array.shape, deflated(array, dtype)), read)
