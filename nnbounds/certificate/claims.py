"""What a certificate claims. Field names are the JSON keys: see certificate.schema.json."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

import numpy as np

from nnbounds.errors import UsageError

Status = Literal["proved", "refuted", "unknown"]
Verdict = Literal["finite", "overflow", "nan", "unknown"]


@dataclass(frozen=True)
class Tolerance:
    """|float − real| ≤ atol + rtol × |real| for each element."""

    atol: float = 0.0
    rtol: float = 0.0

    def __post_init__(self) -> None:
        for name in ("atol", "rtol"):
            value = getattr(self, name)
            try:
                number = float(value) if isinstance(value, Real) else math.nan
            except OverflowError:
                number = math.inf
            if not 0 <= number < math.inf:
                raise UsageError(f"{name} must be a finite number that is not negative, not {value!r}")
            object.__setattr__(self, name, number)


@dataclass(frozen=True)
class Padding:
    """The output positions that bounds, the tolerance, the argmax and the accuracy leave out. Faults never are."""

    mask: str
    """An input of shape [batch, length]. It is 0 at the positions left out."""
    axes: Mapping[str, int]
    """For each output that has positions, their axis. Its axis 0 is the batch."""

    def counted(self, output: str, mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray | bool:
        """Which elements of an output of this shape count, as an array that broadcasts to it.

        The mask may have extra leading axes, which are kept. Where it also covers a cache, and so is longer than the
        output, its last entries apply. An output that the mask does not fit counts in full.
        """
        axis = self.axes.get(output, 0)
        if not 0 < axis < len(shape) or mask.ndim < 2 or mask.shape[-2] != shape[0] or mask.shape[-1] < shape[axis]:
            return True
        kept = mask[..., mask.shape[-1] - shape[axis] :] != 0
        return kept.reshape(*mask.shape[:-2], *(size if at in (0, axis) else 1 for at, size in enumerate(shape)))


@dataclass(frozen=True)
class InputResult:
    index: int
    verdict: Verdict
    first_fault: str | None
    """The node, or the input that is not finite."""
    outputs_finite: bool
    max_error: float | None
    """At least |float − real| for every element of every output. None if no finite bound was found."""
    output_errors: Mapping[str, float | None]
    """The same for each output."""
    tight: bool
    argmax_stable: bool | None
    within_tolerance: bool | None
    """None if undecided, or if there is no tolerance."""
    reason: str | None
    """Why there is no bound, or no decision on the tolerance."""
    top_k_stable: bool | None = None
    """Whether the k largest entries of each row are the same ones in floats and in the reals, if that was asked."""


@dataclass(frozen=True)
class Accuracy:
    correct: int
    """In the float run."""
    correct_real: tuple[int, int]
    """In the reals: at least, and at most."""
    total: int


@dataclass(frozen=True)
class Structure:
    """Integers or booleans that floats feed but no input does. Every meaning uses these values."""

    node: str
    shape: tuple[int, ...]
    sha256: str

    def to_json(self) -> dict[str, Any]:
        return {"node": self.node, "shape": list(self.shape), "sha256": self.sha256}

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> Structure:
        return Structure(data["node"], tuple(data["shape"]), data["sha256"])
