"""Certifying some inputs of one shape. An input's result does not depend on the others in its shard."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import EllipsisType

import numpy as np

from nnbounds.arith.kinds import UNDEFINED
from nnbounds.certificate.claims import Claims, InputResult, Tolerance
from nnbounds.certificate.diagnosis import ArgmaxFlip, Headroom, OutputSize
from nnbounds.engine.decisions import agreement, argmax_flips, argmax_stability, float_argmax
from nnbounds.engine.gates import all_of, errors_are_small, judge_gates
from nnbounds.engine.options import Effort
from nnbounds.engine.output_sizes import output_sizes
from nnbounds.engine.pinned_run import WatchedRun, run_watched
from nnbounds.engine.prepared import Prepared
from nnbounds.engine.refine import Judged, RealRun, refine
from nnbounds.engine.roundoff import Roundoff, all_finite, largest_bound
from nnbounds.engine.runtimes.same_bits import differing, unknown_result
from nnbounds.engine.tensors import bits_for_bounds
from nnbounds.inputs.input_set import Stacked
from nnbounds.ir.program import Program

_Answer = tuple[InputResult, list[int], OutputSize, ArgmaxFlip | None]
_Answers = tuple[list[bool | None], np.ndarray]
"""For each input, whether a claim holds or None, and whether more precision might tell."""


@dataclass(frozen=True, eq=False)
class Shard:
    first: int
    """The index of its first input in the whole set."""
    inputs: Stacked
    claims: Claims = field(default_factory=Claims)
    labels: np.ndarray | None = None
    """[input, row of the first output]"""
    runtime_outputs: Sequence[Mapping[str, np.ndarray]] = ()
    """What the runtime that the kernels describe gave for each input, if it is at hand."""

    def counted(self, output: str, shape: tuple[int, ...], which: np.ndarray | EllipsisType = ...) -> np.ndarray | bool:
        """The elements of an output that the claims cover, for the inputs numbered `which`, or for all."""
        padding = self.claims.padding
        return padding.counted(output, self.inputs.arrays[padding.mask][which], shape) if padding else True

    def errors(
        self, program: Program, floats: Mapping[str, np.ndarray], run: RealRun, which: np.ndarray
    ) -> dict[str, Roundoff]:
        """Of those outputs that `floats` has, for the inputs numbered `which`. They are the inputs of `run`."""
        return {
            name: Roundoff(floats[name][which], run.outputs[name], var.dtype, self.counted(name, var.sizes, which))
            for name, var in program.outputs.items()
            if name in floats
        }


@dataclass(frozen=True, eq=False)
class ShardResult:
    inputs: list[InputResult]
    correct: np.ndarray
    """How many labels are met in floats, certainly in the reals and possibly in the reals, and of how many."""
    warnings: list[str]
    headroom: list[Headroom]
    sizes: Sequence[OutputSize] = ()
    flips: Sequence[ArgmaxFlip] = ()

    @property
    def span(self) -> tuple[int, int]:
        """The index of its first input, and how many it has."""
        return self.inputs[0].index, len(self.inputs)


def certify_shard(prepared: Prepared, shard: Shard, effort: Effort) -> ShardResult:
    """For the run of the claims' kernels."""
    pinned = run_watched(prepared, shard.inputs, effort)
    if shard.claims.faults_only:
        results, correct, sizes, flips = _faults_alone(shard, pinned), np.zeros(4, int), [], []
    else:
        judge = _Judge(prepared.program, shard, pinned)
        answers = refine(prepared, shard.inputs, effort, bits_for_bounds(prepared.program), judge)
        results, counts, sizes, flips = map(list, zip(*answers, strict=True))
        correct = np.sum(counts, axis=0)
    for at in differing(pinned.outputs, shard.runtime_outputs):
        results[at] = unknown_result(shard.first + at, pinned.outputs)
    return ShardResult(results, correct, pinned.warnings, pinned.headroom, sizes, [*filter(None, flips)])


def _faults_alone(shard: Shard, pinned: WatchedRun) -> list[InputResult]:
    finite = np.ones(shard.inputs.count, bool)
    for values in pinned.outputs.values():
        finite &= np.isfinite(values).all(axis=tuple(range(1, values.ndim)))
    return [
        InputResult(
            index=shard.first + at,
            verdict=fault.kind if fault else "finite",
            first_fault=fault.binding.source.node if fault else None,
            outputs_finite=bool(finite[at]),
            max_error=None,
            output_errors=dict.fromkeys(pinned.outputs),
            tight=False,
            argmax_stable=None,
            within_tolerance=None,
            reason="only faults were asked for",
        )
        for at, fault in enumerate(pinned.faults)
    ]


@dataclass(frozen=True, eq=False)
class _Judge:
    program: Program
    shard: Shard
    pinned: WatchedRun

    def __call__(self, run: RealRun, which: np.ndarray) -> Judged[_Answer]:
        errors = self.shard.errors(self.program, self.pinned.outputs, run, which)
        first, tolerance = next(iter(errors.values())), self.shard.claims.tolerance
        missing = np.max([error.missing_bits for error in errors.values()], axis=0)
        stored = {name: error.stored_bounds() for name, error in errors.items()}
        within, open_tolerance = _within(list(errors.values()), tolerance)
        stable, counts, open_argmax = self._argmax(first, which)
        flips = argmax_flips(first, stable, self.shard.first + which)
        gated, finite = judge_gates(self.shard.claims, errors, first), all_finite(errors.values())
        absorbed, open_absorbed = self._absorbed(list(errors.values()), which, finite, within)
        results = []
        for at, index in enumerate(which.tolist()):
            bounds = {name: capped(column[at], tolerance, within[at]) for name, (column, _) in stored.items()}
            fault = self.pinned.faults[index]
            result = InputResult(
                index=self.shard.first + index,
                verdict=fault.kind if fault else "finite",
                first_fault=fault.binding.source.node if fault else None,
                outputs_finite=bool(finite[at]),
                max_error=largest_bound(bounds.values()),
                output_errors=bounds,
                tight=bool(missing[at] <= 0),
                argmax_stable=stable[at],
                within_tolerance=within[at],
                reason=None,
                absorbed=absorbed[at],
                **gated.fields[at],
            )
            if result.max_error is None or (tolerance and within[at] is None):
                result = replace(result, reason=_reason(result, run, at))
            results.append(result)
        answers = list(zip(results, counts, output_sizes(errors, results), flips, strict=True))
        unsettled = [open_tolerance, open_argmax, gated.undecided, open_absorbed]
        unsettled += (straddles for _, straddles in stored.values())
        return Judged(answers, missing, np.logical_or.reduce(unsettled))

    def _absorbed(
        self, errors: list[Roundoff], which: np.ndarray, finite: np.ndarray, within: list[bool | None]
    ) -> _Answers:
        """A run that goes on with a wrong integer is never harmless, whatever its outputs are."""
        claims = self.shard.claims
        faulty = np.array([self.pinned.faults[index] is not None for index in which])
        if not (claims.allow_absorbed and faulty.any()):
            return _not_asked(errors[0])
        parts = [errors_are_small(errors, by_row=not claims.tolerance), (finite & ~self.pinned.wrapped[which]).tolist()]
        each = zip(*parts, *([within] if claims.tolerance else []), strict=True)
        answers = [all_of(own) if has_fault else None for own, has_fault in zip(each, faulty, strict=True)]
        return answers, faulty & _undecided(answers)

    def _argmax(self, first: Roundoff, which: np.ndarray) -> tuple[list[bool | None], list[list[int]], np.ndarray]:
        stable, counts = argmax_stability(first), np.zeros((len(which), 4), int)
        if self.shard.labels is not None:
            chosen, rows = float_argmax(first.floats, first.counted), first.counted_rows
            labels = self.shard.labels[which].reshape(chosen.shape)
            real = agreement(first.real, labels, first.counted)
            tallies = (chosen == labels, real.certain, real.possible, rows)
            counts = np.stack([(x & rows).reshape(len(which), -1).sum(1) for x in tallies], 1)
        return stable, counts.tolist(), (_undecided(stable) & first.has_rows) | (counts[:, 1] != counts[:, 2])


def capped(bound: float | None, tolerance: Tolerance | None, within: bool | None) -> float | None:
    """A bound's slack never takes it past an absolute tolerance that has been proved."""
    if bound is not None and within and tolerance and not tolerance.rtol:
        return min(bound, tolerance.atol)
    return bound


def _within(errors: list[Roundoff], tolerance: Tolerance | None) -> _Answers:
    if tolerance is None:
        return _not_asked(errors[0])
    each_holds, each_fails = zip(*(error.within(tolerance) for error in errors), strict=True)
    holds, fails = np.logical_and.reduce(each_holds), np.logical_or.reduce(each_fails)
    within = [False if no else yes or None for yes, no in zip(holds.tolist(), fails.tolist(), strict=True)]
    return within, ~holds & ~fails


def _not_asked(output: Roundoff) -> _Answers:
    return [None] * len(output.floats), np.zeros(len(output.floats), bool)


def _undecided(answers: list[bool | None]) -> np.ndarray:
    return np.array([answer is None for answer in answers])


def _reason(result: InputResult, run: RealRun, at: int) -> str:
    source = run.first_unknown(at)
    where = f", first at {source}" if source else ""
    if at in run.without_integer or any((real.kinds[at] == UNDEFINED).any() for real in run.outputs.values()):
        return f"the real value is undefined{where}"
    if not result.tight:
        return f"the real value cannot be told within the precision limit{where}"
    if result.max_error is None:
        return "the error is infinite, or beyond the range of float64"
    return "the error is too near the tolerance to tell"
