"""Large tensors of weights, each as a Coq file of its own, which is compiled once. This file is trusted."""

import hashlib
from dataclasses import dataclass

import numpy as np

from nnbounds.proof.coq import notation

LEAST_SIZE = 2**14
"""Of a tensor that gets a file. Coq reads that many numbers in the time that it takes to start."""

_WORDS = 16
"""In each `W` of theory/Packed.v."""
LONGEST_ROW = _WORDS * notation.LONGEST_LITERAL
_FRACTION_BITS, _EXPONENT_BITS, _CODE_BITS = 23, 7, 31
_SHIFT = 2101
"""What Coq adds to a float's exponent."""

_HEADING = """From Coq Require Import List NArith PrimInt63 PrimFloat.
From NNBounds Require Import Packed.
Import ListNotations.
"""


@dataclass(frozen=True)
class Matrix:
    module: str
    """Named after its text, so that a compiled file is never stale."""
    text: str

    @property
    def term(self) -> str:
        return f"{self.module}.rows"


def matrix(rows: np.ndarray) -> Matrix:
    text = f"{_HEADING}Definition rows : list (list float) :=\n{term(rows)}.\n"
    return Matrix(f"M_{hashlib.sha256(text.encode()).hexdigest()[:32]}", text)


def term(rows: np.ndarray) -> str:
    return _packed(rows) or notation.tensor(rows, ";\n")


def words(integers: np.ndarray) -> str:
    """As `listed` of theory/Packed.v reads them, with zeros after them."""
    parts = np.pad(integers, (0, -len(integers) % _WORDS)).reshape(-1, _WORDS).tolist()
    return "".join(f"(W {' '.join(map(hex, part))} " for part in parts) + "Done" + ")" * len(parts)


def _packed(rows: np.ndarray) -> str | None:
    """As `unpacked` reads them. None unless each is finite, has 24 bits, and is within 2^126 of the greatest."""
    width = rows.shape[1]
    values = notation.as_doubles(rows)
    if width < 2 * _WORDS or not np.isfinite(values).all():
        return None
    fractions, exponents = np.frexp(np.abs(values))
    whole = np.ldexp(fractions, _FRACTION_BITS + 1)
    base = int(np.frexp(np.abs(values).max())[1]) - (2**_EXPONENT_BITS - 1)
    if np.any(whole % 1) or np.any((values != 0) & (exponents <= base)):
        return None
    codes = (exponents.astype(np.int64) - base << _FRACTION_BITS) + whole.astype(np.int64) - 2**_FRACTION_BITS
    codes = np.where(values == 0, 0, codes + ((values < 0).astype(np.int64) << _CODE_BITS - 1))
    codes = np.pad(codes, ((0, 0), (0, -width % (2 * _WORDS))))
    pairs = codes[:, 0::2] + (codes[:, 1::2] << _CODE_BITS)
    if pairs.shape[1] > LONGEST_ROW:
        return None
    listed = notation.listed(map(words, pairs), ";\n")
    return f"(unpacked {base - _FRACTION_BITS - 1 + _SHIFT} {width} {listed})%uint63"
