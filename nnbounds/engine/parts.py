"""What some whole rows of an output show. That is small, and the parts of an output add up to what all of it shows.

Axis 0 counts inputs, and so does each list.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nnbounds.arith.kinds import UNDEFINED
from nnbounds.certificate.claims import Claims, Tolerance
from nnbounds.certificate.diagnosis import ArgmaxFlip
from nnbounds.engine.decisions import agreement, argmax_flips, argmax_stability, float_argmax
from nnbounds.engine.gates import all_of, judge_gates
from nnbounds.engine.output_sizes import Sizing
from nnbounds.engine.refine import Judged, Key, per_input_maximum, placed
from nnbounds.engine.roundoff import Extent, Roundoff, all_finite, largest_bound


@dataclass(frozen=True, eq=False)
class Part:
    extent: Extent
    sizing: Sizing
    fields: dict[str, list[Any]]
    """Those of `InputResult` that these rows bear on, as they would be if there were no other rows."""
    undefined: np.ndarray
    open_gates: np.ndarray
    """Whether more precision might tell more of the top k or the cosines."""
    correct: np.ndarray
    """For each input, as in `ShardResult`."""
    flips: Sequence[ArgmaxFlip | None]


def judged_part(
    error: Roundoff, key: Key, claims: Claims, is_first: bool, indices: np.ndarray, labels: np.ndarray | None
) -> Part:
    """`key` places the rows in their output, and `indices` the inputs in their set. `labels` has one for each row."""
    count = len(indices)
    gated = judge_gates(claims, {"": error}, error if is_first else None)
    fields = {name: [own[name] for own in gated.fields] for name in gated.fields[0]}
    fields["outputs_finite"] = all_finite([error]).tolist()
    if claims.tolerance:
        holds, fails = (x.tolist() for x in error.within(claims.tolerance))
        fields["within_tolerance"] = [False if no else yes or None for yes, no in zip(holds, fails, strict=True)]
    flips: list[ArgmaxFlip | None] = [None] * count
    if is_first and error.has_rows:
        stable = fields["argmax_stable"] = argmax_stability(error)
        flips = [flip and replace(flip, row=placed(flip.row, key)) for flip in argmax_flips(error, stable, indices)]
    correct = np.zeros((count, 4), int) if labels is None else _correct(error, labels)
    undefined = per_input_maximum(error.real.kinds == UNDEFINED, False)
    return Part(error.extent, Sizing.of(error, key), fields, undefined, gated.undecided, correct, flips)


def _correct(error: Roundoff, labels: np.ndarray) -> np.ndarray:
    chosen, rows = float_argmax(error.floats, error.counted), error.counted_rows
    real = agreement(error.real, labels, error.counted)
    tallies = (chosen == labels, real.certain, real.possible, rows)
    return np.stack([(x & rows).reshape(len(labels), -1).sum(1) for x in tallies], 1)


def joined_parts(outputs: Mapping[str, Sequence[Part]], tolerance: Tolerance | None) -> Judged[dict[str, Any]]:
    """For each input, the fields of `InputResult` that its outputs decide."""
    parts = [part for own in outputs.values() for part in own]
    extents = {name: Extent.joined([part.extent for part in own]) for name, own in outputs.items()}
    missing = np.max([extent.missing_bits for extent in extents.values()], axis=0)
    stored = {name: extent.stored_bounds() for name, extent in extents.items()}
    fields = _joined_fields(parts)
    unsettled = [*(part.open_gates for part in parts), *(straddles for _, straddles in stored.values())]
    for name in ("within_tolerance", "argmax_stable"):
        unsettled += [undecided(fields[name])] if name in fields else []
        fields.setdefault(name, [None] * len(missing))
    answers = []
    for at, within in enumerate(fields["within_tolerance"]):
        bounds = {name: capped(column[at], tolerance, within) for name, (column, _) in stored.items()}
        own = {"max_error": largest_bound(bounds.values()), "output_errors": bounds, "tight": bool(missing[at] <= 0)}
        answers.append(own | {name: column[at] for name, column in fields.items()})
    return Judged(answers, missing, np.logical_or.reduce(unsettled))


def capped(bound: float | None, tolerance: Tolerance | None, within: bool | None) -> float | None:
    """A bound's slack never takes it past an absolute tolerance that has been proved."""
    if bound is not None and within and tolerance and not tolerance.rtol:
        return min(bound, tolerance.atol)
    return bound


def undecided(answers: list[bool | None]) -> np.ndarray:
    return np.array([answer is None for answer in answers])


def _joined_fields(parts: Iterable[Part]) -> dict[str, list[Any]]:
    """A claim holds if it holds of every part. The cosine is the least, and None is less than any."""
    columns: dict[str, list[list[Any]]] = {}
    for part in parts:
        for name, column in part.fields.items():
            columns.setdefault(name, []).append(column)
    return {
        name: each[0] if len(each) == 1 else [*map(_least if name == "cosine" else all_of, zip(*each, strict=True))]
        for name, each in columns.items()
    }


def _least(bounds: Sequence[Any]) -> Any:
    return None if None in bounds else min(bounds)


def joined_flips(parts: Sequence[Part]) -> list[ArgmaxFlip | None]:
    each = ([*filter(None, flips)] for flips in zip(*(part.flips for part in parts), strict=True))
    return [
        replace(min(flips, key=lambda flip: flip.row), rows=sum(flip.rows for flip in flips)) if flips else None
        for flips in each
    ]
