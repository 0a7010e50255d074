"""The composites of activations, written without decisions, and without an exponential that could overflow."""

from nnbounds.ir.builder import Builder
from nnbounds.ir.composites import affine, scaled
from nnbounds.ir.program import Var


def gelu(b: Builder, x: Var) -> Var:
    return _gated(b, x, b.bind("erf", b.apply("div", x, b.bind("literal", name="sqrt(2)", dtype=x.dtype))))


def gelu_tanh(b: Builder, x: Var) -> Var:
    weight, slope = (b.bind("literal", name=name, dtype=x.dtype) for name in ("0.044715", "sqrt(2/pi)"))
    cubic = b.bind("add", x, b.apply("mul", weight, b.apply("pow", x, b.constant(3, x.dtype))))
    return _gated(b, x, b.bind("tanh", b.apply("mul", slope, cubic)))


def swish(b: Builder, x: Var, *, alpha: float) -> Var:
    return b.bind("mul", x, b.bind("sigmoid", scaled(b, x, alpha)))


def swiglu(b: Builder, gate: Var, x: Var, *, alpha: float) -> Var:
    return b.apply("mul", swish(b, gate, alpha=alpha), x)


def softplus(b: Builder, x: Var) -> Var:
    """log(1 + exp x) = max(x, 0) + log(1 + exp(−|x|))."""
    tail = b.bind("exp", b.bind("neg", b.bind("abs", x)))
    return b.bind("add", _positive_part(b, x), b.bind("log", affine(b, tail, 1, 1)))


def mish(b: Builder, x: Var) -> Var:
    return b.bind("mul", x, b.bind("tanh", softplus(b, x)))


def softsign(b: Builder, x: Var) -> Var:
    return b.bind("div", x, affine(b, b.bind("abs", x), 1, 1))


def prelu(b: Builder, x: Var, slope: Var) -> Var:
    return b.bind("add", _positive_part(b, x), b.apply("mul", _negative_part(b, x), slope))


def leaky_relu(b: Builder, x: Var, *, alpha: float) -> Var:
    return prelu(b, x, b.number(alpha, x.dtype))


def elu(b: Builder, x: Var, *, alpha: float, gamma: float) -> Var:
    tail = affine(b, b.bind("exp", _negative_part(b, x)), 1, -1)
    return scaled(b, b.bind("add", _positive_part(b, x), scaled(b, tail, alpha)), gamma)


def hard_sigmoid(b: Builder, x: Var, *, alpha: float, beta: float) -> Var:
    return _unit_interval(b, affine(b, x, alpha, beta))


def hard_swish(b: Builder, x: Var) -> Var:
    sixth = b.apply("div", x, b.constant(6, x.dtype))
    return b.bind("mul", x, _unit_interval(b, affine(b, sixth, 1, 0.5)))


def _gated(b: Builder, x: Var, gate: Var) -> Var:
    """x/2 × (1 + gate)."""
    return b.bind("mul", scaled(b, x, 0.5), affine(b, gate, 1, 1))


def _positive_part(b: Builder, x: Var) -> Var:
    return b.apply("max", x, b.constant(0, x.dtype))


def _negative_part(b: Builder, x: Var) -> Var:
    return b.apply("min", x, b.constant(0, x.dtype))


def _unit_interval(b: Builder, x: Var) -> Var:
    return _positive_part(b, b.apply("min", x, b.constant(1, x.dtype)))
