"""JSON text that every reader takes alike: no NaN, no infinity, and no key twice."""

import json
import math
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec


def dumps(data: Mapping[str, Any]) -> str:
    """With a line for each key and for each entry of a list."""
    encode = json.JSONEncoder(allow_nan=False).encode

    def lines(value: Any) -> str:
        if not (isinstance(value, list) and value):
            return encode(value)
        return "[\n  " + ",\n  ".join(map(encode, value)) + "\n ]"

    return "{\n" + ",\n".join(f" {encode(key)}: {lines(value)}" for key, value in data.items()) + "\n}\n"


def loads(content: bytes) -> Any:
    """Raises a ValueError, or a RecursionError for endless nesting.

    msgspec is several times quicker than Python's parser, but keeps the last of two equal keys. That loses a string,
    which a count shows. Python's parser names what is wrong, and reads UTF-16 and file names that are not Unicode.
    """
    with suppress(msgspec.MsgspecError, ValueError, OverflowError):
        data = msgspec.json.decode(content)
        msgspec.msgpack.encode(data)  # raises for an integer beyond 64 bits
        if _strings_in(msgspec.json.encode(data)) == _strings_in(content):
            return data
    return json.loads(
        content, parse_int=_integer, parse_float=_finite, parse_constant=_finite, object_pairs_hook=_without_repeats
    )


def _strings_in(content: bytes) -> int:
    """Valid JSON has two quotes for each, beside those that are escaped."""
    if b"\\" in content:
        content = content.replace(b"\\\\", b"").replace(b'\\"', b"")
    return content.count(b'"') // 2


def _integer(text: str) -> int | float:
    """Beyond 64 bits it can only be a float that another program has written out in full."""
    if len(text) <= 20 and -(2**63) <= (number := int(text)) < 2**64:
        return number
    return _finite(text)


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:40]} is not a finite number")
    return number


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A reader could see the first of two equal keys, while the last was checked."""
    if len(data := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"an object has the same key twice: {key[:40]!r}")
    return data
