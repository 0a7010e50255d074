"""IEEE 754 arithmetic on the native kernels, rounded to nearest-even, with one NaN pattern.

Values of every format are held in a carrier type: float64 for float64, and float32 for the rest.
"""

import math
from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np

from nnbounds import _kernels
from nnbounds.arith.native import common_shape, empty
from nnbounds.constant_cache import cached
from nnbounds.semantics.formats import FLOAT64, Format
from nnbounds.semantics.order import CHAIN, Order, Step
from nnbounds.semantics.tensor_cores import TensorCore

NATIVE_FUNCTIONS = frozenset({"exp", "erf", "tanh", "sigmoid"})


def carrier(format: Format) -> type[np.floating]:
    return np.float64 if format == FLOAT64 else np.float32


def widened(x: np.ndarray) -> np.ndarray:
    """Floats of any format in their carrier type."""
    with np.errstate(invalid="ignore"):  # a signalling NaN raises that flag on aarch64
        return x.astype(np.float32) if x.itemsize < 4 else x


def _parameters(format: Format) -> tuple[int, int, float, float]:
    return format.precision, format.min_exponent, format.largest, format.overflowed


def unary(op: str, format: Format, x: np.ndarray) -> np.ndarray:
    """neg, abs, floor or sqrt; or round, which takes float32 or float64 values of any format."""
    out = empty(x.shape, carrier(format))
    _kernels.unary(op, _parameters(format), x, out)
    return out


def binary(op: str, format: Format, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """add, sub, mul, div, max or min."""
    out = empty(common_shape(a.shape, b.shape), carrier(format))
    _kernels.binary(op, _parameters(format), a, b, out)
    return out


def fma(format: Format, a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    """a × b + c, rounded once."""
    out = empty(common_shape(common_shape(a.shape, b.shape), c.shape), carrier(format))
    _kernels.fma(_parameters(format), a, b, c, out)
    return out


def try_function(op: str, format: Format, x: np.ndarray) -> tuple[np.ndarray, bool]:
    """One of NATIVE_FUNCTIONS in a format up to float32, and whether it is complete.

    Each element is correctly rounded, or is a NaN because it lies too near a rounding boundary to tell.
    """
    out = empty(x.shape, np.float32)
    return out, _kernels.function(op, _parameters(format), x, out)


def reduce(op: str, format: Format, x: np.ndarray) -> np.ndarray:
    """sum or cumsum as a chain, or max, along the last axis."""
    out = empty(x.shape if op == "cumsum" else (*x.shape[:-1], 1), carrier(format))
    _kernels.reduce(op, _parameters(format), np.ascontiguousarray(x), out)
    return out


def total(format: Format, x: np.ndarray, order: Order) -> np.ndarray:
    """The sums along the last axis. Multiplying by 1 is exact, so a product with a row of ones serves."""
    if order == CHAIN:
        return reduce("sum", format, x)
    rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    return matmul(format, np.ones((1, x.shape[-1]), x.dtype), rows.T, order).reshape(*x.shape[:-1], 1)


def matmul(format: Format, a: np.ndarray, b: np.ndarray, order: Order = CHAIN) -> np.ndarray:
    """Chains, and blocks of chains, go to the fast kernel. Any other order is run from its schedule."""
    terms, size = a.shape[-1], order.block
    if order == CHAIN:
        return _product(_kernels.matmul, format, a, b)
    if size is None or order != Order(size):
        return _product(partial(_kernels.scheduled_matmul, _steps(order, terms), order.fused), format, a, b)
    result = matmul(format, a[..., :size], b[..., :size, :])
    for first in range(size, terms, size):
        block = matmul(format, a[..., first : first + size], b[..., first : first + size, :])
        result = binary("add", format, result, block)
    return result


def tensor_core_matmul(core: TensorCore, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The operands and the result are float32."""
    kernel = partial(_kernels.tensor_core_matmul, core.ties == "away", core.block, core.fraction_bits)
    return _product(kernel, core.format, a, b)


@lru_cache(maxsize=256)
def _steps(order: Order, terms: int) -> np.ndarray:
    codes: dict[Step, int] = {"start": _kernels.START, "add": _kernels.ADD}
    return np.array([codes.get(step, step) for step in order.schedule(terms)], np.int32)


def _product(kernel: Callable[..., None], format: Format, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    out = empty((*common_shape(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]), carrier(format))
    if out.size and a.size and a.ndim > 2 and all(size == 1 for size in b.shape[:-2]):
        rows = a.reshape(-1, a.shape[-1])
        kernel(_parameters(format), rows, b.reshape(b.shape[-2:]), out.reshape(len(rows), -1))
    else:
        kernel(_parameters(format), a, b, out)
    return out


def largest_abs(x: np.ndarray) -> float:
    """The largest magnitude: NaN if there is one, and 0 if there are no elements."""
    return cached(x, "largest", lambda: _kernels.largest_size(x))


def all_finite(x: np.ndarray) -> bool:
    return largest_abs(x) < np.inf


def from_integers(format: Format, x: np.ndarray) -> np.ndarray:
    """Rounded once. An integer too long for float64 is first rounded to odd, which keeps it on its side of
    every boundary of a narrower format."""
    if x.dtype.itemsize == 8 and format != FLOAT64:
        eleven_bits = x.dtype.type(0x7FF)
        odd = np.where(x & eleven_bits, (x & ~eleven_bits) | x.dtype.type(0x800), x)
        x = np.where(np.abs(x.astype(np.float64)) >= 2.0**53, odd, x)
    return unary("round", format, x.astype(np.float64))


def to_integers(dtype: np.dtype, x: np.ndarray) -> np.ndarray:
    """Truncated and saturated. A NaN gives 0."""
    limits = np.iinfo(dtype)
    whole = np.trunc(np.nan_to_num(x.astype(np.float64), nan=0.0))
    above = whole >= float(limits.max + 1)
    inside = np.maximum(np.where(above, 0.0, whole), float(limits.min))
    return np.where(above, dtype.type(limits.max), inside.astype(dtype))
