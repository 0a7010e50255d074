"""Floating-point formats, and the options that say which format each step runs in. Parameters only."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import Literal

import ml_dtypes
import numpy as np

from nnbounds.combinations import flags
from nnbounds.errors import UsageError

Overflow = Literal["infinity", "nan", "saturate"]


@dataclass(frozen=True)
class Format:
    """A binary format with subnormals. A normal number is m × 2^e, with 1 ≤ m < 2 and e at least `min_exponent`."""

    name: str
    dtype: np.dtype
    """The type of the arrays that store its values."""
    precision: int
    """The bits of m, with the leading one."""
    min_exponent: int
    largest: float
    """The largest finite value. Its m need not be all ones, so never derive it from `max_exponent`."""
    overflow: Overflow = "infinity"
    """What a value becomes if, with no limit on the exponent, it would round to more than `largest`."""
    negative_zero: bool = True

    @property
    def max_exponent(self) -> int:
        """The e of `largest`."""
        return math.frexp(self.largest)[1] - 1

    @property
    def unit_roundoff(self) -> float:
        return 2.0**-self.precision

    @property
    def largest_spacing(self) -> float:
        """The last place of `largest`. Rounding to nearest overflows only from half of this above `largest`."""
        return 2.0 ** (self.max_exponent + 1 - self.precision)

    @property
    def overflowed(self) -> float:
        """What a positive value that overflows becomes, and so does +∞."""
        return {"infinity": math.inf, "nan": math.nan, "saturate": self.largest}[self.overflow]

    @property
    def smallest_normal(self) -> float:
        return 2.0**self.min_exponent

    @property
    def smallest_subnormal(self) -> float:
        return 2.0 ** (self.min_exponent + 1 - self.precision)

    def holds(self, other: Format) -> bool:
        """Whether every finite value of `other` is a value of this format."""
        reaches = self.largest >= other.largest and self.smallest_subnormal <= other.smallest_subnormal
        return reaches and self.precision >= other.precision


def _ieee(name: str, dtype: type, precision: int, max_exponent: int) -> Format:
    largest = (2 - 2.0 ** (1 - precision)) * 2.0**max_exponent
    return Format(name, np.dtype(dtype), precision, 1 - max_exponent, largest)


FLOAT16 = _ieee("float16", np.float16, 11, 15)
BFLOAT16 = _ieee("bfloat16", ml_dtypes.bfloat16, 8, 127)
FLOAT32 = _ieee("float32", np.float32, 24, 127)
FLOAT64 = _ieee("float64", np.float64, 53, 1023)
TF32 = _ieee("tf32", np.float32, 11, 127)
"""No tensor has this format: a matrix product may read float32 operands in it."""

OPERAND_FORMATS = {format.name: format for format in (TF32, FLOAT16, BFLOAT16)}
"""The formats that a matrix product may read its operands in."""
COMPUTING_FORMATS = (FLOAT64, FLOAT32, FLOAT16, BFLOAT16)


def _narrow(name: str, precision: int, min_exponent: int, largest: float, overflow: Overflow) -> Format:
    dtype = np.dtype(getattr(ml_dtypes, name))
    return Format(name, dtype, precision, min_exponent, largest, overflow, negative_zero=not name.endswith("uz"))


FLOAT8_E8M0 = _narrow("float8_e8m0fnu", 1, -127, 2.0**127, "nan")
"""Powers of two, with no zero or sign. Scales are read from it, and nothing is rounded to it."""
NARROW_FORMATS = (
    _narrow("float8_e4m3fn", 4, -6, 448.0, "nan"),
    _narrow("float8_e4m3fnuz", 4, -7, 240.0, "nan"),
    _narrow("float8_e5m2", 3, -14, 57344.0, "infinity"),
    _narrow("float8_e5m2fnuz", 3, -15, 57344.0, "nan"),
    _narrow("float6_e2m3fn", 4, 0, 7.5, "saturate"),
    _narrow("float6_e3m2fn", 3, -2, 28.0, "saturate"),
    _narrow("float4_e2m1fn", 2, 0, 6.0, "saturate"),
)
"""Tensors of these are stored, moved and cast, and no arithmetic runs in them."""
FORMATS = {format.dtype: format for format in (*COMPUTING_FORMATS, *NARROW_FORMATS, FLOAT8_E8M0)}
SUB_BYTE_INTEGERS = frozenset(map(np.dtype, (ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.int2, ml_dtypes.uint2)))
"""No arithmetic runs in these either. An array has a byte for each element."""
_SPELLINGS = {
    FLOAT64: ("fp64", "f64", "double"),
    FLOAT32: ("fp32", "f32", "float", "single"),
    FLOAT16: ("fp16", "f16", "half"),
    BFLOAT16: ("bf16",),
}


def is_float(dtype: np.dtype) -> bool:
    return dtype in FORMATS


def is_narrow(dtype: np.dtype) -> bool:
    """Whether it is a float format of 8 bits or fewer."""
    return dtype.itemsize == 1 and dtype in FORMATS


def is_integer(dtype: np.dtype) -> bool:
    return dtype.kind in "iu" or dtype in SUB_BYTE_INTEGERS


def integer_limits(dtype: np.dtype) -> tuple[int, int]:
    """The least and the greatest value of an integer or boolean type."""
    return (0, 1) if dtype.kind == "b" else (ml_dtypes.iinfo(dtype).min, ml_dtypes.iinfo(dtype).max)


def format_named(name: str) -> Format:
    for format, spellings in _SPELLINGS.items():
        if str(name).strip().lower() in (format.name, *spellings):
            return format
    known = ", ".join(format.name for format in _SPELLINGS)
    raise UsageError(f"unknown format {name!r}: choose from {known}")


def require_pattern(pattern: object, option: str) -> None:
    if not isinstance(pattern, str):
        raise UsageError(f"{option} must be a regular expression in a string, not {pattern!r}")
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise UsageError(f"{pattern!r} is not a regular expression: {error}") from None


@dataclass(frozen=True)
class Arithmetic:
    """Which format each node and accumulator uses. The default runs a model as stored."""

    format: Format | None = None
    accumulate: Format | None = None
    keep_float32: str | None = None
    constants: Literal["cast", "clamp"] = "cast"
    or_wider: bool = False
    """Whether a node whose own format is wider than `accumulate` accumulates in that. It is asked for as `float16+`."""

    def __post_init__(self) -> None:
        if self.constants not in ("cast", "clamp"):
            raise UsageError(f"constants must be 'cast' or 'clamp', not {self.constants!r}")
        if self.keep_float32 is not None:
            require_pattern(self.keep_float32, "keep_float32")

    @staticmethod
    def named(
        format: str | None, accumulate: str | None, keep_float32: str | None, constants: Literal["cast", "clamp"]
    ) -> Arithmetic:
        or_wider = isinstance(accumulate, str) and accumulate.endswith("+")
        names = format, str(accumulate)[:-1] if or_wider else accumulate
        formats = (None if name is None else format_named(name) for name in names)
        return Arithmetic(next(formats), next(formats), keep_float32, constants, or_wider)

    def asked(self) -> list[str]:
        """The flags that give it."""
        formats = flags(format=self.format, accumulate=self.accumulate, keep_float32=self.keep_float32)
        return formats + flags(constants=self.constants != "cast")

    def accumulator(self, node_format: Format) -> Format:
        if self.accumulate and self.or_wider and node_format.holds(self.accumulate):
            return node_format
        return self.accumulate or (FLOAT64 if node_format == FLOAT64 else FLOAT32)
