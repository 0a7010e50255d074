"""Certifying some inputs of one shape for every member of a profile.

Proofs come from the profile's bounds. Witnesses come from the pinned run, as far as it is a member.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from nnbounds.arith.directed import dot, rounded_up, row_sums, times
from nnbounds.arith.intervals import Interval
from nnbounds.arith.kinds import FINITE
from nnbounds.certificate.claims import InputResult, Tolerance
from nnbounds.engine.options import Effort
from nnbounds.engine.parts import capped
from nnbounds.engine.prepared import Prepared
from nnbounds.engine.profiles.linearise import Linearised, hull_is_finite, profile_bounds
from nnbounds.engine.profiles.membership import nodes_outside
from nnbounds.engine.refine import per_input_maximum
from nnbounds.engine.roundoff import largest_bound
from nnbounds.engine.shard import Shard, ShardResult, certify_shard
from nnbounds.ir.program import Program
from nnbounds.semantics.formats import is_float

_SLACK = 1.005
"""Adjoints depend on the BLAS in their last digits, and so does a bound. This lets another machine prove it again."""


def certify_profile_shard(prepared: Prepared, shard: Shard, effort: Effort) -> ShardResult:
    """The count of correct labels in floats is the pinned run's. It is every member's if every argmax is stable."""
    pinned, profile = certify_shard(prepared, shard, effort), shard.claims.family
    if shard.claims.faults_only:
        return replace(pinned, inputs=_faults_alone(prepared, shard, effort, pinned.inputs))
    found = profile_bounds(prepared, shard.inputs, profile, effort)
    bounds = found.bounds
    with np.errstate(all="ignore"):
        proved = _Proved.of(prepared.program, shard, bounds)
    outside = nodes_outside(prepared.program, profile)
    notes = [_divergence(bounds, at) for at in range(shard.inputs.count)]
    results = [
        _with_witness(proved.result(at, own.index, found.possible_faults[at], notes[at]), own, outside)
        for at, own in enumerate(pinned.inputs)
    ]
    warnings = [note for note, result in zip(notes, results, strict=True) if note and result.verdict == "finite"]
    return replace(pinned, inputs=results, warnings=list(dict.fromkeys([*pinned.warnings, *warnings])))


def _faults_alone(prepared: Prepared, shard: Shard, effort: Effort, pinned: list[InputResult]) -> list[InputResult]:
    """One pass of ranges over all the inputs is quick, and often enough. If it is not, errors are followed too."""
    profile = shard.claims.family
    if hull_is_finite(prepared.program, shard.inputs, profile):
        return [replace(own, verdict="finite", first_fault=None, outputs_finite=True) for own in pinned]
    found, outside = profile_bounds(prepared, shard.inputs, profile, effort), nodes_outside(prepared.program, profile)
    results = []
    for own, doubt, finite in zip(pinned, found.possible_faults, _all_finite(found.bounds).tolist(), strict=True):
        proved = replace(own, verdict="unknown" if doubt else "finite", first_fault=None, outputs_finite=finite)
        results.append(_with_witness(replace(proved, reason=doubt or own.reason), own, outside))
    return results


def _all_finite(bounds: Linearised) -> np.ndarray:
    """For each input, whether every member's outputs are."""
    each = (~(np.isfinite(bounds.lower[name]) & np.isfinite(bounds.upper[name])) for name in bounds.errors)
    return np.asarray(~np.logical_or.reduce([per_input_maximum(doubtful, False) for doubtful in each]))


def _divergence(bounds: Linearised, at: int) -> str | None:
    where = f"the error bound diverges at {bounds.diverges_at[at]}" if bounds.diverges_at[at] else None
    if bounds.affordable:
        return where
    return "the input is too large to linearise, so errors were only added up" + (f", and {where}" if where else "")


@dataclass(frozen=True, eq=False)
class _Proved:
    """What holds for every member. Axis 0 counts inputs."""

    tolerance: Tolerance | None
    largest: Mapping[str, np.ndarray]
    within: np.ndarray
    stable: np.ndarray
    finite: np.ndarray
    top_k: np.ndarray
    cosine: np.ndarray

    @staticmethod
    def of(program: Program, shard: Shard, bounds: Linearised) -> "_Proved":
        count, tolerance = shard.inputs.count, shard.claims.tolerance
        counted = {name: shard.counted(name, var.sizes) for name, var in program.outputs.items()}
        largest, within, finite = {}, np.full(count, tolerance is not None), _all_finite(bounds)
        for name, error in bounds.errors.items():
            error = np.where(counted[name], error, 0.0)
            largest[name] = per_input_maximum(error, 0)
            if tolerance:
                least = Interval.point(Interval.of_reals(bounds.real[name]).mig)
                allowed = (Interval.point(tolerance.atol) + Interval.point(tolerance.rtol) * least).lower
                within &= ~per_input_maximum(~(error <= allowed), False)
        first, k, wanted = next(iter(program.outputs)), shard.claims.top_k, shard.claims.min_cosine
        top_k = _stable(bounds, first, counted[first], k) if k else np.zeros(count, bool)
        cosine = np.full(count, wanted is not None)
        for name, var in program.outputs.items():
            if wanted and var.rank and is_float(var.dtype):
                cosine &= _cosine_met(bounds, name, counted[name], wanted)
        return _Proved(tolerance, largest, within, _stable(bounds, first, counted[first]), finite, top_k, cosine)

    def result(self, at: int, index: int, possible_fault: str | None, note: str | None) -> InputResult:
        bounds = {name: rounded_up(float(column[at]) * _SLACK) for name, column in self.largest.items()}
        errors = {name: capped(bound, self.tolerance, bool(self.within[at])) for name, bound in bounds.items()}
        reason = "; ".join(filter(None, (possible_fault, note))) or None
        if reason is None and None in errors.values():
            reason = "members may differ on a decision, or the real value is not known"
        if reason is None and self.tolerance and not self.within[at]:
            reason = "the bound exceeds the tolerance, but no member is known to"
        return InputResult(
            index=index,
            verdict="unknown" if possible_fault else "finite",
            first_fault=None,
            outputs_finite=bool(self.finite[at]),
            max_error=largest_bound(errors.values()),
            output_errors=errors,
            tight=False,
            argmax_stable=bool(self.stable[at]) or None,
            within_tolerance=bool(self.within[at]) or None,
            reason=reason,
            top_k_stable=bool(self.top_k[at]) or None,
            cosine_met=bool(self.cosine[at]) or None,
        )


def _stable(bounds: Linearised, output: str, counted: np.ndarray | bool, k: int = 1) -> np.ndarray:
    """Whether in each row k counted elements are above all the others, in the reals and in every member."""
    real = Interval.of_reals(bounds.real[output])
    lower, upper = np.minimum(bounds.lower[output], real.lower), np.maximum(bounds.upper[output], real.upper)
    if lower.ndim < 2 or not lower.shape[-1]:
        return np.zeros(len(lower), bool)
    lower, upper = np.where(counted, lower, -np.inf), np.where(counted, upper, -np.inf)
    line, classes = np.partition(lower, -k, -1)[..., -k, None], np.broadcast_to(counted, lower.shape).sum(-1)
    clear = ((~(upper < line)).sum(-1) == k) | ((classes <= k) & (k > 1))
    clear &= (upper < np.inf).all(-1) & ~np.isnan(lower).any(-1)
    return ~per_input_maximum(~clear & (classes > 0), False)


def _cosine_met(bounds: Linearised, output: str, counted: np.ndarray | bool, least: float) -> np.ndarray:
    """Whether each row's errors have e² ≤ (1 − least²) |real|².

    A ball of radius e around the real row is seen from 0 under an angle whose sine is e / |real|, so every member's
    cosine is then at least `least`. A mask has no error, and is left out.
    """
    real = Interval.of_reals(bounds.real[output])
    errors = np.where(counted, times(bounds.errors[output], _SLACK), 0.0)
    sizes = Interval.point(np.where(counted & (bounds.real[output].kinds == FINITE), real.mig, 0.0))
    squares, one, cosine = (sizes * sizes).lower, Interval.point(1.0), Interval.point(least)
    total = Interval.point(dot(squares[..., None, :], np.ones((squares.shape[-1], 1)), -1)[..., 0])
    allowed = ((one - cosine * cosine) * total).lower
    return ~per_input_maximum(~(row_sums(times(errors, errors)) <= np.maximum(allowed, 0)), False)


def _with_witness(result: InputResult, pinned: InputResult, outside: frozenset[str]) -> InputResult:
    if pinned.first_fault is not None and pinned.first_fault not in outside:
        result = replace(result, verdict=pinned.verdict, first_fault=pinned.first_fault)
    if outside:
        return result
    for key in ("argmax_stable", "top_k_stable", "cosine_met"):
        if getattr(pinned, key) is False:
            result = replace(result, **{key: False})  # type: ignore[arg-type]
    if pinned.within_tolerance is False:
        result = replace(result, within_tolerance=False, reason=result.reason if result.max_error is None else None)
    return result
