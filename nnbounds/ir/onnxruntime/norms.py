"""LayerNormalization and the RMS norm, along the last axis."""

from nnbounds.ir.onnxruntime.steps import Steps
from nnbounds.ir.program import Var
from nnbounds.semantics.formats import FLOAT64
from nnbounds.semantics.order import Order


def norm(s: Steps, x: Var, scale: Var, bias: Var | None, *, centred: bool, epsilon: float, skip: bool = False) -> Var:
    """`skip` is for the kernels that first add a residual, which are compiled apart."""
    length, moments = x.sizes[-1], s.variant.skip_norm if skip else s.variant.norm
    if moments == "two-pass" and length >= (8 if centred else 16):
        return _vector_norm(s, x, scale, bias, centred, epsilon)
    if centred and moments != "one-pass":
        mean, squares = _welford(s, x)
        variance = s.step("div", squares, length)
    elif s.on_arm and not centred and (length > 6 if skip else length > 26 and moments != "one-pass"):
        # The compiler makes vectors of this loop, if it is long enough to pay.
        variance = s.step("div", _squares(s, x, length - length % 4, Order(fused=False)), length)
    else:
        variance = s.step("div", _products(s, x, x, Order(fused=s.on_arm)), length)
        if centred:
            mean = s.step("div", s.bind("sum", x), length)
            variance = s.compiled_fma(s.bind("neg", mean), mean, variance)
    deviation = s.bind("sqrt", s.step("add", variance, epsilon))
    standard = s.bind("div", s.bind("sub", x, mean) if centred else x, deviation)
    return s.step("mul", standard, scale) if bias is None else s.compiled_fma(standard, scale, bias)


def embedding_norm(s: Steps, x: Var, scale: Var, bias: Var, epsilon: float) -> Var:
    """EmbedLayerNormalization takes two plain passes."""
    length = x.sizes[-1]
    centred = s.bind("sub", x, s.step("div", s.bind("sum", x), length))
    squares = _squares(s, centred, length - length % 4 if s.on_arm else length, Order(fused=False))
    deviation = s.bind("sqrt", s.step("add", s.step("div", squares, length), epsilon))
    return s.compiled_fma(s.bind("div", centred, deviation), scale, bias)


def _products(s: Steps, x: Var, y: Var, order: Order) -> Var:
    """The dot product of each row of x with the same row of y."""
    if not order.fused:
        return s.bind("sum", s.bind("mul", x, y), order=order)
    *rows, length = x.shape
    dots = s.bind("matmul", s.reshape(x, (*rows, 1, length)), s.reshape(y, (*rows, length, 1)), order=order)
    return s.reshape(dots, (*rows, 1))


def _welford(s: Steps, x: Var) -> tuple[Var, Var]:
    """The running mean, and the sum of the products of each term's distances from it before and after its update."""
    means = [s.zeros((*x.sizes[:-1], 1))]
    for at in range(x.sizes[-1]):
        distance = s.bind("sub", s.part(x, -1, at, at + 1), means[-1])
        means.append(s.bind("add", means[-1], s.step("div", distance, at + 1)))
    before, after = (s.bind("sub", x, s.joined(part, -1)) for part in (means[:-1], means[1:]))
    return means[-1], _products(s, before, after, Order(fused=s.on_arm))


def _vector_norm(s: Steps, x: Var, scale: Var, bias: Var | None, centred: bool, epsilon: float) -> Var:
    """The mean in float64, and the variance in eight fused lanes."""
    length = x.sizes[-1]
    if centred:
        total = s.bind("sum", s.cast(x, FLOAT64.dtype), order=Order(lanes=(4, 1), fold="halves"))
        x = s.bind("sub", x, s.cast(s.step("div", total, length), x.dtype))
    variance = s.step("div", _squares(s, x, length - length % 8, Order(lanes=(8,), fold="halves")), length)
    standard = s.bind("mul", x, s.step("div", 1, s.bind("sqrt", s.step("add", variance, epsilon))))
    return s.step("mul", standard, scale) if bias is None else s.step("fma", standard, scale, bias)


def _squares(s: Steps, x: Var, first: int, order: Order) -> Var:
    """The first terms are added in this order. Of the rest, the compiler squares four at once and fuses the others."""
    length, whole = x.sizes[-1], s.part(x, -1, 0, first)
    total = _products(s, whole, whole, order)
    for at in range(first, length):
        term, fused = s.part(x, -1, at, at + 1), at >= length - length % 4
        total = s.bind("fma", term, term, total) if fused else s.bind("add", total, s.bind("mul", term, term))
    return total
