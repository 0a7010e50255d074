"""The box of inputs in a VNN-LIB file: bounds on X_0, X_1, and so on."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nnbounds.errors import InputError
from nnbounds.files import decoded, read_bytes
from nnbounds.inputs.decimals import NUMBER

Term = str | list["Term"]

UNCHECKED_PROPERTY = "what the VNN-LIB file says of the outputs is not checked"
"""Stored certificates hold this among their warnings, and are known by it."""

_INPUT = re.compile(r"X_(\d{1,12})", re.ASCII)
_DEEPEST = 50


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
        for claim in _claims(_parsed(decoded(path, read_bytes(path)))):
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
    for token in re.findall(r"[()]|[^\s()]+", re.sub(r";.*", "", text)):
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


def _claims(commands: list[Term]) -> Iterator[Term]:
    for command in commands:
        match command:
            case ["assert", claim]:
                yield from _conjuncts(claim)
            case ["declare-const" | "declare-fun" | "set-logic" | "set-info" | "check-sat" | "get-model" | "exit", *_]:
                pass
            case _:
                raise ValueError(f"{_shown(command)} is neither a declaration nor an assertion")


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
    raise ValueError(f"{_shown(claim)} does not compare one input with a number by <=, >= or =")


def _number(term: Term) -> float:
    if isinstance(term, list):
        return -_number(term[1]) if len(term) == 2 and term[0] == "-" else math.nan
    return float(term) if NUMBER.fullmatch(term) else math.nan


def _shown(term: Term) -> str:
    text = term if isinstance(term, str) else f"({' '.join(map(_shown, term))})"
    return text if len(text) < 60 else text[:57] + "..."
