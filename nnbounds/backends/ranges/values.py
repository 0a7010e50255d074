"""What the range backend knows of a tensor, and how it says that a step may fault."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from nnbounds.arith.directed import down, up
from nnbounds.arith.intervals import Interval
from nnbounds.ir.compact import Reduce, reduced
from nnbounds.ir.program import Binding
from nnbounds.semantics.formats import is_float

MINUS_INFINITY, PLUS_INFINITY, NAN = np.uint8(1), np.uint8(2), np.uint8(4)
INFINITE = MINUS_INFINITY | PLUS_INFINITY
any_kind: Reduce = np.bitwise_or.reduce


@dataclass(frozen=True, eq=False)
class Range(Interval):
    """Each element is between its ends, or is one of the special values that its `kinds` allow.

    The arrays are compact (see ir/compact.py), and the ends are finite. False is 0, and true is 1.
    """

    kinds: np.ndarray

    @staticmethod
    def of(ends: Interval, kinds: np.ndarray | None = None) -> Range:
        lower, upper = np.broadcast_arrays(ends.lower, ends.upper)
        return Range(lower, upper, np.zeros((1,) * lower.ndim, np.uint8) if kinds is None else np.asarray(kinds))

    @staticmethod
    def zero(rank: int) -> Range:
        return Range.of(Interval(np.zeros((1,) * rank), np.zeros((1,) * rank)))

    @staticmethod
    def holding(least: np.ndarray, most: np.ndarray) -> Range:
        """From stored values. An integer that float64 cannot hold is rounded outward."""
        lower = least.astype(np.float64)
        upper = lower if most is least else most.astype(np.float64)
        if not is_float(least.dtype):
            inexact = np.maximum(-lower, upper) >= 2.0**53
            return Range.of(Interval(np.where(inexact, down(lower), lower), np.where(inexact, up(upper), upper)))
        finite = np.isfinite(lower) & np.isfinite(upper)
        if finite.all():
            return Range.of(Interval(lower, upper))
        kinds = (lower == -np.inf) * MINUS_INFINITY | (upper == np.inf) * PLUS_INFINITY | np.isnan(lower) * NAN
        return Range.of(Interval(np.where(finite, lower, 0), np.where(finite, upper, 0)), kinds)

    @property
    def extended(self) -> Interval:
        """With the infinities among the ends."""
        return Interval(
            np.where(self.kinds & MINUS_INFINITY, -np.inf, self.lower),
            np.where(self.kinds & PLUS_INFINITY, np.inf, self.upper),
        )

    def onto(self, shape: Sequence[int]) -> Range:
        """One interval along each axis where `shape` has size 1."""
        return Range(reduced(self.lower, shape, np.min), reduced(self.upper, shape, np.max), self.kinds)

    def hull(self, rank: int = 0) -> Range:
        """One interval for the whole tensor."""
        return rearranged([self], lambda parts, reduce: np.reshape(reduce(parts[0], axis=None), (1,) * rank))


def rearranged(operands: Sequence[Range], move: Callable[[list[np.ndarray], Reduce], np.ndarray]) -> Range:
    """`move(arrays, reduce)` moves entries, and merges with `reduce` those that may land in one place."""
    return Range(
        np.asarray(move([x.lower for x in operands], np.min)),
        np.asarray(move([x.upper for x in operands], np.max)),
        np.asarray(move([x.kinds for x in operands], any_kind)),
    )


class PossibleFault(Exception):
    """A step is not proved free of faults. That does not show that it has one."""

    def __init__(self, binding: Binding, reason: str, ends: Interval | None = None) -> None:
        super().__init__(reason)
        self.binding = binding
        self.reason = reason
        self.ends = None if ends is None else (float(ends.lower.min()), float(ends.upper.max()))
