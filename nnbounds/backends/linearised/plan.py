"""Which tensors get their bounds by back-substitution. The choice affects tightness and time, never soundness."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

from nnbounds.ir.patterns import softmax_at
from nnbounds.ir.primitives import ACCUMULATING, FUNCTIONS, MOVEMENT
from nnbounds.ir.program import Binding, Program, Var
from nnbounds.semantics.formats import is_float

WORK_LIMIT = 4e13
"""For one input, in multiply-adds: about a quarter of an hour on one core."""
_ELEMENT_WORK = 16
_BENDING = FUNCTIONS | {"pow", "abs", "max", "min", "floor", "less", "equal", "argmax", "reduce_max"}


@dataclass(frozen=True, eq=False)
class Plan:
    softmaxes: Mapping[Var, Var]
    """The scores of each."""
    skipped: frozenset[Var]
    """Their inner steps."""
    tightened: frozenset[Var]
    affordable: bool
    """Whether the operands of nonlinear steps are among those."""


def plan_for(program: Program) -> Plan:
    """For a stacked program."""
    found = {binding.var: match for binding in program.bindings if (match := softmax_at(program, binding))}
    skipped = frozenset(var for _, inner in found.values() for var in inner)
    needed = _anchors(program, skipped) | set(found)
    work, behind = {}, 0.0
    for binding in program.bindings:
        size = math.prod(binding.var.sizes[1:])
        if binding.var in program.varying and binding.op not in MOVEMENT:
            behind += size * (binding.args[0].sizes[-1] if binding.op == "matmul" else _ELEMENT_WORK)
        work[binding.var] = size * behind
    wanted = needed | {var for var in program.outputs.values() if is_float(var.dtype)}
    affordable = [choice for choice in (wanted, needed) if sum(work[var] for var in choice) <= WORK_LIMIT]
    scores = {var: match[0] for var, match in found.items()}
    return Plan(scores, skipped, frozenset(affordable[0] if affordable else ()), bool(affordable))


def _anchors(program: Program, skipped: frozenset[Var]) -> set[Var]:
    """Adding up bounds is loose after a sum. Where a nonlinear step reads such a tensor, tighten the first of the
    elementwise steps that lead to it, so that all the others gain too."""
    origin: dict[Var, Var] = {}
    loose: set[Var] = set()
    anchors: set[Var] = set()
    for binding in program.bindings:
        var = binding.var
        origins = {origin[arg] for arg in binding.args if arg in program.varying and is_float(arg.dtype)}
        if var in skipped or not skipped.isdisjoint(binding.args):
            origin[var] = var
            continue
        if _is_nonlinear(program, binding):
            anchors |= origins & loose
            loose -= origins
        keeps = len(origins) == 1 and binding.op not in (*ACCUMULATING, "slice", "gather", "concat", "reduce_max")
        origin[var] = min(origins, key=id) if keeps else var
        if origins and not keeps and (binding.op in ACCUMULATING or origins & loose):
            loose.add(var)
    return anchors


def _is_nonlinear(program: Program, binding: Binding) -> bool:
    if binding.op in ("mul", "matmul"):
        return program.varying.issuperset(binding.args)
    if binding.op == "div":
        return binding.args[1] in program.varying
    return binding.op in _BENDING or (binding.op == "cast" and not is_float(binding.var.dtype))
