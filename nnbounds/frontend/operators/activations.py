"""Activations. Each is one composite."""

from collections.abc import Callable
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


_LEAK, _FIFTH = single(0.01), single(0.2)
_SELU_ALPHA, _SELU_GAMMA = single(1.67326319217681884765625), single(1.05070102214813232421875)


def on_floats(b: Builder, body: Callable[..., Var], x: Var, *others: Var, **params: Any) -> Var:
    require(is_float(x.dtype), f"expected floats, got {x}")
    return b.composite(body, x, *others, **params)


def plain(body: Callable[..., Var]) -> Callable[..., Var]:
    """The operator that is this composite, without attributes."""
    return lambda b, x: on_floats(b, body, x)


def gelu(b: Builder, x: Var, *, approximate: bytes = b"none") -> Var:
    require(approximate in (b"none", b"tanh"), f"approximate must be 'none' or 'tanh', not {approximate!r}")
    return on_floats(b, activations.gelu if approximate == b"none" else activations.gelu_tanh, x)


def swish(b: Builder, x: Var, *, alpha: float = 1.0) -> Var:
    return on_floats(b, activations.swish, x, alpha=alpha)


def swiglu(b: Builder, gate: Var, x: Var, *, alpha: float = 1.0) -> Var:
    return on_floats(b, activations.swiglu, gate, x, alpha=alpha)


def prelu(b: Builder, x: Var, slope: Var) -> Var:
    require_broadcasts_to(slope, x.shape)
    return b.composite(activations.prelu, x, slope)


def leaky_relu(b: Builder, x: Var, *, alpha: float = _LEAK) -> Var:
    return on_floats(b, activations.leaky_relu, x, alpha=alpha)


def elu(b: Builder, x: Var, *, alpha: float = 1.0) -> Var:
    return on_floats(b, activations.elu, x, alpha=alpha, gamma=1.0)


def selu(b: Builder, x: Var, *, alpha: float = _SELU_ALPHA, gamma: float = _SELU_GAMMA) -> Var:
    return on_floats(b, activations.elu, x, alpha=alpha, gamma=gamma)


def hard_sigmoid(b: Builder, x: Var, *, alpha: float = _FIFTH, beta: float = 0.5) -> Var:
    return on_floats(b, activations.hard_sigmoid, x, alpha=alpha, beta=beta)
