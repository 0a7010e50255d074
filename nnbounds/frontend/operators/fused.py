"""The fusions that onnxruntime writes. Each result is one composite, so its parts no longer round to the node's format.

The `onnx` package has no schemas for these, so they are made from the functions' signatures.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from onnx import TensorProto
from onnx.defs import OpSchema

from nnbounds.frontend.operators import normalization
from nnbounds.frontend.operators.activations import on_floats, single
from nnbounds.frontend.operators.axes import swap_with_last
from nnbounds.frontend.operators.movement import require_broadcasts_to
from nnbounds.frontend.operators.products import scaled_matmul
from nnbounds.ir import activations, composites
from nnbounds.ir.builder import Builder
from nnbounds.ir.primitives import require
from nnbounds.ir.program import Var

_SKIP_EPSILON, _QUICK_ALPHA = single(1e-12), single(1.702)
_ATTRIBUTE_TYPES = {int: OpSchema.AttrType.INT, float: OpSchema.AttrType.FLOAT}


def schema_of(op_type: str, operator: Callable[..., Any], outputs: int) -> OpSchema:
    """Positional parameters are inputs, optional if they have a default. Keywords have their defaults' types."""
    single, optional = OpSchema.FormalParameterOption.Single, OpSchema.FormalParameterOption.Optional
    _, *parameters = inspect.signature(operator).parameters.values()
    inputs = [(p.name, optional if p.default is None else single) for p in parameters if p.kind != p.KEYWORD_ONLY]
    results = [(f"output {at}", optional if at else single) for at in range(outputs)]
    attributes = [p for p in parameters if p.kind == p.KEYWORD_ONLY and p.name != "output_count"]
    return OpSchema(
        op_type,
        "com.microsoft",
        1,
        inputs=[OpSchema.FormalParameter(name, "T", param_option=option) for name, option in inputs],
        outputs=[OpSchema.FormalParameter(name, "T", param_option=option) for name, option in results],
        type_constraints=[("T", ["tensor(float)"], "")],
        attributes=[OpSchema.Attribute(p.name, _ATTRIBUTE_TYPES[type(p.default)], required=False) for p in attributes],
    )


def biased_gelu(b: Builder, *terms: Var, tanh: bool) -> Var:
    return (activations.gelu_tanh if tanh else activations.gelu)(b, composites.total(b, *terms))


def skip_norm(b: Builder, *operands: Var, terms: int, centred: bool, epsilon: float) -> Var:
    """The norm of the sum of the first `terms` operands. The rest are its scale and bias."""
    norm: Callable[..., Var] = composites.layer_norm if centred else composites.rms_norm
    return norm(b, composites.total(b, *operands[:terms]), *operands[terms:], epsilon=epsilon)


def _fitted(x: Var, *others: Var | None) -> list[Var]:
    """The operands that are given, each of which must broadcast to `x`."""
    given = [other for other in others if other is not None]
    for other in given:
        require_broadcasts_to(other, x.shape)
    return given


def bias_gelu(b: Builder, x: Var, bias: Var) -> Var:
    return on_floats(b, biased_gelu, x, *_fitted(x, bias), tanh=False)


def fast_gelu(b: Builder, x: Var, bias: Var | None = None) -> Var:
    return on_floats(b, biased_gelu, x, *_fitted(x, bias), tanh=True)


def quick_gelu(b: Builder, x: Var, *, alpha: float = _QUICK_ALPHA) -> Var:
    return on_floats(b, activations.swish, x, alpha=alpha)


def fused_matmul(
    b: Builder,
    x: Var,
    y: Var,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Var:
    return scaled_matmul(b, _turned(b, x, transA, transBatchA), _turned(b, y, transB, transBatchB), alpha)


def _turned(b: Builder, x: Var, transposed: int, batch_transposed: int) -> Var:
    if batch_transposed:  # the rows come first, before the batch axes
        require(x.rank > 2, f"{x} has no batch axes to transpose")
        x = b.transpose(x, (*range(1, x.rank - 1), 0, x.rank - 1))
    return swap_with_last(b, x, -2) if transposed and x.rank > 1 else x


def simplified_layer_normalization(
    b: Builder,
    x: Var,
    scale: Var,
    *,
    axis: int = -1,
    epsilon: float = normalization.EPSILON,
    stash_type: int = int(TensorProto.FLOAT),
) -> Var:
    return normalization.rms_normalization(b, x, scale, axis=axis, epsilon=epsilon, stash_type=stash_type)


def skip_layer_normalization(
    b: Builder,
    x: Var,
    skip: Var,
    gamma: Var,
    beta: Var | None = None,
    bias: Var | None = None,
    *,
    epsilon: float = _SKIP_EPSILON,
    output_count: int,
) -> list[Var | None]:
    return _skip_results(b, _fitted(x, x, skip, bias), _fitted(x, gamma, beta), True, epsilon)[:output_count]


def skip_simplified_layer_normalization(
    b: Builder,
    x: Var,
    skip: Var,
    gamma: Var,
    bias: Var | None = None,
    *,
    epsilon: float = _SKIP_EPSILON,
    output_count: int,
) -> list[Var | None]:
    return _skip_results(b, _fitted(x, x, skip, bias), _fitted(x, gamma), False, epsilon)[:output_count]


def _skip_results(b: Builder, terms: list[Var], affine: list[Var], centred: bool, epsilon: float) -> list[Var | None]:
    """The norm, two statistics that only training uses, and the sum."""
    require(terms[0].rank > 0, "a scalar has no axis to normalise")
    result = on_floats(b, skip_norm, *terms, *affine, terms=len(terms), centred=centred, epsilon=epsilon)
    return [result, None, None, b.composite(composites.total, *terms)]
