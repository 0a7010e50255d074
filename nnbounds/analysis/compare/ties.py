"""Decisions so near a tie that a runtime's rounding may take them the other way."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from nnbounds.analysis.compare.likeness import Run, Trial, length
from nnbounds.analysis.compare.scales import term_sizes
from nnbounds.ir.builder import Builder
from nnbounds.ir.patterns import free_of_data
from nnbounds.ir.program import Binding, Program, Var
from nnbounds.ir.rewrite import rewritten
from nnbounds.semantics.formats import FORMATS, is_float

_NEAR = 64
"""In unit round-offs of the terms that gave the operand."""
_MOST_TIES = 16


@dataclass(frozen=True, eq=False)
class Tie:
    """One element of a decision's operand, and values that lie on each side of the tie and on it."""

    decision: Binding
    operand: Var
    element: int
    values: tuple[float, ...]
    margin: float


Nudge = tuple[Tie, float]


def near_ties(trial: Trial) -> list[Tie]:
    """The nearest few."""
    program = trial.program
    data = program.varying - free_of_data(program)
    decisions = [
        binding
        for binding in program.bindings
        if (binding.primitive.comparing or binding.primitive.stepwise or _truncates(binding))
        and binding.op != "is_nan"
        and any(arg in data and is_float(arg.dtype) for arg in binding.args)
    ]
    if not decisions:
        return []
    operands = program.returning({str(id(arg)): arg for binding in decisions for arg in binding.args})
    values, sizes = trial.run(operands), term_sizes(operands, trial.feeds, capped=False)
    ties: list[Tie] = []
    for binding in decisions:
        keys = [str(id(arg)) for arg in binding.args]
        size = np.max(np.broadcast_arrays(*(sizes[key] for key in keys)), 0)
        ties += _ties_of(binding, program, [values[key] for key in keys], size)
    return sorted(ties, key=lambda tie: tie.margin)[:_MOST_TIES]


def _truncates(binding: Binding) -> bool:
    return binding.op == "cast" and not is_float(binding.var.dtype)


def _ties_of(binding: Binding, program: Program, values: Sequence[np.ndarray], size: np.ndarray) -> Iterator[Tie]:
    whole = [at for at, arg in enumerate(binding.args) if arg in program.varying and arg.sizes == size.shape]
    if not whole or (binding.primitive.row_wise and binding.terms < 2):
        return
    operand, x = binding.args[whole[0]], values[whole[0]].astype(np.float64)
    if binding.primitive.row_wise:
        runner_up = np.sort(x)[..., -2:-1]
        edge = np.where(np.arange(binding.terms) == x.argmax(-1, keepdims=True), runner_up, np.nan)
    else:
        edge = np.broadcast_to(values[1 - whole[0]], x.shape) if len(values) > 1 else np.round(x)
    unit = FORMATS[operand.dtype].unit_roundoff * size
    with np.errstate(all="ignore"):
        margins = (np.abs(x - edge) / unit).ravel()
    near = np.flatnonzero(margins <= _NEAR)
    for at in near[np.argsort(margins[near], kind="stable")][:_MOST_TIES].tolist():
        on, step = float(edge.flat[at]), 4 * float(unit.flat[at])
        yield Tie(binding, operand, at, (on - step, on + step, on), float(margins[at]))


def nudged(program: Program, nudges: Sequence[Nudge]) -> Program:
    def change(b: Builder, binding: Binding, *operands: Var) -> Var | None:
        own = [(tie, value) for tie, value in nudges if tie.operand is binding.var]
        if not own:
            return None
        values = np.full(binding.var.sizes, np.nan)
        for tie, value in own:
            values.flat[tie.element] = value
        other = b.cast(b.constant(values), binding.var.dtype)
        return b.bind("select", b.constant(np.isnan(values)), b.copy(binding, *operands), other)

    return rewritten(program, change)


def nearest_to(target: Run, trial: Trial, ties: Sequence[Tie]) -> tuple[Run, list[Nudge]]:
    """Takes each tie in turn the way that comes nearest the target, if that is a gain beyond rounding."""
    best, taken = trial.as_written, list[Nudge]()
    for tie in ties:
        for value in tie.values:
            run = trial.run(nudged(trial.program, [*taken, (tie, value)]))
            moved = length(trial.difference(run, best)) > _NEAR * FORMATS[tie.operand.dtype].unit_roundoff
            if moved and length(trial.difference(target, run)) < length(trial.difference(target, best)):
                best = run
                taken.append((tie, value))
                break
    return best, taken
