"""Reading a large model file so that each of its weights is in memory once.

Parsing it whole would hold the file, the parsed message and the arrays. A protobuf message is a run of records, and
parsing them one after another into one message gives the same result. So this only finds where records end, and
protobuf reads each of them.
"""

import hashlib
import os
from collections.abc import Iterator
from typing import BinaryIO

from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import GraphProto, ModelProto, TensorProto

from nnbounds.memory import require_memory

_VARINT, _SIZED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_GRAPH = ModelProto.GRAPH_FIELD_NUMBER << 3 | _SIZED
_INITIALIZER = GraphProto.INITIALIZER_FIELD_NUMBER << 3 | _SIZED
_LARGE_BYTES = 1 << 20


class _Records:
    """Hashes all that it reads."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self.digest = stream, hashlib.sha256()

    def take(self, count: int) -> bytes:
        if count >= _LARGE_BYTES:
            require_memory(2 * count, "the weights do not fit")
        data = self._stream.read(count)
        if len(data) != count:
            raise DecodeError
        self.digest.update(data)
        return data

    def _varint(self, head: bytearray) -> int:
        value = 0
        for shift in range(0, 70, 7):
            head += self.take(1)
            value |= (head[-1] & 127) << shift
            if head[-1] < 128:
                return value
        raise DecodeError

    def heads(self, length: int) -> Iterator[tuple[int, bytes, int]]:
        """For each record in the next `length` bytes: its tag, what has been read of it, and how much is to come."""
        end = self._stream.tell() + length
        while self._stream.tell() < end:
            head = bytearray()
            tag = self._varint(head)
            if tag & 7 in (_VARINT, _SIZED):
                number = self._varint(head)
                rest = number if tag & 7 == _SIZED else 0
            else:  # a group has no length, so protobuf gets all that is left
                rest = _FIXED_BYTES.get(tag & 7, end - self._stream.tell())
            if not 0 <= rest <= end - self._stream.tell():
                raise DecodeError
            yield tag, bytes(head), rest


def parse_apart(stream: BinaryIO) -> tuple[ModelProto, dict[int, bytes], str]:
    """The model; the `raw_data` taken out of its graph's initializers, by their positions; and the file's hash."""
    model, apart, records = ModelProto(), {}, _Records(stream)
    for tag, head, length in records.heads(os.fstat(stream.fileno()).st_size):
        if tag != _GRAPH:
            model.MergeFromString(head + records.take(length))
            continue
        model.graph.SetInParent()
        for inner, start, rest in records.heads(length):
            if inner != _INITIALIZER:
                model.graph.MergeFromString(start + records.take(rest))
                continue
            tensor = TensorProto.FromString(records.take(rest))
            if tensor.HasField("raw_data"):
                apart[len(model.graph.initializer)], tensor.raw_data = tensor.raw_data, b""
            model.graph.initializer.add().MergeFromString(tensor.SerializeToString())
            del tensor  # its arena still holds the data
    return model, apart, records.digest.hexdigest()
