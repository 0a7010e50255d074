"""How far outputs are from the real value. This assumes nothing about the runtime."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nnbounds.engine.decisions import agreement, float_argmax, stability
from nnbounds.engine.options import Effort
from nnbounds.engine.prepared import Prepared, Workspace
from nnbounds.engine.refine import Judged, RealRun, per_input_maximum, refine
from nnbounds.engine.roundoff import Roundoff, largest_magnitude
from nnbounds.engine.shard import Shard
from nnbounds.engine.tensors import bits_for_bounds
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
    workspace: Workspace, prepared: Prepared, shard: Shard, sets: Sequence[Mapping[str, np.ndarray]], effort: Effort
) -> list[tuple[Distance, ...]]:
    """For each set of outputs, the distance of each input. One enclosure serves them all."""
    variables = prepared.program.outputs

    def judge(run: RealRun, which: np.ndarray) -> Judged[tuple[Distance, ...]]:
        errors = [
            {
                name: Roundoff(
                    outputs[name][which], run.outputs[name], var.dtype, shard.counted(name, var.sizes, which)
                )
                for name, var in variables.items()
                if name in outputs
            }
            for outputs in sets
        ]
        missing = np.max([error.missing_bits for own in errors for error in own.values()], axis=0)
        columns = [_measured(own, next(iter(variables)), len(which)) for own in errors]
        return Judged(list(zip(*columns, strict=True)), missing, np.zeros(len(which), bool))

    answers = refine(workspace, prepared, shard.inputs, effort, bits_for_bounds(prepared.program), judge)
    return list(zip(*answers, strict=True))


def _measured(errors: Mapping[str, Roundoff], first: str, count: int) -> list[Distance]:
    bounds = {name: error.stored_bounds()[0] for name, error in errors.items()}
    least, last_place, finite = np.zeros(count), np.zeros(count), np.ones(count, bool)
    for error in errors.values():
        least = np.maximum(least, per_input_maximum(error.interval[0], 0))
        finite &= ~per_input_maximum(~np.isfinite(error.floats), False)
        if format := FORMATS.get(error.dtype):
            magnitude = largest_magnitude(error.real, format, error.counted)[0]
            last_place = np.maximum(last_place, magnitude * format.unit_roundoff)
    stable = _argmax_stable(errors[first]) if first in errors else [None] * count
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


def _argmax_stable(error: Roundoff) -> list[bool | None]:
    if error.floats.ndim < 2 or error.floats.shape[-1] == 0:
        return [None] * len(error.floats)
    rows = np.asarray(np.broadcast_to(error.counted, error.floats.shape).any(-1, keepdims=True))
    return stability(agreement(error.real, float_argmax(error.floats)), rows)
