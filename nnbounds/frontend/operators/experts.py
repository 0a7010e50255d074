"""Mixtures of experts: GroupedMatMul, and onnxruntime's MoE.

Every expert runs on every token, so that its weights stay one stored matrix. A token that did not choose an expert
reaches it as zeros, so that it cannot fault there, and that result is never read.
"""

import math
from functools import partial

from nnbounds.frontend.operators.activations import on_floats
from nnbounds.frontend.operators.axes import part, positions_along
from nnbounds.frontend.operators.elementwise import relu
from nnbounds.frontend.operators.indexing import within
from nnbounds.frontend.operators.reductions import row_maximum
from nnbounds.frontend.operators.top_k import picked, ranked
from nnbounds.ir import activations, composites
from nnbounds.ir.builder import Builder
from nnbounds.ir.dims import Dim, may_equal
from nnbounds.ir.primitives import IllTyped, require
from nnbounds.ir.program import Var


def grouped_mat_mul(b: Builder, x: Var, weights: Var, groups: Var, bias: Var | None = None, *, transB: int = 0) -> Var:
    fits = (x.rank, weights.rank, groups.rank) == (2, 3, 2) and may_equal(x.shape[0], groups.shape[0])
    require(fits, f"cannot multiply {x} by the groups {groups} of {weights}")
    chosen = within(b, groups, 0, weights.shape[0])
    return _chosen(b, _layer(b, _routed(b, x, chosen, weights.shape[0]), weights, bias, bool(transB)), chosen)


def mixture_of_experts(
    b: Builder,
    x: Var,
    scores: Var,
    first_weights: Var,
    first_bias: Var | None = None,
    second_weights: Var | None = None,
    second_bias: Var | None = None,
    gate_weights: Var | None = None,
    gate_bias: Var | None = None,
    *,
    k: int = 1,
    normalize_routing_weights: int = 0,
    activation_type: bytes = b"relu",
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    swiglu_fusion: int = 0,
    swiglu_limit: float = math.inf,
    swiglu_limit_after_activation: int = 0,
    use_sparse_mixer: int = 0,
) -> Var:
    """Each token takes the k experts with the best scores, weighted by the softmax of all the scores or of those."""
    advice = "export the experts as standard operators"
    require(not use_sparse_mixer, f"use_sparse_mixer is not supported: {advice}")
    require(not swiglu_limit_after_activation, f"swiglu_limit_after_activation is not supported: {advice}")
    if second_weights is None:
        raise IllTyped("the weights of the second layer are needed")
    require(x.rank in (2, 3) and first_weights.rank == 3 and k > 0, f"cannot send {x} to {k} of {first_weights}")
    count, experts = math.prod(x.shape[:-1]), first_weights.shape[0]
    scores = b.reshape(scores, (count, experts))
    chosen = ranked(b, scores, k)
    if normalize_routing_weights:
        shares = on_floats(b, composites.softmax, picked(b, scores, chosen))
    else:
        shares = picked(b, on_floats(b, composites.softmax, scores), chosen)
    tokens = _routed(b, b.reshape(x, (count, x.shape[-1])), chosen, experts)
    hidden = _layer(b, tokens, first_weights, first_bias, True)
    linear = None if gate_weights is None else _layer(b, tokens, gate_weights, gate_bias, True)
    if activation_type == b"swiglu":
        halves = _gate_and_linear(b, hidden, linear, swiglu_fusion)
        hidden = on_floats(b, limited_swiglu, *halves, alpha=activation_alpha, beta=activation_beta, limit=swiglu_limit)
    else:
        require(not swiglu_fusion, "swiglu_fusion needs the activation 'swiglu'")
        hidden = _activated(b, hidden, activation_type)
        hidden = hidden if linear is None else b.bind("mul", hidden, linear)
    results = _chosen(b, _layer(b, hidden, second_weights, second_bias, True), chosen)
    return b.reshape(b.bind("matmul", b.reshape(shares, (count, 1, k)), results), x.shape)


def _routed(b: Builder, x: Var, chosen: Var, experts: Dim) -> Var:
    """[expert, token, feature]."""
    takes = row_maximum(b, b.apply("equal", chosen, positions_along(b, (experts, 1, 1), 0)))
    return b.apply("select", takes, x, b.constant(0, x.dtype))


def _layer(b: Builder, x: Var, weights: Var, bias: Var | None, transposed: bool) -> Var:
    fits = weights.rank == 3 and may_equal(weights.shape[0], x.shape[0])
    require(fits, f"expected a matrix for each expert, got {weights}")
    weights = b.transpose(weights, (0, 2, 1)) if transposed else weights
    addends = [] if bias is None else [b.reshape(bias, (weights.shape[0], 1, weights.shape[2]))]
    return b.composite(composites.gemm, x, weights, *addends, alpha=1.0, beta=1.0)


def _chosen(b: Builder, results: Var, chosen: Var) -> Var:
    """[token, choice, feature]."""
    return b.bind("gather", b.transpose(results, (1, 0, 2)), chosen, axis=1, batch=1)


def _gate_and_linear(b: Builder, hidden: Var, linear: Var | None, fusion: int) -> tuple[Var, Var]:
    """They come from two layers (fusion 0), or from one: interleaved (1), or one half after the other (2)."""
    require(fusion in range(3) and (linear is None) == bool(fusion), "swiglu needs a third layer, or a swiglu_fusion")
    if linear is not None:
        return hidden, linear
    half = int(hidden.shape[2]) // 2
    require(2 * half == hidden.shape[2], f"{hidden} has no two halves")
    if fusion == 2:
        return part(b, hidden, 2, 0, half), part(b, hidden, 2, half, half)
    alternate = partial(b.bind, "slice", hidden, axis=2, step=2, size=half)
    return alternate(start=0), alternate(start=1)


def limited_swiglu(b: Builder, gate: Var, linear: Var, *, alpha: float, beta: float, limit: float) -> Var:
    if limit != math.inf:
        most = b.number(limit, gate.dtype)
        gate, linear = b.apply("min", gate, most), b.apply("max", b.apply("min", linear, most), b.bind("neg", most))
    return activations.swiglu(b, gate, composites.affine(b, linear, 1, beta), alpha=alpha)


def _activated(b: Builder, x: Var, name: bytes) -> Var:
    match name:
        case b"identity":
            return x
        case b"relu":
            return relu(b, x)
        case b"gelu":
            return on_floats(b, activations.gelu_tanh, x)
        case b"silu":
            return on_floats(b, activations.swish, x, alpha=1.0)
    raise IllTyped(f"the activation {name!r} is not supported: export the experts as standard operators")
