"""Floating-point formats, and the options that say which format each step runs in. Parameters only."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal

import ml_dtypes
import numpy as np

from nnbounds.errors import UsageError


@dataclass(frozen=True)
class Format:
    """An IEEE 754 binary format. Normal numbers are m × 2^e with 1 ≤ m < 2 and e in the exponent range."""

    name: str
    dtype: np.dtype
    precision: int
    max_exponent: int

    @property
    def min_exponent(self) -> int:
        return 1 - self.max_exponent

    @property
    def unit_roundoff(self) -> float:
        return 2.0**-self.precision

    @property
    def largest(self) -> float:
        return (2 - 2.0 ** (1 - self.precision)) * 2.0**self.max_exponent

    @property
    def smallest_normal(self) -> float:
        return 2.0**self.min_exponent

    @property
    def smallest_subnormal(self) -> float:
        return 2.0 ** (self.min_exponent + 1 - self.precision)

    def holds(self, other: Format) -> bool:
        """Whether every value of `other` is a value of this format."""
        return self.precision >= other.precision and self.max_exponent >= other.max_exponent


FLOAT16 = Format("float16", np.dtype(np.float16), 11, 15)
BFLOAT16 = Format("bfloat16", np.dtype(ml_dtypes.bfloat16), 8, 127)
FLOAT32 = Format("float32", np.dtype(np.float32), 24, 127)
FLOAT64 = Format("float64", np.dtype(np.float64), 53, 1023)

FORMATS = {format.dtype: format for format in (FLOAT64, FLOAT32, FLOAT16, BFLOAT16)}
_SPELLINGS = {
    FLOAT64: ("fp64", "f64", "double"),
    FLOAT32: ("fp32", "f32", "float", "single"),
    FLOAT16: ("fp16", "f16", "half"),
    BFLOAT16: ("bf16",),
}


def is_float(dtype: np.dtype) -> bool:
    return dtype in FORMATS


def format_named(name: str) -> Format:
    for format, spellings in _SPELLINGS.items():
        if str(name).strip().lower() in (format.name, *spellings):
            return format
    known = ", ".join(format.name for format in _SPELLINGS)
    raise UsageError(f"unknown format {name!r}: choose from {known}")


@dataclass(frozen=True)
class Arithmetic:
    """Which format each node and accumulator uses. The default runs a model as stored."""

    format: Format | None = None
    accumulate: Format | None = None
    keep_float32: str | None = None
    constants: Literal["cast", "clamp"] = "cast"

    def __post_init__(self) -> None:
        if self.constants not in ("cast", "clamp"):
            raise UsageError(f"constants must be 'cast' or 'clamp', not {self.constants!r}")
        if not isinstance(self.keep_float32, str | None):
            raise UsageError(f"keep_float32 must be a regular expression in a string, not {self.keep_float32!r}")
        try:
            re.compile(self.keep_float32 or "")
        except (re.error, OverflowError, RecursionError) as error:
            raise UsageError(f"{self.keep_float32!r} is not a regular expression: {error}") from None

    @staticmethod
    def named(
        format: str | None,
        accumulate: str | None,
        keep_float32: str | None,
        constants: Literal["cast", "clamp"],
    ) -> Arithmetic:
        formats = (None if name is None else format_named(name) for name in (format, accumulate))
        return Arithmetic(next(formats), next(formats), keep_float32, constants)

    def accumulator(self, node_format: Format) -> Format:
        return self.accumulate or (FLOAT64 if node_format == FLOAT64 else FLOAT32)
