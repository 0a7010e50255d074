"""Certifying some inputs of one shape. An input's result does not depend on the others in its shard."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from types import EllipsisType
from typing import Any

import numpy as np

from nnbounds.arith.reals import Reals
from nnbounds.certificate.claims import Claims, InputResult
from nnbounds.certificate.diagnosis import ArgmaxFlip, Headroom, OutputSize
from nnbounds.engine.footprint import require_room
from nnbounds.engine.gates import all_of, errors_are_small
from nnbounds.engine.options import Effort
from nnbounds.engine.output_sizes import joined_sizes
from nnbounds.engine.parts import Part, joined_flips, joined_parts, judged_part, undecided
from nnbounds.engine.pinned_run import WatchedRun, pinned_fitted, run_watched
from nnbounds.engine.prepared import Cutting, Prepared
from nnbounds.engine.profiles.footprint import errors_footprint
from nnbounds.engine.refine import Judged, Key, RealRun, real_fitted, refine
from nnbounds.engine.roundoff import Roundoff
from nnbounds.engine.runtimes.same_bits import differing, unknown_result
from nnbounds.engine.tensors import bits_for_bounds
from nnbounds.inputs.input_set import Stacked
from nnbounds.ir.program import Program
from nnbounds.memory import require_memory

_RESULT_BYTES, _BOUND_BYTES = 3000, 300
"""For an input, and for each of its outputs, up to when the certificate has been written."""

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
    gathered: np.ndarray | None = None
    """The rising indices of its inputs, unless they simply follow the first."""

    @cached_property
    def indices(self) -> np.ndarray:
        return self.first + np.arange(self.inputs.count) if self.gathered is None else self.gathered

    def counted(self, output: str, shape: tuple[int, ...], which: np.ndarray | EllipsisType = ...) -> np.ndarray | bool:
        """The elements of an output that the claims cover, for the inputs numbered `which`, or for all."""
        padding = self.claims.padding
        return padding.counted(output, self.inputs.arrays[padding.mask][which], shape) if padding else True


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
    def indices(self) -> np.ndarray:
        return np.array([result.index for result in self.inputs])


def require_room_for(prepared: Prepared, claims: Claims, effort: Effort, count: int) -> int:
    """Before any work is done: for one input of this shape, which takes so many bytes, and the results of `count`."""
    results = count * (_RESULT_BYTES + _BOUND_BYTES * len(prepared.program.outputs))
    require_memory(results, f"the results of {count:,} inputs do not fit")
    require_room(pinned := pinned_fitted(prepared.stacked(1), effort, "joined")[1])
    if claims.faults_only:
        return pinned.size
    if claims.profile:
        require_room(errors_footprint(prepared.program, claims.profile, 1, effort.jobs))
    bits = bits_for_bounds(prepared.program) + prepared.hint.extra_bits
    floats = sum(max(var.dtype.itemsize, 4) * math.prod(var.sizes) for var in prepared.program.outputs.values())
    cutting: Cutting = "whole" if claims.profile else "streamed"
    require_room(real := real_fitted(prepared.stacked_shortened(1), effort, bits, cutting, floats)[1], floats)
    return max(pinned.size, real.size + floats)


def certify_shard(prepared: Prepared, shard: Shard, effort: Effort) -> ShardResult:
    """For the run of the claims' kernels."""
    pinned = run_watched(prepared, shard.inputs, effort)
    if shard.claims.faults_only:
        results, correct, sizes, flips = _faults_alone(shard, pinned), np.zeros(4, int), [], []
    else:
        judge = _Judge(prepared.program, shard, pinned)
        digest = None if judge.weighs_faults else lambda which: partial(judge.part, which)
        answers = refine(prepared, shard.inputs, effort, bits_for_bounds(prepared.program), judge, digest)
        results, counts, sizes, flips = map(list, zip(*answers, strict=True))
        correct = np.sum(counts, axis=0)
    for at in differing(pinned.outputs, shard.runtime_outputs):
        results[at] = unknown_result(int(shard.indices[at]), pinned.outputs)
    return ShardResult(results, correct, pinned.warnings, pinned.headroom, sizes, [*filter(None, flips)])


def _faults_alone(shard: Shard, pinned: WatchedRun) -> list[InputResult]:
    finite = np.ones(shard.inputs.count, bool)
    for values in pinned.outputs.values():
        finite &= np.isfinite(values).all(axis=tuple(range(1, values.ndim)))
    return [
        InputResult(
            index=int(shard.indices[at]),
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

    @property
    def weighs_faults(self) -> bool:
        """Whether some fault may be found harmless. That is judged from whole outputs."""
        return bool(self.shard.claims.allow_absorbed) and any(self.pinned.faults)

    def _roundoff(self, which: np.ndarray, name: str, key: Key, real: Reals) -> Roundoff:
        var = self.program.outputs[name]
        counted = self.shard.counted(name, var.sizes, which)
        if key and counted is not True:
            counted = np.broadcast_to(counted, (len(which), *var.sizes))[key]
        return Roundoff(self.pinned.outputs[name][key][which], real, var.dtype, counted)

    def part(self, which: np.ndarray, name: str, key: Key, real: Reals) -> Part:
        is_first, labels = name == next(iter(self.program.outputs)), None
        if is_first and self.shard.labels is not None:
            labels = self.shard.labels[which].reshape(len(which), *self.program.outputs[name].sizes[:-1], 1)[key]
        error = self._roundoff(which, name, key, real)
        return judged_part(error, key, self.shard.claims, is_first, self.shard.indices[which], labels)

    def __call__(self, run: RealRun, which: np.ndarray) -> Judged[_Answer]:
        outputs = run.digests or {name: [self.part(which, name, (), x)] for name, x in run.outputs.items()}
        first, tolerance = outputs[next(iter(self.program.outputs))], self.shard.claims.tolerance
        joined = joined_parts({name: outputs[name] for name in self.program.outputs}, tolerance)
        counts = np.sum([part.correct for part in first], axis=0)
        undefined = np.any([part.undefined for own in outputs.values() for part in own], axis=0)
        absorbed, open_absorbed = self._absorbed(run, which, joined.answers)
        results = []
        for at, index in enumerate(which.tolist()):
            fault = self.pinned.faults[index]
            result = InputResult(
                index=int(self.shard.indices[index]),
                verdict=fault.kind if fault else "finite",
                first_fault=fault.binding.source.node if fault else None,
                reason=None,
                absorbed=absorbed[at],
                **joined.answers[at],
            )
            if result.max_error is None or (tolerance and result.within_tolerance is None):
                result = replace(result, reason=_reason(result, run, at, undefined[at]))
            results.append(result)
        sizes = joined_sizes({name: [part.sizing for part in own] for name, own in outputs.items()}, results)
        answers = list(zip(results, counts.tolist(), sizes, joined_flips(first), strict=True))
        return Judged(answers, joined.missing_bits, joined.undecided | open_absorbed | (counts[:, 1] != counts[:, 2]))

    def _absorbed(self, run: RealRun, which: np.ndarray, fields: Sequence[Mapping[str, Any]]) -> _Answers:
        """A run that goes on with a wrong integer is never harmless, whatever its outputs are."""
        if not self.weighs_faults:
            return [None] * len(which), np.zeros(len(which), bool)
        tolerance = self.shard.claims.tolerance
        faulty = np.array([self.pinned.faults[index] is not None for index in which])
        errors = [self._roundoff(which, name, (), real) for name, real in run.outputs.items()]
        sound = ([own["outputs_finite"] for own in fields] & ~self.pinned.wrapped[which]).tolist()
        parts = [errors_are_small(errors, by_row=not tolerance), sound]
        each = zip(*parts, *([[own["within_tolerance"] for own in fields]] if tolerance else []), strict=True)
        answers = [all_of(own) if has_fault else None for own, has_fault in zip(each, faulty, strict=True)]
        return answers, faulty & undecided(answers)


def _reason(result: InputResult, run: RealRun, at: int, undefined: bool) -> str:
    source = run.first_unknown(at)
    where = f", first at {source}" if source else ""
    if at in run.without_integer or undefined:
        return f"the real value is undefined{where}"
    if not result.tight:
        return f"the real value cannot be told within the precision limit{where}"
    if result.max_error is None:
        return "the error is infinite, or beyond the range of float64"
    return "the error is too near the tolerance to tell"
