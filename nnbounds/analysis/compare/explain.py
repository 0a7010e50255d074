"""Trying the known causes on a runtime's outputs. What fits is evidence, apart from the proved finding."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from nnbounds.analysis.compare.causes import CAUSES, ONE_PASS, Cause, one_pass, reordered
from nnbounds.analysis.compare.likeness import CLOSE, Run, Trial, beyond_chance, breadth, length, peak
from nnbounds.analysis.compare.results import Explanation, Match
from nnbounds.analysis.compare.scales import element_scales
from nnbounds.analysis.compare.tally import Tally
from nnbounds.analysis.compare.ties import near_ties, nearest_to
from nnbounds.engine.prepared import Workspace
from nnbounds.engine.task import Task
from nnbounds.ir.program import Program
from nnbounds.ir.rewrite import rewritten
from nnbounds.ir.stack import stack
from nnbounds.proof.common.deadline import OutOfTime
from nnbounds.semantics.formats import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, Arithmetic, Format, is_float

_ROUNDINGS = 16
"""A difference of so many unit round-offs of float32 or float64 needs no cause."""
_REORDERINGS = 4
"""Nor does one of so many times what another order of summation makes."""
_LARGE = 10**7
"""In multiply-adds. For a larger program, the search ends at the first cause that fits."""
_SIMILAR_SIZE = 32
_LEAST_CORRELATION = 0.35
_NUDGES = 32
"""In unit round-offs: how far from its exact value a sum in any order is looked for."""


@dataclass(frozen=True)
class _Fit:
    cause: str
    description: str
    match: Match
    left: float


def explain(workspace: Workspace, task: Task, tally: Tally) -> list[Explanation]:
    """On the shard that is furthest from the real value, or else on the first span that round-off does not explain."""
    searches = [partial(_on_outputs, workspace, task, tally), *([partial(_on_span, tally)] if tally.refuted else [])]
    for make in searches:
        fits: list[_Fit] = []
        try:
            search, inputs = make()
            fits.extend(search.fits())
        except OutOfTime:
            tally.notes.append(f"the budget ran out before every cause was tried for {tally.runtime.name}")
        if fits:
            tensors = tuple(search.trial.recorded)
            return [
                Explanation(**vars(fit), runtime=tally.runtime.name, tensors=tensors, inputs=inputs)
                for fit in _best(fits)
            ]
    return []


def _best(fits: list[_Fit]) -> list[_Fit]:
    """One for each cause, and none that another is far better than."""
    ranked = sorted(fits, key=lambda fit: (fit.match == "partial", fit.left))
    first, found = ranked[0], dict[str, _Fit]()
    for fit in ranked:
        if fit.left <= max(first.left / CLOSE, 2.0**-10) and (fit.match != "partial" or first.match == "partial"):
            found.setdefault(fit.cause, fit)
    return list(found.values())


def _on_outputs(workspace: Workspace, task: Task, tally: Tally) -> tuple["_Search", tuple[int, int]]:
    assert tally.furthest is not None
    measured, outputs = tally.furthest
    shard, count = measured.shard, measured.shard.inputs.count

    def program_for(arithmetic: Arithmetic) -> Program:
        program = workspace.prepare(shard.inputs.shapes, arithmetic).stacked(count).program
        return program.returning({name: program.outputs[name] for name in outputs.tensors})

    arithmetic = task.claims.arithmetic
    counted = {name: shard.counted(name, x.shape[1:]) for name, x in outputs.tensors.items()}
    feeds = measured.prepared.fed(shard.inputs).arrays
    trial = Trial(program_for(arithmetic), feeds, outputs.tensors, measured.scales, counted)
    real = None if task.reference else measured.real
    return _Search(trial, real, lambda format: program_for(replace(arithmetic, format=format))), (shard.first, count)


def _on_span(tally: Tally) -> tuple["_Search", tuple[int, int]]:
    assert tally.refuted is not None
    judge, judgement = tally.refuted
    span, shard = judgement.span, judge.shard
    program, feeds = stack(span.program, shard.inputs.count), judge.feeds(span)
    recorded = {span.tensor: judge.recorded.tensors[span.tensor]}
    counted = {span.tensor: shard.counted(span.tensor, span.var.sizes)}
    trial = Trial(program, feeds, recorded, element_scales(program, feeds, recorded, list(feeds)), counted)
    return _Search(trial, None, None), (shard.first, shard.inputs.count)


@dataclass(frozen=True, eq=False)
class _Search:
    trial: Trial
    real: Run | None
    in_format: Callable[[Format], Program] | None

    def fits(self) -> Iterator[_Fit]:
        steps = self.trial.program.bindings
        large = sum(math.prod(step.var.sizes) * max(step.multiply_adds, 1) for step in steps) > _LARGE
        searches = [self._flipped_ties]
        if self._needs_a_cause():
            *quick, slowest = (partial(self._by_variants, cause, large) for cause in CAUSES)
            searches += [*quick, self._by_format, self._one_pass_in_any_order, slowest]
        for search in searches:
            for fit in search():
                yield fit
                if large and fit.match != "partial" and fit.left < CLOSE**2:
                    return

    @cached_property
    def _departure(self) -> np.ndarray:
        return self.trial.difference(self.trial.recorded, self.trial.as_written)

    @cached_property
    def _reordered(self) -> Run:
        return self.trial.run(reordered(self.trial.program))

    @cached_property
    def _rounding(self) -> float:
        wide = all(var.dtype == FLOAT64.dtype for var in self.trial.program.outputs.values())
        return _ROUNDINGS * (FLOAT64 if wide else FLOAT32).unit_roundoff

    def _needs_a_cause(self) -> bool:
        """Half floats are so coarse that a skipped rounding changes no more than another order does."""
        trial = self.trial
        if peak(self._departure) <= self._rounding:
            return False
        if any(is_float(var.dtype) and var.dtype.itemsize < 4 for var in trial.program.definition):
            return True
        chance = trial.difference(self._reordered, trial.as_written)
        return any(measure(self._departure) > _REORDERINGS * measure(chance) for measure in (length, peak))

    def _by_variants(self, cause: Cause, large: bool) -> Iterator[_Fit]:
        trial = self.trial
        for description, change in cause.variants(trial.program):
            program = rewritten(trial.program, change)
            if program is trial.program:
                continue
            run = trial.run(program)
            if fit := self._fit(cause.name, description, program, run, cause.scattered):
                yield fit
                if fit.match == "exact":
                    return
            size = length(trial.difference(run, trial.as_written)) / length(self._departure)
            if large and cause.alike and not 1 / _SIMILAR_SIZE < size < _SIMILAR_SIZE:
                return

    def _by_format(self) -> Iterator[_Fit]:
        for format in (FLOAT16, BFLOAT16) if self.in_format else ():
            assert self.in_format is not None
            program = self.in_format(format)
            if fit := self._fit(format.name, f"the model runs in {format.name}", program, self.trial.run(program)):
                yield fit

    def _fit(self, cause: str, description: str, program: Program, run: Run, scattered: bool = True) -> _Fit | None:
        """In a deep model, each rounding depends on the last bits of those before it, so that a cause cannot even
        reproduce itself with another order of summation. It then fits in part if it comes about as near as that."""
        trial, departure = self.trial, self._departure
        left = trial.left_by(run, trial.as_written)
        if left is not None and trial.left_by(run, self._reordered) is not None:
            return _Fit(cause, description, "close" if left else "exact", left)
        predicted = trial.difference(run, trial.as_written)
        if not scattered or not 1 / 2 <= length(predicted) / length(departure) <= 2:
            return None
        # Both differences hold the unchanged run's own errors, which must not count as likeness.
        observed = trial.difference(trial.recorded, self._reordered)
        if not observed.any():
            return None
        correlation = float(observed @ predicted) / (length(observed) * length(predicted))
        if correlation < max(_LEAST_CORRELATION, 5 / math.sqrt(min(breadth(observed), breadth(predicted)))):
            return None
        rest = length(trial.difference(trial.recorded, run))
        if rest > 2 * length(trial.difference(trial.run(reordered(program)), run)):
            return None
        return _Fit(cause, description, "partial", rest / length(departure))

    def _flipped_ties(self) -> Iterator[_Fit]:
        """The run as written may itself be on the wrong side of a tie, so both sides are searched for."""
        trial = self.trial
        if not (ties := near_ties(trial)):
            return
        theirs, taken = nearest_to(trial.recorded, trial, ties)
        right, mended = nearest_to(self.real, trial, ties) if self.real else (trial.as_written, [])
        left = trial.left_by(theirs, right)
        if left is not None and peak(trial.difference(theirs, right)) > self._rounding:
            differing = [tie for tie, value in (*taken, *mended) if ((tie, value) in taken) != ((tie, value) in mended)]
            nodes = ", ".join(dict.fromkeys(repr(tie.decision.source.node) for tie in differing))
            description = f"a comparison is flipped, as its operands are within rounding of a tie, at {nodes}"
            yield _Fit("flipped-comparison", description, "close" if left else "exact", left)

    def _one_pass_in_any_order(self) -> Iterator[_Fit]:
        """Whatever the order, such a variance is a whole number of last places of mean(x²). Each row of the outputs
        takes the best of a few, and must then lie far nearer to it than the next is."""
        trial = self.trial

        def nudged(by: int) -> Program:
            return rewritten(trial.program, partial(one_pass, trial.program, None, by))

        if nudged(0) is trial.program:
            return
        apart = _row_lengths(trial, trial.run(nudged(-2)), trial.run(nudged(2))) / 4
        steps = np.minimum(apart, _row_lengths(trial, trial.recorded, trial.as_written))
        if not steps.any() or length(self._departure) > _NUDGES * length(apart):
            return
        runs = (trial.run(nudged(by)) for by in range(-_NUDGES, _NUDGES + 1))
        nearest = np.min([_row_lengths(trial, trial.recorded, run) for run in runs], axis=0)
        if beyond_chance(2 * length(nearest) / length(steps), breadth(steps)):
            left = length(nearest) / length(self._departure)
            yield _Fit("one-pass-variance", f"{ONE_PASS}, in some order", "close", left)


def _row_lengths(trial: Trial, a: Run, b: Run) -> np.ndarray:
    return np.concatenate(
        [np.linalg.norm(x.reshape(*x.shape, *(1,) * (x.ndim < 2)), axis=-1).ravel() for x in trial.differences(a, b)]
    )
