"""What a certificate claims. Field names are the JSON keys: see certificate.schema.json."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Literal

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
