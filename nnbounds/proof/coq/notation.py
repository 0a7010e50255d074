"""Python values in Coq's notation."""

import math
import re
from collections.abc import Iterable

import numpy as np

from nnbounds.errors import UsageError
from nnbounds.semantics.formats import is_float

EXACT_INTEGERS = 2**53
"""Every integer up to this magnitude is a double."""

PREAMBLE = """From Coq Require Import List NArith ZArith Floats.
From NNBounds Require Import Spec Packed.
Import ListNotations.
Local Open Scope N_scope.
Set Warnings "-inexact-float".
"""

LONGEST_LITERAL = 1000
"""Coq's parser recurses along a list, and a long one overflows its stack."""


class Uncovered(UsageError):
    """The Coq library has no meaning for something, which the message names."""


def listed(items: Iterable[str], separator: str = "; ") -> str:
    entries = list(items)
    if len(entries) <= LONGEST_LITERAL:
        return f"[{separator.join(entries)}]"
    parts = (entries[at : at + LONGEST_LITERAL] for at in range(0, len(entries), LONGEST_LITERAL))
    return f"(concat {listed(listed(part, separator) for part in parts)})"


def as_rows(array: np.ndarray) -> np.ndarray:
    """A matrix of the rows along the last axis. A scalar is one row of one element."""
    return array.reshape(math.prod(array.shape[:-1]), array.shape[-1] if array.ndim else 1)


def double(value: float) -> str:
    """Exactly, in hexadecimal unless it is a short integer."""
    if math.isnan(value):
        return "nan"
    if math.isinf(value):
        return "infinity" if value > 0 else "neg_infinity"
    if value.is_integer() and abs(value) <= EXACT_INTEGERS:
        return str(int(value))
    return re.sub(r"\.?0*p", "p", value.hex())


def as_doubles(array: np.ndarray) -> np.ndarray:
    """Exactly. NumPy would round a large integer, and then find it equal to the result."""
    if not is_float(array.dtype) and array.size and max(int(array.max()), -int(array.min())) > EXACT_INTEGERS:
        raise Uncovered("Coq proofs do not cover integers beyond 2^53")
    with np.errstate(invalid="ignore"):
        return array.astype(np.float64)


def doubles(array: np.ndarray) -> list[list[str]]:
    """By rows along the last axis."""
    return [list(map(double, row)) for row in as_rows(as_doubles(array)).tolist()]


def tensor(array: np.ndarray, separator: str = "; ") -> str:
    return listed(map(listed, doubles(array)), separator) + "%float"


def comment(text: str) -> str:
    """Only harmless characters are kept, since a name in a model could end the comment."""
    return f"(* {re.sub(r'[^A-Za-z0-9_ .,:/-]', '_', text)} *)"


def string(text: str) -> str:
    """Coq's strings hold any text, with each quotation mark doubled. What cannot be printed becomes a question mark."""
    return '"' + "".join(x if x.isprintable() else "?" for x in text).replace('"', '""') + '"%string'
