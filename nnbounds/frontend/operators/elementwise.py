"""Operators that work element by element. Where one takes several primitives, at most one of them rounds."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

import numpy as np

from nnbounds.formats import FORMATS, is_float
from nnbounds.frontend.folding import FoldingBuilder
from nnbounds.frontend.tensors import DTYPES, type_name
from nnbounds.ir.builder import Builder
from nnbounds.ir.primitives import IllTyped, require
from nnbounds.ir.program import BOOL, Var


def primitive(op: str) -> Callable[..., Var]:
    """The operator that is this primitive, with NumPy's broadcasting."""
    return lambda b, *operands: b.apply(op, *operands)


def variadic(op: str) -> Callable[..., Var]:
    """Max or Min of any number of operands."""
    return lambda b, *operands: reduce(lambda x, y: b.apply(op, x, y), operands)


def identity(b: Builder, x: Var) -> Var:
    return x


def ceil(b: Builder, x: Var) -> Var:
    return b.bind("neg", b.bind("floor", b.bind("neg", x)))


def relu(b: Builder, x: Var) -> Var:
    return b.apply("max", x, b.constant(0, x.dtype))


def pow(b: FoldingBuilder, x: Var, y: Var) -> Var:
    """The exponent may have another type, if converting it to the base's type cannot round it."""
    if not _converts_exactly(b, y, x.dtype):
        raise IllTyped(f"an exponent {y} that may not fit the type of its base {x} is not supported")
    return b.apply("pow", x, b.cast(y, x.dtype))


def _converts_exactly(b: FoldingBuilder, x: Var, dtype: np.dtype) -> bool:
    if x.dtype == dtype:
        return True
    if is_float(x.dtype) and is_float(dtype) and FORMATS[dtype].holds(FORMATS[x.dtype]):
        return True
    if x.dtype.kind in "iu" and dtype.kind in "iu" and np.can_cast(x.dtype, dtype):
        return True
    if x not in b.known or x.dtype == BOOL:
        return False
    value = b.known[x]
    with np.errstate(all="ignore"):  # Python compares integers with floats exactly; NumPy does not
        return bool(value.astype(dtype).tolist() == value.tolist())


def greater(b: Builder, x: Var, y: Var) -> Var:
    return b.apply("less", y, x)


def less_or_equal(b: Builder, x: Var, y: Var) -> Var:
    """Not the negation of Greater: both are false for NaN."""
    return b.bind("or", b.apply("less", x, y), b.apply("equal", x, y))


def greater_or_equal(b: Builder, x: Var, y: Var) -> Var:
    return less_or_equal(b, y, x)


def xor(b: Builder, x: Var, y: Var) -> Var:
    return b.apply("equal", b.bind("not", x), y)


def cast(b: Builder, x: Var, *, to: int, saturate: int = 1, round_mode: bytes = b"up") -> Var:
    """ONNX defines `saturate` and `round_mode` only for 8-bit float targets, which are refused."""
    require(to in DTYPES, f"a cast to {type_name(to)} is not supported")
    return b.bind("cast", x, dtype=DTYPES[to])
