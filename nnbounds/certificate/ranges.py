"""The evidence of a range proof, and the ranges that it gives. See region.schema.json for the keys."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from nnbounds.certificate.arrays import deflated, inflated
from nnbounds.records import Count, Key, Magnitude, Record, Stored

_MOST_ENTRIES = 1 << 24


@dataclass(frozen=True)
class TensorRange:
    """Every finite element of an ONNX tensor lies between these ends."""

    name: str
    format: str
    lower: float
    upper: float
    masked: bool
    """Whether it may also hold an infinite mask, or a NaN that the graph replaces."""
    headroom: Magnitude | None
    """How many times larger it could be, masks aside. None if it is 0. An explanation, not a claim."""

    def joined(self, other: TensorRange) -> TensorRange:
        headroom = min((x.headroom for x in (self, other) if x.headroom is not None), default=None)
        ends = min(self.lower, other.lower), max(self.upper, other.upper)
        return TensorRange(self.name, self.format, *ends, self.masked or other.masked, headroom)


@dataclass(frozen=True, eq=False)
class StepRange:
    """The finite results of one primitive. The ends are compact arrays of float64: see ir/compact.py."""

    node: str
    op: str
    lower: np.ndarray
    upper: np.ndarray
    radius: float | None = None
    """For a softmax or a norm, a bound on the 1-norm or 2-norm of each row."""


@dataclass(frozen=True)
class _StoredStep:
    """Either two numbers, or a shape and the packed ends."""

    node: str
    op: str
    lower: Annotated[float | None, Key.OMITTED_IF_NONE] = None
    upper: Annotated[float | None, Key.OMITTED_IF_NONE] = None
    shape: Annotated[tuple[Count, ...] | None, Key.OMITTED_IF_NONE] = None
    ends: Annotated[str | None, Key.OMITTED_IF_NONE] = None
    radius: Annotated[Magnitude | None, Key.OMITTED_IF_NONE] = None

    @staticmethod
    def of(step: StepRange) -> _StoredStep:
        if step.lower.size == 1:
            return _StoredStep(step.node, step.op, step.lower.item(), step.upper.item(), radius=step.radius)
        ends = deflated(np.stack([step.lower, step.upper]), "<f8")
        return _StoredStep(step.node, step.op, shape=step.lower.shape, ends=ends, radius=step.radius)

    def restored(self) -> StepRange:
        try:
            lower, upper = (np.asarray(end, np.float64) for end in self._ends())
        except ValueError as error:
            raise ValueError(f"a range of node {self.node!r} is damaged: {error}") from None
        return StepRange(self.node, self.op, lower, upper, self.radius)

    def _ends(self) -> Any:
        has_numbers = self.lower is not None and self.upper is not None
        if has_numbers and self.ends is None:
            return self.lower, self.upper
        if has_numbers or self.ends is None or self.shape is None:
            raise ValueError("it needs either lower and upper, or shape and ends")
        if not 0 < math.prod(self.shape) <= _MOST_ENTRIES:
            raise ValueError(f"it cannot have shape {list(self.shape)}")
        return inflated(self.ends, "<f8", (2, *self.shape))


@dataclass(frozen=True, eq=False)
class RangeProof(Record):
    """For one choice of sizes, a range for each primitive that computes, in the order of `biases_first`."""

    dims: Mapping[str, Count]
    coarse: bool
    """Whether it also holds for the smaller sizes that it covers: see ir/covering.py."""
    steps: Annotated[tuple[StepRange, ...], Stored(_StoredStep, _StoredStep.of, _StoredStep.restored).each()]
