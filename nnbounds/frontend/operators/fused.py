"""The fusions that onnxruntime writes.

Each result is one composite, but for the activation of FusedConv and FusedGemm, which follows the rounded product.
"""

import math
from collections.abc import Callable
from typing import Unpack

from nnbounds.frontend.folding import FoldingBuilder
from nnbounds.frontend.operators.activations import elu, hard_sigmoid, leaky_relu, on_floats, plain, selu, single
from nnbounds.frontend.operators.axes import swap_with_last
from nnbounds.frontend.operators.elementwise import clip, relu
from nnbounds.frontend.operators.movement import require_broadcasts_to
from nnbounds.frontend.operators.products import matrix_gemm, scaled_matmul
from nnbounds.frontend.operators.signatures import Floats
from nnbounds.frontend.operators.windows import Window, conv
from nnbounds.ir import activations, composites
from nnbounds.ir.builder import Builder
from nnbounds.ir.primitives import IllTyped, require
from nnbounds.ir.program import Var

SKIP_EPSILON = single(1e-12)


def biased_gelu(b: Builder, *terms: Var, tanh: bool) -> Var:
    return (activations.gelu_tanh if tanh else activations.gelu)(b, composites.total(b, *terms))


def skip_norm(b: Builder, *operands: Var, terms: int, centred: bool, epsilon: float) -> Var:
    """The norm of the sum of the first `terms` operands. The rest are its scale and bias."""
    norm: Callable[..., Var] = composites.layer_norm if centred else composites.rms_norm
    return norm(b, composites.total(b, *operands[:terms]), *operands[terms:], epsilon=epsilon)


def fitted(x: Var, *others: Var | None) -> list[Var]:
    """The operands that are given, each of which must broadcast to `x`."""
    given = [other for other in others if other is not None]
    for other in given:
        require_broadcasts_to(other, x.shape)
    return given


def bias_gelu(b: Builder, x: Var, bias: Var) -> Var:
    return on_floats(b, biased_gelu, x, *fitted(x, bias), tanh=False)


def fast_gelu(b: Builder, x: Var, bias: Var | None = None) -> Var:
    return on_floats(b, biased_gelu, x, *fitted(x, bias), tanh=True)


quick_gelu = plain(activations.swish, alpha=single(1.702))


def fused_matmul(
    b: FoldingBuilder,
    x: Var,
    y: Var,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Var:
    if transA and x.rank > 1 and y.rank == 1:
        b.warn("it transposes its first operand, but onnxruntime does not if the second is a vector")
    return scaled_matmul(b, _turned(b, x, transA, transBatchA), _turned(b, y, transB, transBatchB), alpha)


def _turned(b: Builder, x: Var, transposed: int, batch_transposed: int) -> Var:
    if batch_transposed:  # the rows come first, before the batch axes
        require(x.rank > 2, f"{x} has no batch axes to transpose")
        x = b.transpose(x, (*range(1, x.rank - 1), 0, x.rank - 1))
    return swap_with_last(b, x, -2) if transposed and x.rank > 1 else x


def fused_conv(
    b: FoldingBuilder,
    x: Var,
    weights: Var,
    bias: Var | None = None,
    residual: Var | None = None,
    *,
    activation: bytes = b"",
    activation_params: Floats = (),
    group: int = 1,
    **window: Unpack[Window],
) -> Var:
    result = conv(b, x, weights, bias, group=group, **window)
    return _activated(b, composites.total(b, result, *fitted(result, residual)), activation, activation_params)


def fused_gemm(
    b: FoldingBuilder,
    x: Var,
    y: Var,
    bias: Var | None = None,
    *,
    activation: bytes = b"",
    activation_alpha: float = math.nan,
    activation_beta: float = math.nan,
    activation_gamma: float = math.nan,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Var:
    result = matrix_gemm(b, x, y, bias, alpha=alpha, beta=beta, transA=transA, transB=transB)
    given = tuple(x for x in (activation_alpha, activation_beta, activation_gamma) if not math.isnan(x))
    return _activated(b, result, activation, given)


def _activated(b: FoldingBuilder, x: Var, activation: bytes, params: Floats) -> Var:
    match (activation, *params):
        case (b"",):
            return x
        case (b"Relu",):
            return relu(b, x)
        case (b"Tanh" | b"Sigmoid",):
            return b.bind(activation.decode().lower(), x)
        case (b"LeakyRelu", float(alpha)):
            return leaky_relu(b, x, alpha=alpha)
        case (b"HardSigmoid", float(alpha), float(beta)):
            return hard_sigmoid(b, x, alpha=alpha, beta=beta)
        case (b"Elu", float(alpha)):
            return elu(b, x, alpha=alpha)
        case (b"Selu", float(alpha), float(gamma)):
            return selu(b, x, alpha=alpha, gamma=gamma)
        case (b"Softplus",):
            return on_floats(b, activations.softplus, x)
        case (b"Softsign",):
            return on_floats(b, activations.softsign, x)
        case (b"Clip", float(low), float(high)):
            return clip(b, x, b.number(low, x.dtype), b.number(high, x.dtype))
    raise IllTyped(f"the activation {activation!r} with parameters {list(params)} is not supported")


def skip_layer_normalization(
    b: Builder,
    x: Var,
    skip: Var,
    gamma: Var,
    beta: Var | None = None,
    bias: Var | None = None,
    *,
    epsilon: float = SKIP_EPSILON,
    output_count: int,
) -> list[Var | None]:
    return _skip_results(b, fitted(x, x, skip, bias), fitted(x, gamma, beta), True, epsilon)[:output_count]


def skip_simplified_layer_normalization(
    b: Builder,
    x: Var,
    skip: Var,
    gamma: Var,
    bias: Var | None = None,
    *,
    epsilon: float = SKIP_EPSILON,
    output_count: int,
) -> list[Var | None]:
    return _skip_results(b, fitted(x, x, skip, bias), fitted(x, gamma), False, epsilon)[:output_count]


def _skip_results(b: Builder, terms: list[Var], affine: list[Var], centred: bool, epsilon: float) -> list[Var | None]:
    """The norm, two statistics that only training uses, and the sum."""
    require(terms[0].rank > 0, "a scalar has no axis to normalise")
    result = on_floats(b, skip_norm, *terms, *affine, terms=len(terms), centred=centred, epsilon=epsilon)
    return [result, None, None, b.composite(composites.total, *terms)]
