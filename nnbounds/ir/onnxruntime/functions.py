"""Exp, Erf, Tanh, Sigmoid, Softmax and the activations that are made of them.

The coefficients are those of MLAS, in onnxruntime's core/mlas/lib (Microsoft, MIT licence). MLAS credits Eigen for
those of tanh and the sigmoid, and Norbert Juffa's posts on erff and expf for the others.

Where a kernel lets a step overflow and then clamps the result, the body clamps first. That gives the same bits and no
fault.
"""

from collections.abc import Callable

import numpy as np

from nnbounds.ir.onnxruntime.steps import Steps, no_rule
from nnbounds.ir.program import INT64, Var
from nnbounds.semantics.formats import FLOAT32
from nnbounds.semantics.order import Order
from nnbounds.semantics.runtime import Clamp

ROUNDER = 1.5 * 2**23
"""Adding this to a float32 rounds it to a whole number."""

_LOG2_E, _LN2_HIGH, _LN2_LOW = 1.44269504088896341, 6.93145752e-1, 1.42860677e-6
_EXP = (*map(float.fromhex, ("1.694000p-10", "1.125edcp-7", "1.555b5ap-5", "1.555450p-3", "1.fffff6p-2")), 1.0, 1.0)
_EXP_LOWEST, _EXP_LOWEST_NORMAL, _EXP_HIGHEST = -103.9720840454, -88.3762626647949, 88.7762626647950
_EXPONENTS = np.r_[0:129, -150:0]
"""Each is at its own index, counted from the end if it is negative."""

_ERF_LIMIT, _ERF_SPLIT = 3.925, 0.921875
_ERF_SMALL = (-5.99104969e-4, 4.99339588e-3, -2.67667342e-2, 1.12818025e-1, -3.76124859e-1, 1.28379151e-1)
_ERF_LARGE = (1.72948930e-5, -3.83208680e-4, 3.88393435e-3, -2.42545605e-2, 1.06777847e-1, 6.34846687e-1, 1.28717512e-1)
_ERF_EXP = (1.38319808e-3, 8.37550033e-3, 4.16689515e-2, 1.66664466e-1, 4.99999851e-1, 1.0, 1.0)

_TANH_ABOVE = (
    *(-2.76076847742355e-16, 2.00018790482477e-13, -8.60467152213735e-11, 5.12229709037114e-08),
    *(1.48572235717979e-05, 6.37261928875436e-04, 4.89352455891786e-03),
)
_TANH_BELOW = (1.19825839466702e-06, 1.18534705686654e-04, 2.26843463243900e-03, 4.89352518554385e-03)
_SIGMOID_ABOVE = (
    *(4.37031012579801e-11, 1.15627324459942e-07, 6.08574864600143e-05),
    *(8.51377133304701e-03, 2.48287947061529e-01),
)
_SIGMOID_BELOW = (
    *(6.10247389755681e-13, 5.76102136993427e-09, 6.29106785017040e-06),
    *(1.70198817374094e-03, 1.16817656904453e-01, 9.93151921023180e-01),
)
_GELU_LINEAR, _GELU_CUBIC = 0.7978845608028654, 0.035677408136300125


def _reduced_exp(s: Steps, x: Var, coefficients: tuple[float, ...]) -> tuple[Var, Var]:
    """p and an integer m with exp x ≈ p × 2^m, for x from −104 to 89. A NaN goes on in p alone."""
    m = s.step("sub", s.vector_fma(x, _LOG2_E, ROUNDER), ROUNDER)
    rest = s.vector_fma(m, -_LN2_LOW, s.vector_fma(m, -_LN2_HIGH, x))
    return s.polynomial(rest, coefficients), s.cast(s.choose(s.bind("is_nan", m), 0, m), INT64)


def _power_of_two(s: Steps, m: Var, exponent: Callable[[np.ndarray], np.ndarray]) -> Var:
    """2^exponent(m), from a table."""
    return s.bind("gather", s.constant(2.0 ** exponent(_EXPONENTS), np.float32), m, axis=0, batch=0)


def _normal_or_zero(m: np.ndarray) -> np.ndarray:
    return np.where(m < FLOAT32.min_exponent, -np.inf, np.minimum(m, 127))


def exp(s: Steps, x: Var) -> Var:
    """2^m may be no float32, so it is taken as two factors. The first product is exact."""
    with s.inside("exp"):
        p, m = _reduced_exp(s, s.clamped(x, _EXP_LOWEST, _EXP_HIGHEST), _EXP)
        half_way = s.bind("mul", p, _power_of_two(s, m, lambda m: m // 2))
    return s.bind("mul", half_way, _power_of_two(s, m, lambda m: m - m // 2))


def _weights(s: Steps, x: Var) -> tuple[Var, Var, Var]:
    """Each row less its maximum, the exponentials of that, and their sum."""
    largest = s.bind("reduce_max", x)
    # Beside a maximum so large that the difference could overflow, every negative entry has the weight of 0.
    floor = s.choose(s.step("less", 2.0**100, largest), 0, -np.inf)
    shifted = s.bind("sub", s.bind("max", x, floor), largest)
    if s.variant.instructions == "avx512":
        weights = exp(s, shifted)
        lanes = s.lane_totals(weights, 16)
        halved = s.bind("add", s.part(lanes, -1, 0, 8), s.part(lanes, -1, 8))
        return largest, weights, s.bind("sum", halved, order=Order(lanes=(8,)))
    with s.inside("exp"):
        p, m = _reduced_exp(s, s.step("max", shifted, _EXP_LOWEST_NORMAL), _EXP)
    weights = s.bind("mul", p, _power_of_two(s, m, _normal_or_zero))
    return largest, weights, s.bind("sum", weights, order=Order(lanes=(4, 1) if s.on_arm else (8,)))


def softmax(s: Steps, x: Var) -> Var:
    _, weights, total = _weights(s, x)
    return s.bind("mul", weights, s.step("div", 1, total))


def log_softmax(s: Steps, x: Var) -> Var:
    largest, _, total = _weights(s, x)
    return s.bind("sub", s.bind("sub", x, largest), s.c_library("log", total))


def _require_whole_vectors(s: Steps, x: Var) -> None:
    """The last few elements go to scalar code, which the compiler fuses even where the vector code is not fused."""
    if not s.variant.fused_polynomials and (x.rank == 0 or x.sizes[-1] % 4):
        raise no_rule(s.source, f"{s.source.op_type} of this version on rows that are not whole vectors of four")


def erf(s: Steps, x: Var) -> Var:
    _require_whole_vectors(s, x)
    with s.inside("erf"):
        x = s.clamped(x, -_ERF_LIMIT, _ERF_LIMIT)
        size = s.bind("abs", x)
        small = s.vector_fma(s.polynomial(s.bind("mul", x, x), _ERF_SMALL), x, x)
        exponent = s.bind("neg", s.vector_fma(s.polynomial(size, _ERF_LARGE), size, size))
        p, m = _reduced_exp(s, exponent, _ERF_EXP)
        large = s.step("sub", 1, s.bind("mul", p, _power_of_two(s, m, _normal_or_zero)))
        signed = s.choose(s.step("less", x, 0), s.bind("neg", large), large)
    return s.choose(s.step("less", _ERF_SPLIT, size), signed, small)


def _odd_rational(s: Steps, x: Var, limit: float, above: tuple[float, ...], below: tuple[float, ...]) -> Var:
    _require_whole_vectors(s, x)
    with s.inside("rational"):
        x = s.clamped(x, -limit, limit)
        square = s.bind("mul", x, x)
        numerator, denominator = s.bind("mul", s.polynomial(square, above), x), s.polynomial(square, below)
    return s.bind("div", numerator, denominator)


def tanh(s: Steps, x: Var) -> Var:
    return _odd_rational(s, x, 9, _TANH_ABOVE, _TANH_BELOW)


def sigmoid(s: Steps, x: Var, clamp: Clamp | None = None) -> Var:
    """A half is added last, so the tail is a multiple of 2^-25, and may be 0."""
    clamp = clamp or s.variant.sigmoid
    result = s.step("add", _odd_rational(s, x, 18, _SIGMOID_ABOVE, _SIGMOID_BELOW), 0.5)
    result = result if clamp == "none" else s.step("max", result, 0)
    return s.step("min", result, 1) if clamp == "0 to 1" else result


def gelu(s: Steps, x: Var) -> Var:
    return _gated(s, x, erf(s, s.step("mul", x, 0.5**0.5)))


def gelu_tanh(s: Steps, x: Var) -> Var:
    near = s.clamped(x, -100, 100)  # beyond which tanh's own clamp gives the same
    slope = s.compiled_fma(s.step("mul", _GELU_CUBIC, near), near, _GELU_LINEAR)
    return _gated(s, x, tanh(s, s.bind("mul", near, slope)))


def _gated(s: Steps, x: Var, gate: Var) -> Var:
    return s.bind("mul", s.step("mul", x, 0.5), s.step("add", gate, 1))


def swish(s: Steps, x: Var, *, alpha: float) -> Var:
    if alpha == 1:
        return s.bind("mul", x, sigmoid(s, x, s.variant.silu))
    reach = min(100 / abs(alpha), FLOAT32.largest) if alpha else 1  # beyond which the sigmoid's clamp gives the same
    return s.bind("mul", x, sigmoid(s, s.step("mul", s.clamped(x, -reach, reach), alpha)))
