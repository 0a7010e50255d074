"""Elementary functions and steps that take a few primitives each."""

from nnbounds.frontend.operators import elementwise
from nnbounds.frontend.operators.activations import on_floats, plain
from nnbounds.ir import elementary
from nnbounds.ir.activations import gelu, gelu_tanh
from nnbounds.ir.builder import Builder
from nnbounds.ir.dims import may_equal
from nnbounds.ir.primitives import require
from nnbounds.ir.program import Var
from nnbounds.semantics.formats import is_float

tan = plain(elementary.tan)
sinh = plain(elementary.sinh)
cosh = plain(elementary.cosh)
asinh = plain(elementary.asinh)
acosh = plain(elementary.acosh)
atanh = plain(elementary.atanh)
expm1 = plain(elementary.expm1)
log1p = plain(elementary.log1p)
celu = plain(elementary.celu, alpha=1.0)
round = plain(elementary.round_to_even)


def mod(b: Builder, x: Var, y: Var, *, fmod: int = 0) -> Var:
    """The remainder has the sign of `y`, or with `fmod` that of `x`."""
    require(fmod in (0, 1), "fmod must be 0 or 1")
    if is_float(x.dtype):
        return b.composite(elementary.remainder, x, y, truncated=bool(fmod))
    return elementwise.mod(b, x, y, fmod=fmod)


def thresholded_relu(b: Builder, x: Var, *, alpha: float = 1.0) -> Var:
    require(is_float(x.dtype), f"expected floats, got {x}")
    return b.apply("select", b.apply("less", b.number(alpha, x.dtype), x), x, b.constant(0, x.dtype))


def shrink(b: Builder, x: Var, *, bias: float = 0.0, lambd: float = 0.5) -> Var:
    require(is_float(x.dtype), f"ONNX does not say how shrunk integers round: cast {x} to floats first")
    limit, step = b.number(lambd, x.dtype), b.number(bias, x.dtype)
    above = b.apply("select", b.apply("less", limit, x), b.apply("sub", x, step), b.constant(0, x.dtype))
    return b.apply("select", b.apply("less", x, b.bind("neg", limit)), b.apply("add", x, step), above)


def gated_gelu(b: Builder, gate: Var, x: Var, *, tanh: bool) -> Var:
    return b.bind("mul", (gelu_tanh if tanh else gelu)(b, gate), x)


def geglu(b: Builder, gate: Var, x: Var, *, approximate: bytes = b"none") -> Var:
    require(approximate in (b"none", b"tanh"), f"approximate must be 'none' or 'tanh', not {approximate!r}")
    require(gate.rank == x.rank and all(map(may_equal, gate.shape, x.shape)), f"{gate} and {x} differ in shape")
    return on_floats(b, gated_gelu, gate, x, tanh=approximate == b"tanh")
