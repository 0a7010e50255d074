"""Cast and CastLike. Floats of 8 bits or fewer, and integers of 4 or fewer, have rules of their own."""

import numpy as np

from nnbounds.frontend.folding import FoldingBuilder
from nnbounds.frontend.tensors import DTYPES, type_name
from nnbounds.ir.primitives import require
from nnbounds.ir.program import Var
from nnbounds.ir.quantised import SINGLE, widened
from nnbounds.semantics.formats import (
    FLOAT8_E8M0,
    FLOAT64,
    FORMATS,
    SUB_BYTE_INTEGERS,
    integer_limits,
    is_float,
    is_integer,
    is_narrow,
)

_INT8 = np.dtype(np.int8)


def cast(b: FoldingBuilder, x: Var, *, to: int, saturate: int = 1, round_mode: bytes = b"up") -> Var:
    """ONNX defines `round_mode` only for float8e8m0, to which nothing is cast."""
    require(to in DTYPES, f"a cast to {type_name(to)} is not supported")
    return _converted(b, x, DTYPES[to], bool(saturate))


def cast_like(b: FoldingBuilder, x: Var, like: Var, *, saturate: int = 1, round_mode: bytes = b"up") -> Var:
    return _converted(b, x, like.dtype, bool(saturate))


def _converted(b: FoldingBuilder, x: Var, dtype: np.dtype, saturate: bool) -> Var:
    require(dtype != FLOAT8_E8M0.dtype, "a cast to float8e8m0 is not supported")
    if is_narrow(x.dtype):
        x = widened(b, x, SINGLE)
    if is_float(x.dtype) and is_integer(dtype) and x not in b.varying:
        _warn_out_of_range(b, x, dtype)
    if x.dtype in SUB_BYTE_INTEGERS or dtype in SUB_BYTE_INTEGERS:
        x = b.cast(x, _INT8)
    return b.bind("cast", _before_narrowing(b, x, dtype, saturate) if is_narrow(dtype) else x, dtype=dtype)


def _warn_out_of_range(b: FoldingBuilder, x: Var, dtype: np.dtype) -> None:
    """A float that an integer type cannot hold is a fault if it depends on the inputs, and otherwise a warning."""
    (least, most), wide = integer_limits(dtype), b.cast(x, FLOAT64.dtype)
    fits = b.apply("less", wide, b.constant(most + 1, wide.dtype))
    if least > -(2**31):  # below the wider types, processors saturate too
        fits = b.bind("and", fits, b.apply("less", b.constant(least - 1, wide.dtype), wide))
    b.warn(
        f"it casts a constant that {dtype.name} cannot hold: ONNX leaves the result open, and runtimes differ",
        where=b.bind("not", fits),
    )


def through_float64(b: FoldingBuilder, result: Var) -> Var:
    """For a product or power of integers, which onnxruntime takes in float64. It is a warning if that may round it."""
    if is_integer(result.dtype) and result.dtype.itemsize == 8 and result in b.varying:
        size = b.bind("abs", b.cast(result, FLOAT64.dtype))
        fits = b.apply("less", size, b.constant(2.0**53, size.dtype))
        b.warn("onnxruntime computes it in float64, which rounds a result beyond 2^53", where=b.bind("not", fits))
    return result


def _before_narrowing(b: FoldingBuilder, x: Var, dtype: np.dtype, saturate: bool) -> Var:
    """Saturation is a clip, which the real meaning keeps. An integer that float32 would round is beyond every range."""
    format, x = FORMATS[dtype], x if is_float(x.dtype) else b.cast(x, SINGLE)
    if saturate or format.overflow == "saturate":
        low, high = (b.constant(end, x.dtype) for end in (-format.largest, format.largest))
        return b.apply("min", b.apply("max", x, low), high)
    # A plain cast would pass a mask on, but this format makes a NaN of it. A product is a use of it, and so a fault.
    return b.apply("mul", x, b.constant(1, x.dtype)) if format.overflow == "nan" else x
