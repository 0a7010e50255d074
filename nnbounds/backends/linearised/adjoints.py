"""Errors as linear functions of earlier errors, and their bounds by back-substitution in float32.

The adjoints are only guesses. Whatever float32 array λ is, λ·d = μ·d′ + (Jᵀλ − μ)·d′ for d = J d′ and any μ. So the
rounding of each backward step, times the known bound on |d′|, is one more local error.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from nnbounds.arith.directed import growth, or_infinite, plus, row_sums, times
from nnbounds.arith.intervals import Interval
from nnbounds.arith.native import for_each
from nnbounds.memory import piece_bytes

_UNIT = 2.0**-24
_UNDERFLOW = 2.0**-125
"""More than a float32 result loses, even to a BLAS that flushes. No operand but an adjoint is subnormal."""
_NEGLIGIBLE = 2.0**-70
_ADJOINT_ELEMENTS = 1 << 20
_WAITING_ADJOINTS = 8
"""A thread holds at most so many times the elements of one step's adjoints, unless a single seed needs more."""


@dataclass(frozen=True, eq=False)
class Term:
    """J d, for the error d of `operand` and a matrix J of float32 numbers."""

    operand: "Deviation"
    pull: Callable[[np.ndarray], np.ndarray]
    """Jᵀλ in float32, for each λ along a new first axis."""
    spread: np.ndarray
    """At least |J| × operand.bound."""
    roundings: int
    """The most that `pull` applies to one product."""
    operations: int
    """The most that `pull` spends on one element of its result."""


@dataclass(frozen=True, eq=False)
class Deviation:
    """The error d of a tensor in any one member: |d − Σ terms − shift| ≤ local, and |d| ≤ bound.

    Axis 0 counts inputs, and no term mixes them.
    """

    terms: tuple[Term, ...]
    shift: np.ndarray | None
    local: np.ndarray
    bound: np.ndarray


def in_float32(slope: Interval) -> tuple[np.ndarray, np.ndarray]:
    """Float32 numbers near the slopes, and how far from them the slopes may be."""
    middle = slope.mid
    size = np.abs(middle)
    near = np.where((size >= _NEGLIGIBLE) & (size < 2.0**127), middle, 0).astype(np.float32)
    return near, slope.distance_from(near)


def back_substituted(target: Deviation) -> np.ndarray:
    """|d| ≤ |Σ λ·shift| + Σ |λ|·(local + residual), over `target` and everything before it, for each element."""
    order = _latest_first(target)
    readers = Counter(term.operand for deviation in order for term in deviation.terms)
    steps = [_Step.of(deviation, readers) for deviation in order]
    underflow = plus(*(step.underflow for step in steps))
    if not np.isfinite(underflow).any():  # every input has an earlier error with no bound
        return np.full(target.bound.shape, np.inf)
    count, size = len(target.bound), math.prod(target.bound.shape[1:])
    fullest = max(1, -(-_most_waiting(order) // _WAITING_ADJOINTS), *(deviation.bound.size for deviation in order))
    at_once = max(1, _adjoint_elements() // fullest)
    sums = np.empty((size, count))

    def substitute(first: int) -> None:
        elements = np.arange(first, min(first + at_once, size))
        seeds = np.zeros((len(elements), count, size), np.float32)
        seeds[np.arange(len(elements)), :, elements] = 1
        with np.errstate(all="ignore"):
            sums[elements] = _sweep(steps, seeds.reshape(len(elements), *target.bound.shape))

    for_each(substitute, range(0, size, at_once))
    longest = max(deviation.bound[0].size for deviation in order)
    rounding = growth(_UNIT, longest + len(steps) + 2)
    # A sum of products that are not negative comes out at least (1 − u)^n times its exact value.
    bound = times(plus(sums.T, underflow), plus(1.0, times(rounding, 2.0)))
    return or_infinite(bound).reshape(target.bound.shape)


def _adjoint_elements() -> int:
    return min(_ADJOINT_ELEMENTS, piece_bytes() // 16)


def adjoint_bytes(sizes: Sequence[int], count: int) -> int:
    """The most that one thread takes, for tensors with so many elements in all of `count` inputs.

    A step has at most a few deviations of its size, and a pull makes a few temporary arrays.
    """
    largest, total = max(sizes, default=0), 3 * sum(sizes)
    seeds, most = largest // count, _adjoint_elements()
    waiting = min(seeds * total, max(_WAITING_ADJOINTS * most, total))
    return 4 * (waiting + 6 * min(seeds * largest, max(most, largest)))


def _most_waiting(order: Sequence[Deviation]) -> int:
    """How many elements have an adjoint at the fullest step of a sweep."""
    reached, waiting, most = {order[0]}, order[0].bound.size, 0
    for deviation in order:
        operands = {term.operand for term in deviation.terms} - reached
        reached |= operands
        waiting += sum(operand.bound.size for operand in operands)
        most, waiting = max(most, waiting), waiting - deviation.bound.size
    return most


def _latest_first(target: Deviation) -> list[Deviation]:
    """Each comes before all its operands."""
    readers: Counter[Deviation] = Counter()
    waiting = [target]
    while waiting:
        for term in waiting.pop().terms:
            readers[term.operand] += 1
            if readers[term.operand] == 1:
                waiting.append(term.operand)
    order = [target]
    for deviation in order:
        for term in deviation.terms:
            readers[term.operand] -= 1
            if not readers[term.operand]:
                order.append(term.operand)
    return order


@dataclass(frozen=True, eq=False)
class _Step:
    """A deviation, with the residual of its backward step added to its local error. Arrays are [input, element]."""

    deviation: Deviation
    weight: np.ndarray | None
    shift: np.ndarray | None
    underflow: np.ndarray

    @staticmethod
    def of(deviation: Deviation, readers: Counter[Deviation]) -> "_Step":
        """With n roundings, those that add up an operand's adjoints included, |Jᵀλ − μ| ≤ γ_n |J|ᵀ|λ| + underflow."""
        count, size = len(deviation.bound), deviation.bound[0].size
        weight, underflow = deviation.local, np.full((count, 1), 8.0 * size * _UNDERFLOW)
        for term in deviation.terms:
            rounding = growth(_UNIT, term.roundings + readers[term.operand] - 1)
            weight = plus(weight, times(term.spread, rounding))
            lost = times(plus(1.0, rounding), (term.operations + 2) * _UNDERFLOW)
            # A BLAS that flushes may also drop a subnormal λ.
            dropped = times(row_sums(term.spread.reshape(count, size)), _UNDERFLOW)
            underflow = plus(underflow, times(row_sums(term.operand.bound.reshape(count, -1)), lost), dropped)
        shift = None
        if deviation.shift is not None:
            shift, off = in_float32(Interval.point(deviation.shift))
            weight = plus(weight, off, times(np.abs(shift), growth(_UNIT, size + len(readers) + 2)))
            underflow = plus(underflow, times(row_sums(plus(np.abs(shift)).reshape(count, size)), _UNDERFLOW))
            shift = shift.reshape(count, size)
        weight = weight.reshape(count, size)
        underflow = plus(underflow, times(row_sums(weight), 2 * _UNDERFLOW))
        raised = np.where(weight == 0, 0, np.maximum(times(weight, 1 + 2 * _UNIT), _NEGLIGIBLE)).astype(np.float32)
        return _Step(deviation, raised if raised.any() else None, shift, underflow)


def _sweep(steps: Sequence[_Step], seeds: np.ndarray) -> np.ndarray:
    adjoints = {steps[0].deviation: seeds}
    unsigned, signed = np.zeros(seeds.shape[:2]), np.zeros(seeds.shape[:2])
    for step in steps:
        adjoint = adjoints.pop(step.deviation)
        if step.weight is not None:
            unsigned += _weighted(np.abs(adjoint, order="C"), step.weight)
        if step.shift is not None:
            signed += _weighted(adjoint, step.shift)
        for term in step.deviation.terms:
            pulled = term.pull(adjoint)
            adjoints[term.operand] = adjoints[term.operand] + pulled if term.operand in adjoints else pulled
    return plus(unsigned, np.abs(signed))


def _weighted(adjoint: np.ndarray, weight: np.ndarray) -> np.ndarray:
    rows = adjoint.reshape(len(adjoint), *weight.shape)
    return np.asarray(rows[:, 0] @ weight.T if len(weight) == 1 else np.einsum("kin,in->ki", rows, weight))
