"""A certificate's file: strict JSON that meets the schema of its kind."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache, reduce
from importlib import resources
from operator import getitem
from pathlib import Path
from typing import Any

import numpy as np

from nnbounds.errors import CertificateError, UsageError
from nnbounds.files import StrPath, replacing
from nnbounds.reading import read_bytes

KIND = "nnbounds-certificate"
VERSION = 1


def dumps(data: Mapping[str, Any]) -> str:
    """Strict JSON, with a line for each key and for each entry of a list."""
    encode = json.JSONEncoder(allow_nan=False).encode

    def lines(value: Any) -> str:
        if not (isinstance(value, list) and value):
            return encode(value)
        return "[\n  " + ",\n  ".join(map(encode, value)) + "\n ]"

    return "{\n" + ",\n".join(f" {encode(key)}: {lines(value)}" for key, value in data.items()) + "\n}\n"


def write_document(data: Mapping[str, Any], path: StrPath) -> None:
    content = dumps(data).encode()
    with replacing(path) as stream:
        stream.write(content)


def read_document(path: StrPath) -> dict[str, Any]:
    """The JSON of a certificate of either kind. Every number in it is finite."""
    content = read_bytes(Path(path), CertificateError, largest=math.inf)
    try:
        data = json.loads(
            content, parse_int=_integer, parse_float=_finite, parse_constant=_finite, object_pairs_hook=_without_repeats
        )
    except (ValueError, RecursionError) as error:
        raise CertificateError(f"{path} is truncated, or is not strict JSON: {error}") from None
    if not isinstance(data, dict) or data.get("kind") != KIND:
        raise CertificateError(f"{path} is not an nnbounds certificate")
    if isinstance(data.get("version"), int) and data["version"] > VERSION:
        raise CertificateError(
            f"{path} has format version {data['version']}, and this nnbounds reads up to {VERSION}: upgrade it"
        )
    with decoding(path):
        for problem in _validator(is_for_region(data)).iter_errors(data):
            if not _is_integer_with_a_point(problem):
                raise ValueError(f"at {problem.json_path}, {problem.message[:200]}")
            *outer, key = problem.absolute_path
            reduce(getitem, outer, data)[key] = int(problem.instance)
    return data


def is_for_region(data: Mapping[str, Any]) -> bool:
    return "region" in data


@contextmanager
def decoding(path: StrPath) -> Iterator[None]:
    """Names the file in what goes wrong while its JSON becomes objects."""
    try:
        with np.errstate(over="raise", invalid="raise"):  # a value that its array's type cannot hold
            yield
    except (UsageError, ValueError, TypeError, ArithmeticError, RecursionError) as error:
        raise CertificateError(f"{path} is not a valid certificate: {error}") from None


def schema(for_region: bool = False) -> dict[str, Any]:
    """The keys that both kinds of certificate have are described once, in the schema for a set of inputs."""
    common = _packaged("certificate.schema.json")
    if not for_region:
        return common
    own = _packaged("region.schema.json")
    shared = {key: common["properties"][key] for key in own["required"] if key not in own["properties"]}
    return own | {"properties": shared | own["properties"], "$defs": common["$defs"] | own["$defs"]}


def _packaged(name: str) -> dict[str, Any]:
    return json.loads(resources.files(__package__).joinpath(name).read_text("utf-8"))


@cache
def _validator(for_region: bool) -> Any:
    """JSON Schema takes 2.0 for an integer. This one reports it, since it cannot serve as a size or an index."""
    from jsonschema import Draft202012Validator, validators  # slow to import, and only needed here

    types = Draft202012Validator.TYPE_CHECKER.redefine("integer", lambda _, value: type(value) is int)
    return validators.extend(Draft202012Validator, type_checker=types)(schema(for_region))


def _is_integer_with_a_point(problem: Any) -> bool:
    wants_integer = problem.validator == "type" and "integer" in problem.validator_value
    value = problem.instance
    return wants_integer and isinstance(value, float) and value.is_integer() and abs(value) <= 2**53


def _integer(text: str) -> int | float:
    """Beyond 64 bits it can only be a float that another program has written out in full."""
    return int(text) if len(text) <= 20 and -(2**63) <= int(text) < 2**64 else _finite(text)


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:40]} is not a finite number")
    return number


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A reader could see the first of two equal keys, while the last was checked."""
    if len(data := dict(pairs)) < len(pairs):
        raise ValueError("an object has the same key twice")
    return data
