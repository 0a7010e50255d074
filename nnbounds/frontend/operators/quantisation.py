"""Into and out of quantised types. ir/quantised.py has the arithmetic."""

import math

import numpy as np

from nnbounds.frontend.folding import FoldingBuilder
from nnbounds.frontend.operators.axes import part, resolve_axis
from nnbounds.frontend.stored import from_stored, is_stored
from nnbounds.frontend.tensors import DTYPES, type_name
from nnbounds.ir import quantised
from nnbounds.ir.dims import Symbolic, may_equal, steps_within
from nnbounds.ir.primitives import require
from nnbounds.ir.program import Var
from nnbounds.ir.quantised import DOUBLE, SINGLE, UINT8, grid_ends
from nnbounds.semantics.formats import (
    BFLOAT16,
    FLOAT8_E8M0,
    FLOAT16,
    FLOAT32,
    FORMATS,
    integer_limits,
    is_float,
    is_integer,
    is_narrow,
)

INT32 = np.dtype(np.int32)
_PRECISIONS = (SINGLE, FLOAT16.dtype, BFLOAT16.dtype)


def _is_grid(dtype: np.dtype) -> bool:
    return (is_integer(dtype) and dtype.itemsize <= 2) or (is_narrow(dtype) and dtype != FLOAT8_E8M0.dtype)


def _named_type(code: int, default: np.dtype) -> np.dtype:
    require(not code or code in DTYPES, f"the type {type_name(code)} is not supported")
    return DTYPES[code] if code else default


def spread(b: FoldingBuilder, parameter: Var, x: Var, axis: int, block_size: int) -> Var:
    """A scale or zero point for the whole tensor, each place on `axis` or each block, made to broadcast."""
    require(block_size >= 0, f"block_size is {block_size}")
    if math.prod(parameter.shape) == 1 and (parameter.rank <= 1 or not block_size):
        return b.reshape(parameter, (1,) * x.rank)
    axis = resolve_axis(axis, x.rank)
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if not block_size:
        fits = parameter.rank == 1 and may_equal(parameter.shape[0], length)
        require(fits, f"{parameter} is neither one number, nor one for each place on axis {axis} of {x}")
        return b.reshape(parameter, (*(1 for _ in before), length, *(1 for _ in after)))
    blocks = steps_within(length, block_size)
    fits = parameter.rank == x.rank and all(map(may_equal, parameter.shape, (*before, blocks, *after)))
    require(fits, f"{parameter} is not one number for each block of {block_size} on axis {axis} of {x}")
    repeats = block_size if isinstance(length, Symbolic) else min(block_size, length)
    repeated = b.broadcast(b.reshape(parameter, (*before, blocks, 1, *after)), (*before, blocks, repeats, *after))
    return part(b, b.reshape(repeated, (*before, blocks * repeats, *after)), axis, 0, length)


def _in_single(x: np.ndarray) -> np.ndarray:
    return x.astype(SINGLE)


def _is_zero(x: np.ndarray) -> np.ndarray:
    return np.array(not x.astype(SINGLE).any())


def _zero_point(b: FoldingBuilder, zero: Var | None) -> list[Var]:
    """As a composite's last operand, which is left out if it would change nothing."""
    if zero is None or not is_stored(b, zero):
        return [] if zero is None else [zero]
    if from_stored(b, _is_zero, zero):
        return []
    return [b.constant(from_stored(b, _in_single, zero)) if zero.dtype.itemsize <= 2 else zero]


def _shortest(exact: np.ndarray) -> np.ndarray:
    """A float64 array, in float32 if that holds it."""
    with np.errstate(all="ignore"):
        short = exact.astype(SINGLE, order="C")
    return short if np.array_equal(short, exact) else np.array(exact, order="C")


def _exactly_dequantised(x: np.ndarray, scale: np.ndarray, zero: np.ndarray | None) -> np.ndarray:
    """x − zero has at most 17 bits, and the scale 24, so float64 holds their product."""
    steps = x.astype(SINGLE) if zero is None else x.astype(SINGLE) - zero.astype(SINGLE)
    with np.errstate(invalid="ignore"):
        return _shortest(np.asarray(np.multiply(steps, scale.astype(SINGLE), dtype=DOUBLE)))


def _stored_saturation(scale: np.ndarray, zero: np.ndarray | None, *, dtype: np.dtype, pick: str) -> np.ndarray:
    ends = [_exactly_dequantised(np.array(end), scale, zero).astype(DOUBLE) for end in grid_ends(dtype)]
    return _shortest(np.asarray(np.minimum(*ends) if pick == "min" else np.maximum(*ends)))


def _is_ordinary(scale: np.ndarray) -> np.ndarray:
    """A scale that is subnormal may be flushed, and one that is not finite is a fault, so those stay as steps."""
    size = np.abs(scale.astype(SINGLE))
    return np.array(np.all((size == 0) | ((size >= FLOAT32.smallest_normal) & (size < np.inf))))


def _folds(b: FoldingBuilder, scale: Var, zero: Var | None) -> bool:
    whole = zero is None or is_integer(zero.dtype)
    return whole and is_stored(b, scale, zero) and bool(from_stored(b, _is_ordinary, scale))


def _saturation(b: FoldingBuilder, scale: Var, zero: Var | None, dtype: np.dtype) -> list[Var]:
    zero = zero if _zero_point(b, zero) else None
    if _folds(b, scale, zero):
        values = (from_stored(b, _stored_saturation, scale, zero, dtype=dtype, pick=pick) for pick in ("min", "max"))
        return list(map(b.constant, values))
    given = [scale] if zero is None else [scale, zero]
    return [b.composite(quantised.saturation, *given, dtype=dtype, pick=pick) for pick in ("min", "max")]


def quantize_linear(
    b: FoldingBuilder,
    x: Var,
    scale: Var,
    zero: Var | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Var:
    dtype = _named_type(output_dtype, UINT8 if zero is None else zero.dtype)
    divided_in = _named_type(precision, scale.dtype if scale.dtype in _PRECISIONS else SINGLE)
    require(_is_grid(dtype), f"there is no quantisation to {dtype}")
    require(zero is None or zero.dtype == dtype, f"output_dtype is {dtype}, but the zero point is {zero}")
    require(x.dtype in (*_PRECISIONS, INT32), f"cannot quantise {x}")
    require(divided_in in _PRECISIONS, f"a precision of {divided_in} is not supported")
    require(scale.dtype in (*_PRECISIONS, INT32, FLOAT8_E8M0.dtype), f"a scale cannot be {scale}")
    if divided_in != SINGLE:
        b.warn_once(f"ONNX divides in {divided_in.name} and onnxruntime in float32, so results may be steps apart")
    scale = spread(b, scale, x, axis, block_size)
    zero = zero and spread(b, zero, x, axis, block_size)
    if not (is_float(scale.dtype) and FORMATS[divided_in].holds(FORMATS[scale.dtype])):
        scale = b.cast(scale, divided_in)
    if is_integer(dtype):
        operands = (x, scale, *_saturation(b, scale, zero, dtype), *_zero_point(b, zero))
        return b.composite(quantised.quantise, *operands, precision=divided_in, dtype=dtype, span=integer_limits(dtype))
    saturates = bool(saturate) or FORMATS[dtype].overflow == "saturate"
    operands = (x, scale, *(_saturation(b, scale, zero, dtype) if saturates else ()), *_zero_point(b, zero))
    return b.composite(quantised.quantise_to_floats, *operands, saturate=saturates, precision=divided_in, dtype=dtype)


def dequantised(b: FoldingBuilder, x: Var, scale: Var, zero: Var | None, dtype: np.dtype) -> Var:
    """(x − zero) × scale in float32, for operands that broadcast, and then in `dtype`.

    Stored weights become one exact constant, whose cast rounds as the product would. So they are weights like others.
    """
    require(scale.dtype in (*_PRECISIONS, FLOAT8_E8M0.dtype), f"a scale cannot be {scale}")
    require(dtype in _PRECISIONS, f"there is no dequantisation to {dtype}")
    given = _zero_point(b, zero) if zero is None or is_float(zero.dtype) or not is_stored(b, x) else [zero]
    if x.dtype != INT32 and is_stored(b, x) and _folds(b, scale, zero := zero if given else None):
        exact = b.constant(from_stored(b, _exactly_dequantised, x, scale, zero))
        return b.cast(b.cast(exact, SINGLE), dtype)
    return b.composite(quantised.dequantise, x, scale, *given, dtype=dtype)


def dequantize_linear(
    b: FoldingBuilder,
    x: Var,
    scale: Var,
    zero: Var | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Var:
    require(_is_grid(x.dtype) or x.dtype == INT32, f"cannot dequantise {x}")
    require(zero is None or zero.dtype == x.dtype, f"the zero point of {x} cannot be {zero}")
    zero = zero and spread(b, zero, x, axis, block_size)
    if zero and x.dtype == INT32 and _zero_point(b, zero):  # float32 holds neither, and the difference may wrap round
        x, zero = b.apply("sub", x, zero), None
    return dequantised(b, x, spread(b, scale, x, axis, block_size), zero, _named_type(output_dtype, scale.dtype))


def dynamic_quantize_linear(b: FoldingBuilder, x: Var) -> list[Var]:
    """The grid reaches from the least element to the greatest, and holds 0."""
    require(x.dtype == SINGLE, f"expected float32, got {x}")
    above, below = (b.composite(quantised.reach, x, sign=sign) for sign in (1, -1))
    scale = b.composite(quantised.dynamic_scale, above, below)
    span = integer_limits(UINT8)
    zero = b.composite(quantised.dynamic_zero, below, scale, span=span)
    operands = x, scale, *_saturation(b, scale, zero, UINT8), zero
    return [b.composite(quantised.quantise, *operands, precision=SINGLE, dtype=UINT8, span=span), scale, zero]
