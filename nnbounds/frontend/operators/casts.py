"""Cast and CastLike. Floats of 8 bits or fewer, and integers of 4 or fewer, have rules of their own."""

import numpy as np

from nnbounds.frontend.folding import FoldingBuilder
from nnbounds.frontend.tensors import DTYPES, type_name
from nnbounds.ir.composites import clipped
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


def through_float64(b: FoldingBuilder, x: Var, summed: bool = False) -> Var:
    """Warns where onnxruntime, which takes integer powers and reductions in float64, may round. Gives `x` back.

    `x` is the result, or if `summed` the rows of terms: those may be rounded and then cancel.
    """
    if is_integer(x.dtype) and x.dtype.itemsize == 8 and x in b.varying:
        count = b.bind("max", b.size(x.shape[-1] if summed else 1, x.dtype), b.constant(1, x.dtype))
        excess = b.apply("div", x, b.bind("div", b.constant(2**53, x.dtype), count))
        fits = b.apply("equal", excess, b.constant(0, x.dtype))
        b.warn("onnxruntime computes it in float64, which rounds integers beyond 2^53", where=b.bind("not", fits))
    return x


def _before_narrowing(b: FoldingBuilder, x: Var, dtype: np.dtype, saturate: bool) -> Var:
    """Saturation is a clip, which the real meaning keeps. An integer that float32 would round is beyond every range."""
    format, x = FORMATS[dtype], x if is_float(x.dtype) else b.cast(x, SINGLE)
    if saturate or format.overflow == "saturate":
        low, high = (b.constant(end, x.dtype) for end in (-format.largest, format.largest))
        return clipped(b, x, low, high)
    # A plain cast would pass a mask on, but this format makes a NaN of it. A product is a use of it, and so a fault.
    return b.apply("mul", x, b.constant(1, x.dtype)) if format.overflow == "nan" else x
