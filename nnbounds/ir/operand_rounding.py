"""Rounding a product's float32 operands to a shorter format that no tensor has, such as TF32.

It is a body over the primitives, so every evaluator and checker follows it. It belongs only in a float program:
its real meaning is not the identity.
"""

from typing import Literal

from nnbounds.ir.builder import Builder
from nnbounds.ir.program import Var
from nnbounds.semantics.formats import FLOAT32, FLOAT64, Format

Rounding = Literal["nearest-even", "nearest-away", "toward-zero"]
"""CUDA's conversion to TF32 has ties away from zero. A tensor core that is fed float32 drops the low bits."""


def rounded_operand(b: Builder, x: Var, format: Format, rounding: Rounding) -> Var:
    """`x` and the result are float32, and `format` has float32's exponents. A zero may lose its sign.

    Take s in the binade of x, or in the least normal one, and c = s × 2^(53 − precision). Float64's spacing at c is
    then the format's spacing q at x, and c is an even multiple of it, so (y + c) − c rounds y to a multiple of q.
    """
    wide = b.cast(x, FLOAT64.dtype)

    def with_number(op: str, y: Var, number: float) -> Var:
        return b.apply(op, y, b.constant(number, FLOAT64.dtype))

    size = with_number("min", with_number("max", b.bind("abs", wide), 1.5 * format.smallest_normal), FLOAT32.largest)
    shift = with_number("mul", size, 2.0 ** (FLOAT64.precision - format.precision))

    def on_grid(y: Var) -> Var:
        return b.bind("sub", b.bind("add", y, shift), shift)

    if rounding == "nearest-even":
        return b.cast(on_grid(wide), x.dtype)
    if rounding == "nearest-away":  # the product is exact, and moves x by less than its last place
        return b.cast(on_grid(with_number("mul", wide, 1 + 2.0**-26)), x.dtype)
    spacing = on_grid(with_number("mul", size, 1.25 * format.unit_roundoff))  # from 0.625 q to 1.25 q
    kept = b.bind("mul", b.bind("floor", b.bind("div", b.bind("abs", wide), spacing)), spacing)
    return b.cast(b.bind("select", with_number("less", wide, 0), b.bind("neg", kept), kept), x.dtype)


def with_rounded_operands(b: Builder, x: Var, y: Var, format: Format, rounding: Rounding, **params: object) -> Var:
    """The product of float32 matrices, read in `format`. `params` are those of `matmul`."""
    return b.bind("matmul", *(rounded_operand(b, operand, format, rounding) for operand in (x, y)), **params)
