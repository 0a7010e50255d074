"""How far outputs are from the real value. This assumes nothing about the runtime."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from nnbounds.analysis.closeness import worst_element
from nnbounds.analysis.compare.scales import element_scales, magnitudes, relative_difference
from nnbounds.certificate.claims import InputResult
from nnbounds.certificate.diagnosis import ArgmaxFlip, OutputSize
from nnbounds.engine.decisions import argmax_flips, argmax_stability
from nnbounds.engine.gates import judge_gates
from nnbounds.engine.options import Effort
from nnbounds.engine.output_sizes import output_sizes
from nnbounds.engine.prepared import Prepared
from nnbounds.engine.refine import Judged, RealRun, per_input_maximum, refine
from nnbounds.engine.roundoff import Roundoff, all_finite, estimates, largest_bound
from nnbounds.engine.shard import Shard, capped
from nnbounds.engine.tensors import bits_for_bounds
from nnbounds.semantics.float_side import RecordedOutputs


@dataclass(frozen=True)
class Distance:
    """For one input and one set of outputs."""

    result: InputResult
    """As a certificate states it."""
    least: float
    """At most the largest error of all."""
    shortfall: str | None
    """The worst element, if the tolerance is not proved."""
    flip: ArgmaxFlip | None
    size: OutputSize


@dataclass(frozen=True, eq=False)
class Measured:
    """One shard's real outputs, and the distances of some recordings from them."""

    prepared: Prepared
    shard: Shard
    real: Mapping[str, np.ndarray]
    """Their `estimates`."""
    distances: Sequence[Sequence[Distance]]
    """For each recording, and each input."""

    @cached_property
    def scales(self) -> dict[str, np.ndarray]:
        program = self.prepared.stacked(self.shard.inputs.count).program
        return element_scales(program, self.prepared.fed(self.shard.inputs).arrays, self.real)

    def relative_errors(self, name: str, values: np.ndarray) -> np.ndarray:
        """About each element's error, in units of its scale. 0 where it is not counted."""
        scale = np.maximum(self.scales[name], magnitudes(values))
        errors = np.abs(relative_difference(values, self.real[name], scale))
        return np.where(self.shard.counted(name, values.shape[1:]), errors, 0)


def measure(prepared: Prepared, shard: Shard, recordings: Sequence[RecordedOutputs], effort: Effort) -> Measured:
    """One enclosure serves all the recordings."""
    outputs = prepared.program.outputs
    names = [name for name in outputs if any(name in recorded.tensors for recorded in recordings)]
    real = {name: np.empty((shard.inputs.count, *outputs[name].sizes)) for name in names}

    def judge(run: RealRun, which: np.ndarray) -> Judged[tuple[Distance, ...]]:
        counted = {name: shard.counted(name, outputs[name].sizes, which) for name in names}
        for name in names:
            real[name][which] = estimates(run.outputs[name], counted[name])
        judged = []
        for given in (recorded.tensors for recorded in recordings):
            errors = {
                name: Roundoff(given[name][which], run.outputs[name], given[name].dtype, counted[name])
                for name in names
                if name in given
            }
            judged.append(_distances(errors, errors.get(next(iter(outputs))), shard, which))
        return Judged(
            list(zip(*(one.answers for one in judged), strict=True)),
            np.max([one.missing_bits for one in judged], axis=0),
            reduce(np.logical_or, (one.undecided for one in judged)),
        )

    answers = refine(prepared, shard.inputs, effort, _bits(prepared, recordings), judge)
    return Measured(prepared, shard, real, list(zip(*answers, strict=True)))


def _bits(prepared: Prepared, recordings: Sequence[RecordedOutputs]) -> int:
    """Half floats are recorded as float32, and their bounds are as tight as that asks."""
    widths = [x.itemsize for recorded in recordings for x in recorded.tensors.values() if x.dtype.kind == "f"]
    stored = max(var.dtype.itemsize for var in prepared.program.outputs.values())
    return bits_for_bounds(prepared.program) + 8 * max(max(widths, default=0) - stored, 0)


def _distances(
    errors: Mapping[str, Roundoff], first: Roundoff | None, shard: Shard, which: np.ndarray
) -> Judged[Distance]:
    """`first` is the model's first output, if that was recorded."""
    tolerance = shard.claims.tolerance
    stored = {name: error.stored_bounds() for name, error in errors.items()}
    missing = np.max([error.missing_bits for error in errors.values()], axis=0)
    least = np.max([per_input_maximum(error.interval[0], 0) for error in errors.values()], axis=0)
    finite = all_finite(errors.values())
    stable = argmax_stability(first) if first else [None] * len(which)
    flips = argmax_flips(first, stable, shard.first + which) if first else [None] * len(which)
    gated = judge_gates(shard.claims, errors, first)
    tests = {name: error.within(tolerance) for name, error in errors.items()} if tolerance else {}
    answers, undecided = [], np.any([straddles for _, straddles in stored.values()], axis=0)
    for at, index in enumerate(which.tolist()):
        exceeding = [name for name, (_, fails) in tests.items() if fails[at]]
        unproved = exceeding or [name for name, (holds, _) in tests.items() if not holds[at]]
        within = False if exceeding else None if unproved or not tolerance else True
        bounds = {name: capped(column[at], tolerance, within) for name, (column, _) in stored.items()}
        is_open = bool(unproved) and not exceeding
        undecided[at] |= is_open or bool(first and first.has_rows and stable[at] is None)
        result = InputResult(
            index=shard.first + index,
            verdict="unknown",
            first_fault=None,
            outputs_finite=bool(finite[at]),
            max_error=largest_bound(bounds.values()),
            output_errors=bounds,
            tight=bool(missing[at] <= 0),
            argmax_stable=stable[at],
            within_tolerance=within,
            reason=_reason(None in bounds.values(), is_open, bool(missing[at] <= 0)),
            **gated.fields[at],
        )
        shortfall = None
        if tolerance and unproved:
            shortfall = worst_element(unproved[0], errors[unproved[0]], tolerance, bool(exceeding), at)
        answers.append((result, float(least[at]), shortfall, flips[at]))
    sizes = output_sizes(errors, [result for result, *_ in answers])
    distances = [Distance(*one, size) for one, size in zip(answers, sizes, strict=True)]
    return Judged(distances, missing, undecided | gated.undecided)


def _reason(unbounded: bool, tolerance_is_open: bool, tight: bool) -> str | None:
    if not (unbounded or tolerance_is_open):
        return None
    if not tight:
        return "the real value cannot be told within the precision limit"
    return (
        "an output is not finite, or has no real value" if unbounded else "the error is too near the tolerance to tell"
    )
