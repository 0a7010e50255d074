"""Proving by ranges that no input of a region meets a fault, at any of its sizes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from nnbounds.backends.ranges import Range, RangeRun, analyse, with_fixed_integers
from nnbounds.certificate.claims import Claims, Structure
from nnbounds.certificate.diagnosis import Headroom
from nnbounds.certificate.ranges import RangeProof, StepRange, TensorRange
from nnbounds.engine.headroom import headroom_at, least_headroom, mask_level
from nnbounds.engine.prepared import Workspace
from nnbounds.engine.task import Progress, prepare_pair
from nnbounds.inputs.regions import Region, Sizes
from nnbounds.ir.allowances import with_allowances
from nnbounds.ir.covering import Cover, reported_tensors
from nnbounds.ir.patterns import fault_rules
from nnbounds.ir.patterns.grids import is_anchoring
from nnbounds.ir.program import Var
from nnbounds.semantics.formats import FLOAT64, FORMATS, is_float

_SMALL_PROGRAM = 1 << 18
"""Elements. Up to here, a proof for a single size goes entry by entry at once, for its tighter ranges."""
_MOST_INTERVALS = 1 << 21


@dataclass
class Attempt:
    runs: list[tuple[Sizes, bool, RangeRun]] = field(default_factory=list)
    """Each with its sizes, and whether it is coarse. Only the last can have a possible fault."""
    structure: dict[Structure, None] = field(default_factory=dict)
    warnings: dict[str, None] = field(default_factory=dict)
    reason: str | None = None
    """Why the proof is not complete."""


def prove(workspace: Workspace, region: Region, claims: Claims, progress: Progress) -> Attempt:
    """From the greatest sizes down. Sizes that the last coarse proof covers need none of their own."""
    attempt, choices = Attempt(), list(region.sizes())
    cover, intervals = None, 0
    for done, sizes in enumerate(choices):
        progress(done, len(choices))
        prepared = prepare_pair(workspace, None, region.shapes(sizes), claims)
        attempt.structure |= dict.fromkeys(prepared.structure)
        attempt.warnings |= dict.fromkeys(prepared.warnings.possible())
        program = with_fixed_integers(prepared.program)
        if cover and cover.covers(with_allowances(program, claims.family)):
            continue
        coarse = len(choices) > 1 or sum(math.prod(b.var.sizes) for b in program.bindings) > _SMALL_PROGRAM
        run = analyse(program, region.ends, claims.family, 0) if coarse else None
        if run is None or run.possible_fault:
            coarse, run = False, analyse(program, region.ends, claims.family)
        attempt.runs.append((sizes, coarse, run))
        if fault := run.possible_fault:
            span = f": its range is [{fault.ends[0]:.6g}, {fault.ends[1]:.6g}]" if fault.ends else ""
            attempt.reason = f"at {fault.binding.source}, {fault.reason}{span}"
            break
        cover = Cover(run.program) if coarse else cover
        own = sum(run.ranges[b.var].lower.size for b in run.computed)
        intervals += own
        if done + 1 < len(choices) and intervals + (0 if coarse else own * (len(choices) - done - 1)) > _MOST_INTERVALS:
            attempt.reason = "each size needs a proof of its own, and there are too many: certify fewer at a time"
            break
    progress(len(choices), len(choices))
    return attempt


def evidence(attempt: Attempt) -> Iterator[RangeProof]:
    for sizes, coarse, run in attempt.runs:
        ranges = ((b, run.ranges[b.var]) for b in run.computed)
        steps = (StepRange(b.source.node, b.op, x.lower, x.upper, run.radii.get(b.var)) for b, x in ranges)
        yield RangeProof(sizes, coarse, tuple(steps))


def tensor_ranges(runs: Sequence[RangeRun]) -> list[TensorRange]:
    hulls: dict[str, TensorRange] = {}
    for run in runs:
        to_softmax = fault_rules(run.program).to_softmax
        for name, var in reported_tensors(run.program).items():
            x = run.ranges[var].hull()
            size = _size(x, var, to_softmax)
            format = FORMATS[var.dtype]
            headroom = min(format.largest / size, FLOAT64.largest) if size else None
            own = TensorRange(name, format.name, float(x.lower), float(x.upper), bool(x.kinds), headroom)
            hulls[name] = own.joined(hulls.get(name, own))
    return list(hulls.values())


def headroom(runs: Sequence[RangeRun]) -> list[Headroom]:
    return least_headroom(entry for run in runs for entry in _headroom(run))


def _headroom(run: RangeRun) -> Iterator[Headroom]:
    to_softmax = fault_rules(run.program).to_softmax
    for binding in run.computed:
        var = binding.var
        if is_anchoring(run.program, binding):
            continue
        if is_float(var.dtype) and (size := _size(run.ranges[var].hull(), var, to_softmax)):
            yield headroom_at(binding, size)


def _size(x: Range, var: Var, to_softmax: frozenset[Var]) -> float:
    masked = var in to_softmax and x.lower < mask_level(var)
    return max(float(x.upper), 0.0) if masked else float(x.mag)
