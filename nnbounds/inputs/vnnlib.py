"""The text of a VNN-LIB file, of version 1.0 or 2.0 and gzipped or not, and the box of inputs in it."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nnbounds.errors import InputError
from nnbounds.files import decoded, read_bytes, unzipped
from nnbounds.inputs.decimals import NUMBER

Term = str | list["Term"]

UNCHECKED_PROPERTY = "what the VNN-LIB file says of the outputs is not checked"
"""Stored certificates hold this among their warnings, and are known by it."""

_INPUT = re.compile(r"X_(\d{1,12})", re.ASCII)
_ELEMENT = re.compile(r"[XY]_\d{1,12}", re.ASCII)
_TOKEN = re.compile(r';.*|[()]|"[^"\n]*"|\[[^][()]*\]|[^\s()[;]+|\[')
_DEEPEST = 50
_LARGEST_UNPACKED = 2**29
_PASSED_OVER = ("declare-const", "declare-fun", "set-logic", "set-info", "check-sat", "get-model", "exit")


@dataclass(frozen=True)
class Declaration:
    """A tensor that a file of version 2.0 declares."""

    name: str
    type: str
    shape: tuple[int, ...]
    onnx_name: str | None
    hidden: bool


@dataclass(frozen=True, eq=False)
class Query:
    claims: list[Term]
    """All of them hold of a counterexample. Whatever the version, elements are named X_0, X_1, ... and Y_0, Y_1, ...
    They count through the declared tensors in order."""
    inputs: list[Declaration]
    results: list[Declaration]
    """Outputs and hidden tensors. Version 1.0 declares no tensors."""
    sorts: dict[tuple[str, int], Term]
    """What version 1.0 declares of each element, by its letter and its number."""


def read_query(path: Path) -> Query:
    """Raises a ValueError if the text is not VNN-LIB."""
    data = unzipped(path, packed := read_bytes(path), _LARGEST_UNPACKED + 1)
    if data is not packed and len(data) > _LARGEST_UNPACKED:
        raise InputError(f"{path} unpacks to over {_LARGEST_UNPACKED >> 20} MiB")
    query = Query([], [], [], {})
    names: dict[str, tuple[str, int, tuple[int, ...]]] = {}
    for command in _parsed(decoded(path, data)):
        match command:
            case ["assert", *claim]:
                match _renamed(claim, names) if names else claim:
                    case [one]:
                        query.claims.extend(_conjuncts(one))
                    case _:
                        raise ValueError(f"{shown(command)} must assert one thing")
            case ["declare-network", _, *parts]:
                if names:
                    raise ValueError("it declares several networks, and nnbounds takes one")
                _declare(parts, query, names)
            case ["vnnlib-version", str(version)]:
                if version.strip("<>").partition(".")[0] not in ("1", "2"):
                    raise ValueError(f"it has version {shown(version)}, and nnbounds reads 1.0 and 2.0")
            case ["declare-const", str(name), sort] | ["declare-fun", str(name), [], sort] if _ELEMENT.fullmatch(name):
                query.sorts[name[0], int(name[2:])] = sort
            case [word, *_] if word in _PASSED_OVER:
                pass
            case _:
                raise ValueError(f"{shown(command)} is neither a declaration nor an assertion")
    return query


def _declare(parts: list[Term], query: Query, names: dict[str, tuple[str, int, tuple[int, ...]]]) -> None:
    """`names` gets each tensor's letter, the number of its first element, and its shape."""
    for part in parts:
        match part:
            case [
                "declare-input" | "declare-hidden" | "declare-output" as kind,
                str(name),
                str(type),
                str(shape),
                *rest,
            ]:
                onnx_name = shown(rest[0], math.inf).strip('"') if rest else None
                if name in names or len(rest) > 1 or (kind == "declare-hidden" and not rest):
                    raise ValueError(f"{shown(part)} needs a new name, a type, a shape, and one ONNX name if hidden")
                letter, listed = ("X", query.inputs) if kind == "declare-input" else ("Y", query.results)
                names[name] = letter, sum(math.prod(x.shape) for x in listed), _indices(shape)
                listed.append(Declaration(name, type, _indices(shape), onnx_name, kind == "declare-hidden"))
            case _:
                raise ValueError(f"{shown(part)} does not declare an input, a hidden tensor or an output")


def _indices(token: str) -> tuple[int, ...]:
    if not re.fullmatch(r"\[\s*(\d{1,12}\s*(,\s*\d{1,12}\s*)*)?\]", token, re.ASCII):
        raise ValueError(f"{shown(token)} is not a list of whole numbers in brackets")
    return tuple(map(int, re.findall(r"\d+", token)))


def _renamed(terms: list[Term], names: dict[str, tuple[str, int, tuple[int, ...]]]) -> list[Term]:
    """With each element of a declared tensor under its name in version 1.0."""
    renamed: list[Term] = []
    rest = terms[::-1]
    while rest:
        term = rest.pop()
        if isinstance(term, list):
            renamed.append(_renamed(term, names))
        elif term in names:
            letter, first, shape = names[term]
            at = _indices(str(rest.pop())) if rest and rest[-1][:1] == "[" else ()
            if len(at) != len(shape) or any(index >= size for index, size in zip(at, shape, strict=True)):
                raise ValueError(f"{shown(term)} has shape {list(shape)}, and no element {list(at)}")
            renamed.append(f"{letter}_{first + sum(i * math.prod(shape[k + 1 :]) for k, i in enumerate(at))}")
        elif re.fullmatch(r"[XY]_\d+", term):
            raise ValueError(f"{shown(term)} is not declared")
        else:
            renamed.append("=" if term == "==" else term)
    return renamed


@dataclass(frozen=True, eq=False)
class FlatBox:
    lower: np.ndarray
    upper: np.ndarray
    has_property: bool
    """Whether the file also says something of the outputs."""


def read_vnnlib(path: Path, count: int) -> FlatBox:
    """For `count` elements, each of which must have both bounds."""
    lower, upper = np.full(count, -np.inf), np.full(count, np.inf)
    has_property = False
    try:
        query = read_query(path)
        if len(query.inputs) > 1 and any(x.onnx_name for x in query.inputs):
            raise ValueError("it matches several inputs by name, which only `verify` does")
        for claim in query.claims:
            if not _mentions_input(claim):
                has_property = True
                continue
            index, least, most = _bound(claim)
            if index >= count:
                raise ValueError(f"it bounds X_{index}, but the inputs have {count} elements")
            lower[index], upper[index] = max(lower[index], least), min(upper[index], most)
        for side, ends in (("lower", lower), ("upper", upper)):
            if np.isinf(ends).any():
                raise ValueError(f"X_{np.argmax(np.isinf(ends))} has no {side} bound")
    except ValueError as error:
        raise InputError(f"{path} is not a box in VNN-LIB: {error}") from None
    return FlatBox(lower, upper, has_property)


def _parsed(text: str) -> list[Term]:
    stack: list[list[Term]] = [[]]
    for token in _TOKEN.findall(text):
        if token[0] == ";":
            continue
        if token == "(":
            stack.append([])
        elif token != ")":
            stack[-1].append(token)
        elif len(stack) > 1:
            stack[-2].append(stack[-1])
            stack.pop()
        else:
            raise ValueError("a parenthesis closes nothing")
        if len(stack) > _DEEPEST:
            raise ValueError("it is nested too deeply")
    if len(stack) > 1:
        raise ValueError("a parenthesis is not closed")
    return stack[0]


def _conjuncts(claim: Term) -> Iterator[Term]:
    if isinstance(claim, list) and (claim[:1] == ["and"] or (claim[:1] == ["or"] and len(claim) == 2)):
        for part in claim[1:]:
            yield from _conjuncts(part)
    else:
        yield claim


def _mentions_input(term: Term) -> bool:
    return bool(_INPUT.fullmatch(term)) if isinstance(term, str) else any(map(_mentions_input, term))


def _bound(claim: Term) -> tuple[int, float, float]:
    if isinstance(claim, list) and len(claim) == 3 and claim[0] in ("<=", ">=", "="):
        relation, *sides = claim
        for variable, number, at_most in ((sides[0], sides[1], "<="), (sides[1], sides[0], ">=")):
            found, value = isinstance(variable, str) and _INPUT.fullmatch(variable), _number(number)
            if found and math.isfinite(value):
                least = -math.inf if relation == at_most else value
                most = value if relation in (at_most, "=") else math.inf
                return int(found[1]), least, most
    raise ValueError(f"{shown(claim)} does not compare one input with a number by <=, >= or =")


def _number(term: Term) -> float:
    if isinstance(term, list):
        return -_number(term[1]) if len(term) == 2 and term[0] == "-" else math.nan
    return float(term) if NUMBER.fullmatch(term) else math.nan


def shown(term: Term, longest: float = 60) -> str:
    text = term if isinstance(term, str) else f"({' '.join(map(shown, term))})"
    return text if len(text) < longest else text[: int(longest) - 3] + "..."
