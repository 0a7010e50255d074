"""The constants that a format cannot hold. This needs no inputs."""

from dataclasses import dataclass

import numpy as np

from nnbounds.arith import floats
from nnbounds.ir.patterns import fault_rules, origins
from nnbounds.ir.program import Binding, Program, Var
from nnbounds.semantics.formats import FORMATS, Format


@dataclass(frozen=True)
class ConstantLoss:
    constant: str
    """The initializer or node that holds it."""
    reader: str
    """The first node that reads it in this format."""
    format: str
    elements: int
    overflow: int
    vanish: int
    subnormal: int
    largest: float
    smallest: float
    """Both are magnitudes, among the entries that are finite and not 0."""
    clamped: bool


def constant_losses(program: Program) -> list[ConstantLoss]:
    """For a lowered program: those that overflow first, then those that vanish, then the merely subnormal."""
    stored = fault_rules(program).stored
    losses: dict[tuple[Var, np.dtype], ConstantLoss] = {}
    for cast in program.bindings:
        if cast.op != "cast" or cast.var not in stored:
            continue
        for constant in origins(program, cast.args[0]):
            if (constant.var, cast.var.dtype) not in losses and (loss := _loss(constant, cast)):
                losses[constant.var, cast.var.dtype] = loss
    return sorted(losses.values(), key=lambda x: (not x.overflow, -x.vanish / x.elements, -x.subnormal / x.elements))


def _loss(constant: Binding, cast: Binding) -> ConstantLoss | None:
    format: Format = FORMATS[cast.var.dtype]
    value = constant.params["value"]
    if format.holds(FORMATS[value.dtype]):
        return None
    if "clamp" in cast.params and constant.source == cast.source and not value.ndim:  # an operator's own limit
        return None
    sizes = np.abs(value.astype(floats.carrier(FORMATS[value.dtype]), copy=False)).ravel()
    sizes = sizes[(sizes > 0) & (sizes < np.inf)]
    rounded = floats.unary("round", format, sizes)
    overflow, vanish = np.count_nonzero(rounded == np.inf), np.count_nonzero(rounded == 0)
    subnormal = np.count_nonzero(rounded < format.smallest_normal) - vanish
    if not (overflow or vanish or subnormal):
        return None
    counts = value.size, int(overflow), int(vanish), int(subnormal)
    extremes = float(sizes.max()), float(sizes.min())
    return ConstantLoss(constant.source.node, cast.source.node, format.name, *counts, *extremes, "clamp" in cast.params)
