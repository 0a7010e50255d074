"""Relaxations: each tensor lies between two linear functions of its operands.

Axis 0 of every array counts boxes, and has size 1 if they all share it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from nnbounds.arith.directed import plus, row_sums, times
from nnbounds.arith.intervals import ZERO, Interval
from nnbounds.ir.program import Binding, Var


@dataclass(frozen=True, eq=False)
class Rows:
    """Weighted sums of one tensor's elements, each to be bounded from above over one box."""

    weights: np.ndarray
    """A flat row for each sum."""
    boxes: np.ndarray

    @cached_property
    def positive(self) -> np.ndarray:
        return np.asarray(np.maximum(self.weights, 0))

    @cached_property
    def negative(self) -> np.ndarray:
        return np.asarray(self.weights - self.positive)

    def own(self, x: np.ndarray) -> np.ndarray:
        """Each row's entry of an array that has one for each box."""
        return x if len(x) == 1 else x.take(self.boxes, 0)


class Term(Protocol):
    """What one operand adds to the two linear functions."""

    @property
    def operand(self) -> Var: ...

    def pull(self, rows: Rows) -> np.ndarray:
        """Flat weights on the operand: by the upper function where a row's weight is positive, else by the lower."""


@dataclass(frozen=True, eq=False)
class Same:
    """The operand's elements, in their order."""

    operand: Var

    def pull(self, rows: Rows) -> np.ndarray:
        return rows.weights


@dataclass(frozen=True, eq=False)
class Scaled:
    """Each element times a slope, broadcast to `shape` and, if `summed`, added up along the last axis."""

    operand: Var
    shape: tuple[int, ...]
    lower: np.ndarray
    upper: np.ndarray
    summed: bool = False

    def pull(self, rows: Rows) -> np.ndarray:
        shape = (len(rows.boxes), *self.shape[:-1], 1) if self.summed else (len(rows.boxes), *self.shape)
        if self.lower is self.upper:
            pulled = rows.weights.reshape(shape) * rows.own(self.upper)
        else:
            pulled = rows.positive.reshape(shape) * rows.own(self.upper)
            pulled += rows.negative.reshape(shape) * rows.own(self.lower)
        return _onto(np.broadcast_to(pulled, (len(pulled), *self.shape)) if self.summed else pulled, self.operand)


@dataclass(frozen=True, eq=False)
class Multiplied:
    """operand @ matrix if the operand is on the `left`, and else matrix @ operand."""

    operand: Var
    shape: tuple[int, ...]
    matrix: np.ndarray
    left: bool

    def pull(self, rows: Rows) -> np.ndarray:
        weights, matrix = rows.weights.reshape(-1, *self.shape), rows.own(self.matrix).swapaxes(-1, -2)
        return _onto(product(weights, matrix) if self.left else matrix @ weights, self.operand)


@dataclass(frozen=True, eq=False)
class Running:
    """The partial sums along the last axis."""

    operand: Var

    def pull(self, rows: Rows) -> np.ndarray:
        weights = rows.weights.reshape(-1, *self.operand.sizes)
        return weights[..., ::-1].cumsum(-1)[..., ::-1].reshape(len(weights), -1)


@dataclass(frozen=True, eq=False)
class Moved:
    """The result's elements `order`, cut at `starts`, are copies of the operand's elements `targets`."""

    operand: Var
    order: np.ndarray
    starts: np.ndarray
    targets: np.ndarray

    @staticmethod
    def of(operand: Var, sources: np.ndarray) -> Moved:
        """`sources` has, for each element of the result, the operand's element that it copies, or −1."""
        order = np.argsort(sources, axis=None, kind="stable")[np.count_nonzero(sources < 0) :]
        targets, starts = np.unique(sources.ravel()[order], return_index=True)
        return Moved(operand, order, starts, targets)

    def pull(self, rows: Rows) -> np.ndarray:
        weights, size = rows.weights.take(self.order, 1), math.prod(self.operand.sizes)
        if len(self.starts) < len(self.order):
            weights = np.add.reduceat(weights, self.starts, 1)
        if len(self.targets) == size:
            return weights
        pulled = np.zeros((len(weights), size))
        pulled[:, self.targets] = weights
        return pulled


def product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """a @ b for equal ranks, rounded to nearest, in one call of BLAS if b is a single matrix."""
    if math.prod(b.shape[:-2]) != 1:
        return np.asarray(a @ b)
    return np.asarray(a.reshape(-1, a.shape[-1]) @ b.reshape(b.shape[-2:])).reshape(*a.shape[:-1], b.shape[-1])


def _onto(pulled: np.ndarray, operand: Var) -> np.ndarray:
    """Added up along the axes over which the operand was broadcast, and flat."""
    axes = tuple(axis for axis, size in enumerate(operand.sizes, 1) if size != pulled.shape[axis])
    return (pulled.sum(axes) if axes else pulled).reshape(len(pulled), -1)


@dataclass(frozen=True, eq=False)
class Lines:
    """What a rule says of a step's exact result z: it is in `ends`, and

        Σ lower function of each term + offset.lower ≤ z ≤ Σ upper function of each term + offset.upper.

    The offset's ends need not be in order. A rule may compute it by rounding to nearest, if it only adds up products
    whose magnitudes come to at most `size` or to the offset's own: `Substitution.add` pays for that.
    """

    ends: Interval
    terms: Sequence[Term]
    offset: Interval
    size: np.ndarray | float
    """At least Σ |slope| × |operand|, for either function."""

    @staticmethod
    def level(ends: Interval) -> Lines:
        return Lines(ends, (), ends, 0.0)


Slopes = tuple[np.ndarray, np.ndarray]
"""Of the lower line and of the upper one. They are one array if the lines are parallel."""

UNIT = np.ones(())


@dataclass(frozen=True, eq=False)
class Step:
    """A binding with the ranges of its operands, each in its full shape."""

    binding: Binding
    operands: Sequence[Interval]
    varying: Sequence[bool]
    """Which operands have relaxations. The others are only their ranges."""

    def sloped(
        self, ends: Interval, slopes: Sequence[Slopes | None], offset: Interval = ZERO, summed: bool = False
    ) -> Lines:
        """For a step that works element by element, or adds up a varying row. Other operands join the offset."""
        terms: list[Term] = []
        size, shape = np.zeros(()), self.binding.args[0].sizes if summed else self.binding.var.sizes
        for var, x, varying, pair in zip(self.binding.args, self.operands, self.varying, slopes, strict=True):
            if pair is None:
                continue
            lower, upper = pair
            if not varying:
                offset = offset + _spanned(x, lower, upper) if x.mag.any() else offset
            elif lower is upper is UNIT and var.sizes == self.binding.var.sizes:
                terms.append(Same(var))
                size = plus(size, x.mag)
            elif lower.any() or upper.any():
                ranked = [s.reshape((1,) * (len(shape) + 1 - s.ndim) + s.shape) for s in pair]
                terms.append(Scaled(var, shape, ranked[0], ranked[lower is not upper], summed))
                own = times(np.maximum(np.abs(lower), np.abs(upper)), x.mag)
                size = plus(size, row_sums(own) if summed else own)
        return Lines(ends, terms, offset, size)


def _spanned(x: Interval, lower: np.ndarray, upper: np.ndarray) -> Interval:
    if lower is upper is UNIT:
        return x
    return Interval((x * Interval.point(lower)).lower, (x * Interval.point(upper)).upper)


def in_full(x: Interval, var: Var) -> Interval:
    """In the tensor's full shape, after an axis for the boxes."""
    if x.lower.shape == x.upper.shape and x.shape[1:] == var.sizes and x.lower.ndim > var.rank:
        return x
    shape = np.broadcast_shapes(x.lower.shape, x.upper.shape, (1, *var.sizes))
    return x.moved(lambda end: np.broadcast_to(end, shape))
