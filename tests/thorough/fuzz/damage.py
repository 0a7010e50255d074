"""Damage that knows what it hits: bytes, the words of a text, a JSON tree, or an array."""

import base64
import copy
import io
import json
import re
import zlib

import numpy as np

NUMBERS = [0, 1, 2, 3, -1, 33, 0.5, 1.0, 2.0, -0.0, 5e-324, 1e-300, 1e39, 1.7976931348623157e308, -1e308]
NUMBERS += [2**31 + 1, 2**53 + 1, 2**63 - 1, 2**63, 2**64, -(2**63), 10**400]
STRINGS = ["", " ", ".", "x", "y", "a\0b", "a\nb", "\ud800", "é", "\x1b[2J", "[/b]", "(", '"|;*)', "n" * 5000]
STRINGS += ["float16", "bfloat16", "int8", "bool", "pinned", "proved", "refuted", "unknown", "nan", "overflow"]
WORDS = [*map(str, NUMBERS), "nan", "inf", "-inf", "1e999", "1e-999999999", "0e999999999", "1e99999999999", "9" * 5000]
WORDS += ["1_0", "0x10", "٣", "²", "1,5", "true", "null", "", '""', "[]", "{}", "[" * 3000, "(" * 3000, "1979-05-27"]
WORDS += [*'[]{}()",;:=#-. \t\r\n\0\ufeff']
TYPES = ["?", "i1", "u8", ">i4", "f2", ">f4", "f8", "g", "c8", "U3", "S3", "V4", "M8[s]", "m8[s]", "f4,f4"]
_PACKED = {"ends": np.array([np.nan, np.inf, -np.inf, 1e308, -1e308, 5e-324]), "packed": np.uint8([0, 1, 7, 127, 255])}


def in_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data) + 1)
        piece = rng.choice([b"", rng.randbytes(1), rng.randbytes(1), b"\xff" * 4, b"9" * 12, data[at // 2 : at]])
        data[at : at + rng.choice((0, 1, 1, 1, 4, len(piece), len(data)))] = piece
    return bytes(data)


def in_words(text, rng):
    words = re.findall(r"[\w.+-]+|.", text, re.DOTALL)
    for _ in range(rng.randint(1, 2)):
        numbers = [at for at, word in enumerate(words) if word[-1:].isdigit()]
        at = rng.choice(numbers) if numbers and rng.random() < 0.6 else rng.randrange(len(words))
        words[at] = rng.choice([rng.choice(WORDS), rng.choice(WORDS), rng.choice(words), words[at] * 2])
    return "".join(words)


def in_tree(tree, rng):
    """A copy. Most changes keep a value's type, so that they get past a schema."""
    holder = [copy.deepcopy(tree)]
    for _ in range(rng.choice((1, 1, 2))):
        by_key = {}
        for path, place in _places(holder, ()):
            by_key.setdefault(path, []).append(place)
        parent, key = rng.choice(rng.choice(list(by_key.values())))
        packed = key in _PACKED and isinstance(parent[key], str) and rng.random() < 0.8
        parent[key] = _in_packed(parent[key], _PACKED[key], rng) if packed else _other(parent[key], rng)
    return holder[0]


def _places(parent, path):
    """The entries of a list share a path, so that a long list is not hit more often than a key."""
    for key in parent if isinstance(parent, dict) else range(len(parent)):
        own = (*path, key if isinstance(parent, dict) else None)
        yield own, (parent, key)
        if isinstance(parent[key], dict | list):
            yield from _places(parent[key], own)


def _other(value, rng):
    if value is None or rng.random() < 0.1:
        return rng.choice([None, True, False, [], {}, [value], {"x": value}, rng.choice(NUMBERS), rng.choice(STRINGS)])
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return rng.choice([*NUMBERS, value + 1, -value])
    if isinstance(value, str):
        return rng.choice([*STRINGS, value[1:], value + "\n", value * 2])
    if isinstance(value, list):
        return rng.choice([[], value[1:], value[:-1], value[::-1], value * 2, value[:1] * 70, [value], [*value, 0]])
    if not value:
        return {rng.choice(STRINGS): rng.choice([*NUMBERS, "0" * 64])}
    key = rng.choice(list(value))
    rest = {name: entry for name, entry in value.items() if name != key}
    renamed = {rng.choice(STRINGS): copy.deepcopy(value[key])}
    return rng.choice([{}, rest, rest | renamed, value | renamed])


def _in_packed(text, choices, rng):
    """An array of a certificate, in zlib and base64."""
    try:
        entries = np.frombuffer(zlib.decompress(base64.b64decode(text)), choices.dtype).copy()
        entries[rng.randrange(len(entries))] = rng.choice(choices)
    except (ValueError, zlib.error):  # it is empty, or damaged already
        return text
    return base64.b64encode(zlib.compress(entries.tobytes())).decode()


def in_array(array, rng):
    shapes = [(), (0,), (array.size,), (*array.shape, 1), (1, *array.shape), array.shape[::-1], (0, 3), (2, 0)]
    shapes += [(1,) * 32, (3, *array.shape[1:]), *[array.shape] * 8]
    array = np.resize(array, rng.choice(shapes))
    with np.errstate(all="ignore"):
        if array.size and rng.random() < 0.5:
            array.flat[rng.randrange(array.size)] = np.float64(rng.choice([np.nan, np.inf, -1, 3e38])).astype(
                array.dtype
            )
        return array.astype(rng.choice(TYPES)) if rng.random() < 0.5 else array


def in_file(name, data, rng):
    """By the structure that the file has, and now and then blindly."""
    if rng.random() < 0.25 or name.endswith(".pb"):
        return in_bytes(data, rng)
    if name.endswith((".npy", ".npz")):
        return _in_numpy(data, rng)
    if name.endswith(".json") and rng.random() < 0.7:
        return json.dumps(in_tree(json.loads(data), rng)).encode()
    encoding = "utf-16" if data.startswith(b"\xff\xfe") else "utf-8"
    return in_words(data.decode(encoding, "replace"), rng).encode(encoding)


def _in_numpy(data, rng):
    stored, stream = np.load(io.BytesIO(data)), io.BytesIO()
    if not isinstance(stored, np.ndarray):
        arrays = dict(stored)
        name = rng.choice(list(arrays))
        changed = in_array(arrays.pop(name), rng)
        np.savez(stream, **arrays | {rng.choice([name] * 6 + ["", "x", "y", f"{name}/0", f"{name}/²"]): changed})
    elif rng.random() < 0.5:
        np.save(stream, in_array(stored, rng))
    else:
        fields = in_tree(np.lib.format.header_data_from_array_1_0(stored) | {"shape": list(stored.shape)}, rng)
        header = repr(fields).replace("[", "(").replace("]", ",)").replace("(,)", "()")
        header = (in_words(header, rng) if rng.random() < 0.3 else header).encode()
        stream.write(b"\x93NUMPY\x02\x00" + len(header).to_bytes(4, "little") + header + stored.tobytes())
    return stream.getvalue()
