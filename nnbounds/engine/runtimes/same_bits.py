"""Withdrawing the claims about an input on which a runtime does not give the bits that nnbounds' rules for it do."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from nnbounds.certificate.claims import InputResult
from nnbounds.ir.onnxruntime.steps import NotReproduced
from nnbounds.semantics.formats import is_float

DIFFERENT = "the installed onnxruntime does not give the bits that nnbounds' rules for it give"
UNLOCATED = str(NotReproduced(DIFFERENT))

Outputs = Mapping[str, np.ndarray]


def is_same(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """No claim depends on the sign of a zero in an output, or on the payload of a NaN."""
    return np.array_equal(ours, theirs, equal_nan=is_float(theirs.dtype))


def differing(ours: Outputs, theirs: Sequence[Outputs]) -> list[int]:
    """The inputs with an output that differs. Ours are stacked, and theirs are given for each input."""
    return [at for at, own in enumerate(theirs) if not all(is_same(ours[name][at], x) for name, x in own.items())]


def unknown_result(index: int, outputs: Iterable[str], reason: str = UNLOCATED) -> InputResult:
    return InputResult(index, "unknown", None, False, None, dict.fromkeys(outputs), False, None, None, reason)
