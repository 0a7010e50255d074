"""Activations. Each is one composite."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import numpy as np

from nnbounds.frontend.operators.movement import require_broadcasts_to
from nnbounds.ir import activations
from nnbounds.ir.builder import Builder
from nnbounds.ir.primitives import require
from nnbounds.ir.program import Var
from nnbounds.semantics.formats import is_float


def single(value: float) -> float:
    """An attribute's default, which like every float attribute is a float32."""
    return float(np.float32(value))


def on_floats(b: Builder, body: Callable[..., Var], x: Var, *others: Var, **params: Any) -> Var:
    require(is_float(x.dtype), f"expected floats, got {x}")
    return b.composite(body, x, *others, **params)


def plain(body: Callable[..., Var], **defaults: Any) -> Callable[..., Var]:
    """The operator that is this composite. Its attributes are the body's keywords."""

    @wraps(body)
    def operator(b: Builder, *operands: Var, **attributes: Any) -> Var:
        return on_floats(b, body, *operands, **attributes)

    return partial(operator, **defaults)


def gelu(b: Builder, x: Var, *, approximate: bytes = b"none") -> Var:
    require(approximate in (b"none", b"tanh"), f"approximate must be 'none' or 'tanh', not {approximate!r}")
    return on_floats(b, activations.gelu if approximate == b"none" else activations.gelu_tanh, x)


def prelu(b: Builder, x: Var, slope: Var) -> Var:
    require_broadcasts_to(slope, x.shape)
    return b.composite(activations.prelu, x, slope)


swish = plain(activations.swish, alpha=1.0)
swiglu = plain(activations.swiglu, alpha=1.0)
leaky_relu = plain(activations.leaky_relu, alpha=single(0.01))
elu = plain(activations.elu, alpha=1.0, gamma=1.0)
selu = plain(activations.elu, alpha=single(1.67326319217681884765625), gamma=single(1.05070102214813232421875))
hard_sigmoid = plain(activations.hard_sigmoid, alpha=single(0.2), beta=0.5)
