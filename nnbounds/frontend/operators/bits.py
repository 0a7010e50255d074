"""Bitwise operators. An integer becomes a row of booleans, lowest bit first, by steps that never overflow."""

from collections.abc import Callable

import numpy as np

from nnbounds.frontend.operators.axes import part
from nnbounds.frontend.operators.elementwise import xor
from nnbounds.ir.builder import Builder
from nnbounds.ir.composites import clipped
from nnbounds.ir.primitives import broadcast_shapes, require
from nnbounds.ir.program import INT64, Var


def bitwise_not(b: Builder, x: Var) -> Var:
    require(x.dtype.kind in "iu", f"expected integers, got {x}")
    return b.apply("sub", b.constant(~x.dtype.type(0)), x)


def _bit_by_bit(rule: Callable[[Builder, Var, Var], Var]) -> Callable[..., Var]:
    def operator(b: Builder, x: Var, y: Var) -> Var:
        require(x.dtype == y.dtype, f"operands have different types: {x} and {y}")
        return _number(b, rule(b, _bits(b, x), _bits(b, y)), x.dtype)

    return operator


bitwise_and = _bit_by_bit(lambda b, x, y: b.apply("and", x, y))
bitwise_or = _bit_by_bit(lambda b, x, y: b.apply("or", x, y))
bitwise_xor = _bit_by_bit(xor)


def bit_shift(b: Builder, x: Var, y: Var, *, direction: bytes) -> Var:
    """A negative amount shifts every bit out, as one beyond the width does."""
    require(direction in (b"LEFT", b"RIGHT"), f"there is no direction {direction!r}")
    require(x.dtype == y.dtype, f"operands have different types: {x} and {y}")
    shape = broadcast_shapes(x.shape, y.shape)
    bits, width, last = _bits(b, b.broadcast(x, shape)), 8 * x.dtype.itemsize, len(shape)
    whole, y = b.constant(width, y.dtype), b.reshape(b.broadcast(y, shape), (*shape, 1))
    amount = b.cast(
        b.apply("select", b.apply("less", y, b.constant(0, y.dtype)), whole, b.apply("min", y, whole)), INT64
    )
    keeps_sign = direction == b"RIGHT" and x.dtype.kind == "i"
    fill = part(b, bits, last, width - 1, 1) if keeps_sign else b.broadcast(b.constant(False), (*shape, 1))
    sources = b.apply("sub" if direction == b"LEFT" else "add", b.bind("iota", size=width), amount)
    sources = clipped(b, sources, b.size(-1, INT64), b.size(width, INT64))  # both ends: the fill
    shifted = b.bind("gather", b.bind("concat", bits, fill, axis=last), sources, axis=last, batch=last)
    return _number(b, shifted, x.dtype)


def _weights(dtype: np.dtype) -> np.ndarray:
    """The last is negative in a signed type."""
    return dtype.type(1) << np.arange(8 * dtype.itemsize, dtype=dtype)


def _bits(b: Builder, x: Var) -> Var:
    """The bits of a negative x are the opposites of those of −1 − x."""
    complement, x = (b.reshape(value, (*x.shape, 1)) for value in (bitwise_not(b, x), x))
    negative, two = b.apply("less", x, b.constant(0, x.dtype)), b.constant(2, x.dtype)
    shifted = b.apply("div", b.bind("select", negative, complement, x), b.constant(_weights(x.dtype)))
    is_even = b.bind("equal", b.apply("mul", b.apply("div", shifted, two), two), shifted)
    return b.bind("equal", is_even, negative)


def _number(b: Builder, bits: Var, dtype: np.dtype) -> Var:
    terms = b.apply("select", bits, b.constant(_weights(dtype)), b.constant(0, dtype))
    return b.reshape(b.bind("sum", terms), bits.shape[:-1])
