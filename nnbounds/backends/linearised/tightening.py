"""Which tensors get their bounds by back-substitution. The choice affects tightness and time, never soundness."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from nnbounds.backends.linearised.moves import SHORTCUTS
from nnbounds.ir.patterns import softmax_at
from nnbounds.ir.program import Binding, Program, Var
from nnbounds.semantics.formats import is_float

WORK_LIMIT = 4e13
"""For one input, in multiply-adds: about a quarter of an hour on one core."""
_ELEMENT_WORK = 16


@dataclass(frozen=True, eq=False)
class Tightening:
    softmaxes: Mapping[Var, Var]
    """The scores of each."""
    skipped: frozenset[Var]
    """Their inner steps."""
    tightened: frozenset[Var]
    affordable: bool
    """Whether the operands of nonlinear steps are among those."""


def tightening_for(program: Program) -> Tightening:
    """For a stacked program."""
    found = {binding.var: match for binding in program.bindings if (match := softmax_at(program, binding))}
    skipped = frozenset(var for _, inner in found.values() for var in inner)
    needed = _anchors(program, skipped) | set(found)
    work, behind = {}, 0.0
    for binding in program.bindings:
        size = math.prod(binding.var.sizes[1:])
        if binding.var in program.varying and not binding.primitive.movement:
            behind += size * (
                binding.terms if binding.primitive.row_wise and binding.primitive.multiplying else _ELEMENT_WORK
            )
        work[binding.var] = size * behind
    wanted = needed | {var for var in program.outputs.values() if is_float(var.dtype)}
    affordable = [choice for choice in (wanted, needed) if sum(work[var] for var in choice) <= WORK_LIMIT]
    scores = {var: match[0] for var, match in found.items()}
    return Tightening(scores, skipped, frozenset(affordable[0] if affordable else ()), bool(affordable))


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
        primitive = binding.primitive
        keeps = len(origins) == 1 and (SHORTCUTS[binding.op] if primitive.movement else primitive.elementwise)
        origin[var] = min(origins, key=id) if keeps else var
        if origins and not keeps and (primitive.accumulating or origins & loose):
            loose.add(var)
    return anchors


def _is_nonlinear(program: Program, binding: Binding) -> bool:
    primitive = binding.primitive
    if primitive.multiplying:
        return program.varying.issuperset(binding.args[:2])
    if binding.op == "div":
        return binding.args[1] in program.varying
    return primitive.may_fault and not (primitive.linear and is_float(binding.var.dtype))
