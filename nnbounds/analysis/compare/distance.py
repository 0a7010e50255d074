"""How far outputs are from the real value. This assumes nothing about the runtime."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nnbounds.engine.decisions import argmax_stability
from nnbounds.engine.options import Effort
from nnbounds.engine.prepared import Prepared
from nnbounds.engine.refine import Judged, RealRun, per_input_maximum, refine
from nnbounds.engine.roundoff import Roundoff, all_finite, largest_magnitude
from nnbounds.engine.shard import Shard
from nnbounds.engine.tensors import bits_for_bounds
from nnbounds.semantics.float_side import RecordedOutputs
from nnbounds.semantics.formats import FORMATS


@dataclass(frozen=True)
class Distance:
    """For one input and one set of outputs."""

    bounds: Mapping[str, float | None]
    """For each output, at least its largest error."""
    least: float
    """At most the largest error of all."""
    last_place: float
    """The unit round-off times the largest magnitude: about the error of one rounding."""
    outputs_finite: bool
    argmax_stable: bool | None


def distances(
    prepared: Prepared, shard: Shard, recordings: Sequence[RecordedOutputs], effort: Effort
) -> list[tuple[Distance, ...]]:
    """For each recording, the distance of each input. One enclosure serves them all."""
    first = next(iter(prepared.program.outputs))

    def judge(run: RealRun, which: np.ndarray) -> Judged[tuple[Distance, ...]]:
        errors = [shard.errors(prepared.program, recorded.tensors, run, which) for recorded in recordings]
        missing = np.max([error.missing_bits for own in errors for error in own.values()], axis=0)
        columns = [_measured(own, first, len(which)) for own in errors]
        return Judged(list(zip(*columns, strict=True)), missing)

    answers = refine(prepared, shard.inputs, effort, bits_for_bounds(prepared.program), judge)
    return list(zip(*answers, strict=True))


def _measured(errors: Mapping[str, Roundoff], first: str, count: int) -> list[Distance]:
    bounds = {name: error.stored_bounds()[0] for name, error in errors.items()}
    least, last_place, finite = np.zeros(count), np.zeros(count), all_finite(errors.values())
    for error in errors.values():
        least = np.maximum(least, per_input_maximum(error.interval[0], 0))
        if format := FORMATS.get(error.dtype):
            magnitude = largest_magnitude(error.real, format, error.counted)[0]
            last_place = np.maximum(last_place, magnitude * format.unit_roundoff)
    stable = argmax_stability(errors[first]) if first in errors else [None] * count
    return [
        Distance(
            {name: column[at] for name, column in bounds.items()},
            float(least[at]),
            float(last_place[at]),
            bool(finite[at]),
            stable[at],
        )
        for at in range(count)
    ]
