"""The assertions of a VNN-LIB file as alternatives, each a list of linear inequalities that all hold."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain, pairwise, product

from nnbounds.inputs.vnnlib import Term, shown

Element = tuple[str, int]
"""X or Y, and an index."""
_Sum = dict[Element | None, Fraction]
"""A factor for each element, and under None a constant."""

_ELEMENT = re.compile(r"([XY])_(\d{1,12})", re.ASCII)
_NUMBER = re.compile(r"[+-]?(\d{1,1100}(\.\d{0,1100})?|\.\d{1,1100})(e[+-]?0*\d{1,3})?", re.ASCII | re.IGNORECASE)
_MOST_ALTERNATIVES = 1 << 16
_MOST_BITS = 1900
_OPPOSITE = {"<=": ">", "<": ">=", ">=": "<", ">": "<=", "=": "!=", "!=": "=", "distinct": "="}


@dataclass(frozen=True, eq=False)
class Atom:
    """Σ factors × elements ≥ bound, or > bound if it is strict."""

    factors: dict[Element, Fraction]
    bound: Fraction
    strict: bool


Alternatives = list[tuple[Atom, ...]]


def alternatives(claims: Iterable[Term]) -> tuple[list[Atom], Alternatives]:
    """What holds in all of them, and the rest of each. Raises a ValueError at a claim that is not linear."""
    each = [_formula(claim, True) for claim in claims]
    return [atom for one in each if len(one) == 1 for atom in one[0]], _all(one for one in each if len(one) != 1)


def _all(parts: Iterable[Alternatives]) -> Alternatives:
    parts, count = list(parts), 1
    for part in parts:
        count = min(count * len(part), _MOST_ALTERNATIVES + 1)
    if count > _MOST_ALTERNATIVES:
        raise ValueError(f"its ands and ors multiply out to over {_MOST_ALTERNATIVES:,} alternatives")
    return [tuple(chain(*chosen)) for chosen in product(*parts)]


def _formula(term: Term, wanted: bool) -> Alternatives:
    """The ways in which it is true, or else false."""
    match term:
        case "true" | "false":
            return [()] if (term == "true") == wanted else []
        case ["not", inner]:
            return _formula(inner, not wanted)
        case ["=>", condition, consequence]:
            return _formula(["or", ["not", condition], consequence], wanted)
        case ["and" | "or" as word, *parts]:
            each = (_formula(part, wanted) for part in parts)
            return _all(each) if (word == "and") == wanted else list(chain(*each))
        case [str(relation), left, right] if relation in _OPPOSITE:
            return _compared(relation if wanted else _OPPOSITE[relation], _linear(left), _linear(right))
        case ["<=" | "<" | ">=" | ">" | "=" as relation, _, _, *_]:
            return _formula(["and", *([relation, a, b] for a, b in pairwise(term[1:]))], wanted)
    raise ValueError(f"{shown(term)} is no comparison, nor made of them by and, or and not")


def _compared(relation: str, left: _Sum, right: _Sum) -> Alternatives:
    if relation == "=":
        return _all([_compared(">=", left, right), _compared("<=", left, right)])
    if relation in ("!=", "distinct"):
        return _compared(">", left, right) + _compared("<", left, right)
    greater, less = (left, right) if relation[0] == ">" else (right, left)
    difference = _added([greater, _scaled(less, Fraction(-1))])
    bound, strict = -difference.get(None, Fraction(0)), len(relation) == 1
    if factors := {element: factor for element, factor in difference.items() if element and factor}:
        return [(Atom(factors, bound, strict),)]
    return [()] if bound < 0 or (bound == 0 and not strict) else []


def _linear(term: Term) -> _Sum:
    match term:
        case str() if found := _ELEMENT.fullmatch(term):
            return {(found[1], int(found[2])): Fraction(1)}
        case str() if _NUMBER.fullmatch(term):
            return {None: _limited(Fraction(term))}
        case ["-", inner]:
            return _scaled(_linear(inner), Fraction(-1))
        case ["-", first, *rest]:
            return _added([_linear(first), *(_linear(["-", part]) for part in rest)])
        case ["+", _, *_]:
            return _added(map(_linear, term[1:]))
        case ["*" | "/" as word, first, *rest] if rest:
            result = _linear(first)
            for other in map(_linear, rest):
                if word == "*" and result.keys() == {None}:
                    result, other = other, result
                if other.keys() != {None} or (word == "/" and not other[None]):
                    raise ValueError(f"{shown(term)} is not linear")
                result = _scaled(result, other[None] if word == "*" else 1 / other[None])
            return result
    raise ValueError(f"{shown(term)} is not a finite number, an element such as X_0 or Y_0, or a linear sum of them")


def _added(parts: Iterable[_Sum]) -> _Sum:
    total: _Sum = {}
    for part in parts:
        for element, factor in part.items():
            total[element] = _limited(total[element] + factor) if element in total else factor
    return total


def _scaled(x: _Sum, factor: Fraction) -> _Sum:
    return {element: _limited(own * factor) for element, own in x.items()}


def _limited(x: Fraction) -> Fraction:
    if max(x.numerator.bit_length(), x.denominator.bit_length()) > _MOST_BITS or abs(x) >= 2**1023:
        raise ValueError("a number is too large, or has too many digits")
    return x
