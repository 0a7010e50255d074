"""Certifying some inputs of one shape. An input's result does not depend on the others in its shard."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from nnbounds.arith.kinds import UNDEFINED
from nnbounds.certificate.claims import InputResult, Padding, Tolerance
from nnbounds.certificate.diagnosis import Headroom
from nnbounds.engine.decisions import agreement, float_argmax, stability, top_agreement
from nnbounds.engine.options import Effort
from nnbounds.engine.pinned_run import WatchedRun, run_watched
from nnbounds.engine.prepared import Prepared, Workspace
from nnbounds.engine.reference import as_fed, real_counterpart
from nnbounds.engine.refine import Judged, RealRun, per_input_maximum, refine
from nnbounds.engine.roundoff import Roundoff
from nnbounds.engine.tensors import bits_for_bounds
from nnbounds.inputs.input_set import Stacked


@dataclass(frozen=True, eq=False)
class Shard:
    first: int
    """The index of its first input in the whole set."""
    inputs: Stacked
    labels: np.ndarray | None
    """[input, row of the first output]"""
    padding: Padding | None = None
    top_k: int | None = None

    def counted(self, output: str, shape: tuple[int, ...], which: np.ndarray) -> np.ndarray | bool:
        """The elements of an output that the claims cover, for the inputs numbered `which`."""
        if self.padding is None:
            return True
        return self.padding.counted(output, self.inputs.arrays[self.padding.mask][which], shape)


@dataclass(frozen=True, eq=False)
class ShardResult:
    inputs: list[InputResult]
    correct: np.ndarray
    """How many labels are met in floats, certainly in the reals and possibly in the reals, and of how many."""
    warnings: list[str]
    headroom: list[Headroom]

    @property
    def span(self) -> tuple[int, int]:
        """The index of its first input, and how many it has."""
        return self.inputs[0].index, len(self.inputs)


def certify_shard(
    workspace: Workspace,
    prepared: Prepared,
    shard: Shard,
    tolerance: Tolerance | None,
    effort: Effort,
    reference: Workspace | None = None,
) -> ShardResult:
    real = real_counterpart(prepared, reference, shard.inputs.shapes) if reference else prepared
    pinned = run_watched(prepared, as_fed(workspace.graph, shard.inputs) if reference else shard.inputs, effort)
    judge = _Judge(prepared, shard, pinned, tolerance)
    answers = refine(reference or workspace, real, shard.inputs, effort, bits_for_bounds(prepared.program), judge)
    correct = np.sum([counts for _, counts in answers], axis=0)
    return ShardResult([result for result, _ in answers], correct, pinned.warnings, pinned.headroom)


@dataclass(frozen=True, eq=False)
class _Judge:
    prepared: Prepared
    shard: Shard
    pinned: WatchedRun
    tolerance: Tolerance | None

    def __call__(self, run: RealRun, which: np.ndarray) -> Judged[tuple[InputResult, list[int]]]:
        errors = {
            name: Roundoff(
                self.pinned.outputs[name][which],
                run.outputs[name],
                var.dtype,
                self.shard.counted(name, var.sizes, which),
            )
            for name, var in self.prepared.program.outputs.items()
        }
        missing = np.max([error.missing_bits for error in errors.values()], axis=0)
        stored = {name: error.stored_bounds() for name, error in errors.items()}
        within, open_tolerance = self._tolerance(list(errors.values()))
        stable, counts, open_argmax = self._argmax(next(iter(errors.values())), which)
        finite = ~np.any([per_input_maximum(~np.isfinite(error.floats), False) for error in errors.values()], axis=0)
        top = self._top_k(next(iter(errors.values())))
        answers = []
        for at, index in enumerate(which.tolist()):
            bounds = {name: self._capped(column[at], within[at]) for name, (column, _) in stored.items()}
            known = [bound for bound in bounds.values() if bound is not None]
            fault = self.pinned.faults[index]
            result = InputResult(
                index=self.shard.first + index,
                verdict=fault.kind if fault else "finite",
                first_fault=fault.binding.source.node if fault else None,
                outputs_finite=bool(finite[at]),
                max_error=max(known) if len(known) == len(bounds) else None,
                output_errors=bounds,
                tight=bool(missing[at] <= 0),
                argmax_stable=stable[at],
                within_tolerance=within[at],
                reason=None,
                top_k_stable=top[at],
            )
            if result.max_error is None or (self.tolerance and within[at] is None):
                result = replace(result, reason=_reason(result, run, at))
            answers.append((result, counts[at]))
        unsettled = [open_tolerance, open_argmax, *(straddles for _, straddles in stored.values())]
        unsettled.append(np.array([x is None for x in top]) & bool(self.shard.top_k))
        return Judged(answers, missing, np.logical_or.reduce(unsettled))

    def _capped(self, bound: float | None, within: bool | None) -> float | None:
        """A bound's slack never takes it past an absolute tolerance that has been proved."""
        if bound is not None and within and self.tolerance and not self.tolerance.rtol:
            return min(bound, self.tolerance.atol)
        return bound

    def _tolerance(self, errors: list[Roundoff]) -> tuple[list[bool | None], np.ndarray]:
        count = len(errors[0].floats)
        if self.tolerance is None:
            return [None] * count, np.zeros(count, bool)
        each_holds, each_fails = zip(*(error.within(self.tolerance) for error in errors), strict=True)
        holds, fails = np.logical_and.reduce(each_holds), np.logical_or.reduce(each_fails)
        within = [False if no else yes or None for yes, no in zip(holds.tolist(), fails.tolist(), strict=True)]
        return within, ~holds & ~fails

    def _top_k(self, first: Roundoff) -> list[bool | None]:
        if self.shard.top_k is None:
            return [None] * len(first.floats)
        return stability(top_agreement(first.floats, first.real, self.shard.top_k), _counted_rows(first))

    def _argmax(self, first: Roundoff, which: np.ndarray) -> tuple[list[bool | None], list[list[int]], np.ndarray]:
        count = len(which)
        counts = np.zeros((count, 4), int)
        if first.floats.ndim < 2 or first.floats.shape[-1] == 0:
            return [None] * count, counts.tolist(), np.zeros(count, bool)
        chosen = float_argmax(first.floats)
        rows = _counted_rows(first)
        stable = stability(agreement(first.real, chosen), rows)
        if self.shard.labels is not None:
            labels = self.shard.labels[which].reshape(chosen.shape)
            real = agreement(first.real, labels)
            tallies = (chosen == labels, real.certain, real.possible, rows)
            counts = np.stack([(x & rows).reshape(count, -1).sum(1) for x in tallies], 1)
        return stable, counts.tolist(), np.array([x is None for x in stable]) | (counts[:, 1] != counts[:, 2])


def _counted_rows(output: Roundoff) -> np.ndarray:
    return np.asarray(np.broadcast_to(output.counted, output.floats.shape).any(-1, keepdims=True))


def _reason(result: InputResult, run: RealRun, at: int) -> str:
    source = run.lost_at(at)
    where = f", first at {source}" if source else ""
    if any((real.kinds[at] == UNDEFINED).any() for real in run.outputs.values()):
        return f"the real value is undefined{where}"
    if not result.tight:
        return f"the real value cannot be told within the precision limit{where}"
    if result.max_error is None:
        return "the error is infinite, or beyond the range of float64"
    return "the error is too near the tolerance to tell"
