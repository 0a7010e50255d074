"""Arrays in JSON, JSON Lines and Polygraphy's JSON."""

import base64
import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from nnbounds.errors import InputError
from nnbounds.frontend.limits import LARGEST_SAVED_RANK
from nnbounds.inputs.decimals import NUMBER, Decimals
from nnbounds.inputs.numpy_files import parse_numpy
from nnbounds.inputs.saved import Record, Saved, Values

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_TEXT_KEYS = ("text", "prompt", "sentence")
_SPACE = re.compile(r"\s*")


class _Number(str):
    """The text of a JSON number."""


class _Ragged(InputError):
    """Lists that are side by side differ in length."""


def parse_json(path: Path, text: str, lines: bool) -> Saved:
    """`lines` says that it is JSON Lines, even if it has only one."""
    documents = _documents(path, text)
    if len(documents) > 1:
        return _each(path, documents)
    document = documents[0]
    if _is_results(document):
        return _by_runner(path, [document])
    if isinstance(document, list) and any(isinstance(item, dict) and not _is_encoded(item) for item in document):
        return _each(path, document)
    if lines:
        return _each(path, documents)
    try:
        return Saved([_record(str(path), document)], joined=True)
    except _Ragged:
        if isinstance(document, list):
            return _each(path, document)
        if not all(isinstance(column, list) for column in document.values()):
            raise
    if len(set(map(len, document.values()))) > 1:
        raise InputError(f"the arrays in {path} hold different numbers of inputs")
    return _each(path, [dict(zip(document, row, strict=True)) for row in zip(*document.values(), strict=True)])


def parse_texts(path: Path, text: str) -> dict[str, str]:
    """By where they stand. Each is a string, or an object with one of the usual keys, in a list or on a line."""
    documents = _documents(path, text)
    texts = {}
    for number, entry in enumerate(documents[0] if list(map(type, documents)) == [list] else documents, 1):
        found = [entry[key] for key in _TEXT_KEYS if key in entry] if isinstance(entry, dict) else [entry]
        if list(map(type, found)) != [str]:
            raise InputError(
                f"{path}, entry {number}: with a tokenizer it must be a string, "
                f"or an object with a string under just one of the keys {', '.join(_TEXT_KEYS)}"
            )
        texts[f"{path}, entry {number},"] = found[0]
    return texts


def _documents(path: Path, text: str) -> list[Any]:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found = {}
        for key, value in pairs:
            if key in found:
                raise InputError(f"{path} has the key {key!r} twice in one object")
            found[key] = value
        return found

    decoder = json.JSONDecoder(parse_float=_Number, parse_int=_Number, parse_constant=_Number, object_pairs_hook=unique)
    documents, position = [], 0
    try:
        while (space := _SPACE.match(text, position)) and space.end() < len(text):
            document, position = decoder.raw_decode(text, space.end())
            documents.append(document)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}, column {error.colno}, is not JSON: {error.msg}") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply: an array has at most {LARGEST_SAVED_RANK} axes") from None
    return documents


def parse_iterations(folder: Path, texts: dict[Path, str]) -> Saved:
    """Polygraphy's folder, with a file of feeds or of results for each input."""
    documents = [document for path, text in texts.items() for document in _documents(path, text)]
    if len(documents) != len(texts):
        raise InputError(f"each numbered JSON file in {folder} must hold one input, or its results")
    return _by_runner(folder, documents) if any(map(_is_results, documents)) else _each(folder, documents)


def _is_results(document: Any) -> bool:
    return isinstance(document, dict) and document.get("polygraphy_class") == "RunResults"


def _by_runner(path: Path, documents: list[Any]) -> Saved:
    """Runners are told apart by their places, since two may share a name."""
    try:
        names = [[str(name) for name, _ in document["lst"]] for document in documents]
        outputs = [[[one["outputs"] for one in runs] for _, runs in document["lst"]] for document in documents]
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{path} does not hold Polygraphy's results, or is damaged") from None
    if not names[0] or any(own != names[0] for own in names):
        raise InputError(f"{path} does not hold results of the same runners for every input")
    each = [_each(path, [one for runs in runner for one in runs]) for runner in zip(*outputs, strict=True)]
    return each[0] if len(each) == 1 else Saved([], runners=list(zip(names[0], each, strict=True)))


def _each(path: Path, documents: list[Any]) -> Saved:
    return Saved([_record(f"{path}, entry {number}", one) for number, one in enumerate(documents, 1)])


def _record(owner: str, document: Any) -> Record:
    if isinstance(document, dict) and not _is_encoded(document):
        return {name: _values(f"{name!r} in {owner}", value) for name, value in document.items()}
    return {0: _values(owner, document)}


def _is_encoded(value: dict[str, Any]) -> bool:
    return "polygraphy_class" in value or "__polygraphy_encoded_ndarray" in value


def _values(owner: str, value: Any) -> Values:
    if isinstance(value, dict) and _is_encoded(value):
        return _polygraphy_array(owner, value)
    level = [value]
    shape: list[int] = []
    while level and all(isinstance(item, list) for item in level):
        if len(shape) == LARGEST_SAVED_RANK:
            raise InputError(f"{owner} is nested too deeply: an array has at most {LARGEST_SAVED_RANK} axes")
        if len(set(map(len, level))) > 1:
            raise _Ragged(f"{owner} has rows of different lengths")
        shape.append(len(level[0]))
        level = [item for row in level for item in row]
    return Decimals([_number(owner, item) for item in level], tuple(shape))


def _number(owner: str, item: Any) -> str:
    if isinstance(item, bool):
        return str(int(item))
    if isinstance(item, str) and NUMBER.fullmatch(item):
        return item
    if isinstance(item, _Number):
        raise InputError(f"{owner} holds {item[:40]}, whose exponent is too long")
    if isinstance(item, str):
        raise InputError(f"{owner} holds the text {item[:40]!r} where a number should be")
    found = "null" if item is None else "a list" if isinstance(item, list) else "an object"
    raise InputError(f"{owner} holds {found} where a number should be")


def _polygraphy_array(owner: str, value: dict[str, Any]) -> np.ndarray:
    """An .npy file in base64. Results wrap it once more."""
    inner = value.get("values", value)
    if not isinstance(inner, dict) or not isinstance(inner.get("array"), str):
        raise InputError(f"{owner} is not a NumPy array: PyTorch tensors are pickles, and are not read")
    try:
        data = base64.b64decode(inner["array"], validate=True)
    except ValueError:
        raise InputError(f"{owner} is damaged: it is not base64") from None
    array = parse_numpy(owner, data)
    if isinstance(array, dict):
        raise InputError(f"{owner} holds an .npz file, not one array")
    return array
