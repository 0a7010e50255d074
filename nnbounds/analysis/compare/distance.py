"""How far outputs are from the real value. This assumes nothing about the runtime."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import product

import numpy as np

from nnbounds.analysis.closeness import worst_element
from nnbounds.analysis.compare.scales import element_scales, magnitudes, relative_difference
from nnbounds.certificate.claims import InputResult, Tolerance
from nnbounds.certificate.diagnosis import ArgmaxFlip, OutputSize
from nnbounds.engine.options import Effort
from nnbounds.engine.output_sizes import joined_sizes
from nnbounds.engine.parts import Part, joined_parts, judged_part
from nnbounds.engine.prepared import Prepared
from nnbounds.engine.refine import Judged, RealRun, per_input_maximum, refine
from nnbounds.engine.roundoff import Roundoff, estimates
from nnbounds.engine.shard import Shard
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
            judged.append(_distances(errors, next(iter(outputs)), shard, which))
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


def _distances(errors: Mapping[str, Roundoff], first: str, shard: Shard, which: np.ndarray) -> Judged[Distance]:
    """`first` names the model's first output, which need not have been recorded."""
    claims, indices = shard.claims, shard.first + which
    parts = {name: judged_part(error, (), claims, name == first, indices, None) for name, error in errors.items()}
    joined = joined_parts({name: [part] for name, part in parts.items()}, claims.tolerance)
    results = []
    for index, fields in zip(indices.tolist(), joined.answers, strict=True):
        result = InputResult(index=index, verdict="unknown", first_fault=None, reason=None, **fields)
        results.append(replace(result, reason=_reason(result, claims.tolerance)))
    least = np.max([per_input_maximum(error.interval[0], 0) for error in errors.values()], axis=0).tolist()
    shortfalls = [_shortfall(errors, parts, claims.tolerance, at) for at in range(len(which))]
    flips = parts[first].flips if first in parts else [None] * len(which)
    sizes = joined_sizes({name: [part.sizing] for name, part in parts.items()}, results)
    distances = [Distance(*one) for one in zip(results, least, shortfalls, flips, sizes, strict=True)]
    return Judged(distances, joined.missing_bits, joined.undecided)


def _shortfall(
    errors: Mapping[str, Roundoff], parts: Mapping[str, Part], tolerance: Tolerance | None, at: int
) -> str | None:
    """In the first output that exceeds the tolerance, or else the first that may."""
    if tolerance:
        for answer, name in product((False, None), parts):
            if parts[name].fields["within_tolerance"][at] is answer:
                return worst_element(name, errors[name], tolerance, answer is False, at)
    return None


def _reason(result: InputResult, tolerance: Tolerance | None) -> str | None:
    if result.max_error is not None and not (tolerance and result.within_tolerance is None):
        return None
    if not result.tight:
        return "the real value cannot be told within the precision limit"
    if result.max_error is None:
        return "an output is not finite, or has no real value"
    return "the error is too near the tolerance to tell"
