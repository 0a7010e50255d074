"""The composites that resample a tensor: interpolation, and the overlapping sums of a transposed convolution."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from nnbounds.ir.builder import Builder
from nnbounds.ir.composites import affine, total
from nnbounds.ir.program import INT64, Var
from nnbounds.semantics.formats import FLOAT32, FLOAT64


@dataclass(frozen=True)
class Sampling:
    """Entry i of a resized axis is taken at the coordinate (i + shift) × step + offset of the original one."""

    axis: int
    length: int
    count: int
    step: Fraction
    shift: Fraction = Fraction(0)
    offset: Fraction = Fraction(0)
    stretch: Fraction = Fraction(1)
    """How many times wider the filter is made, against aliasing."""

    def floors(self, added: Fraction = Fraction(0)) -> np.ndarray:
        """⌊coordinate + added⌋ for each entry, exactly."""
        return _floors(self.count, self.step, self.shift * self.step + self.offset + added)

    def ceilings(self, added: Fraction = Fraction(0)) -> np.ndarray:
        return -_floors(self.count, -self.step, -(self.shift * self.step + self.offset + added))


def _floors(count: int, step: Fraction, first: Fraction) -> np.ndarray:
    unit = math.lcm(step.denominator, first.denominator)
    return ((np.arange(count, dtype=object) * int(step * unit) + int(first * unit)) // unit).astype(np.int64)


def interpolated(b: Builder, x: Var, *, samplings: tuple[Sampling, ...], cubic: float | None, inside: bool) -> Var:
    """Along each axis in turn, a weighted sum of the nearby entries. Beyond its ends an axis repeats its last entry.

    `cubic` is the cubic filter's coefficient, or None for the linear filter. With `inside`, only entries within the
    axis have weight. Which entries are read is settled exactly. Their weights are computed in floats, as a runtime's
    are, and one that lies just at the filter's edge is read too, since a rounded coordinate may reach it.
    """
    for sampling in samplings:
        reach = sampling.stretch * (1 if cubic is None else 2)
        first, last = sampling.ceilings(-reach)[:, None], sampling.floors(reach)[:, None]
        taps = first + np.arange((last - first).max(initial=0) + 1)
        weights = _filter(b, sampling, taps, cubic, FLOAT64.dtype if x.dtype == FLOAT64.dtype else FLOAT32.dtype)
        counted = (taps <= last) & ((taps >= 0) & (taps < sampling.length) if inside else True)
        if not counted.all():
            weights = b.apply("select", b.constant(counted), weights, b.constant(0, weights.dtype))
        if inside or sampling.stretch != 1:
            weights = b.bind("div", weights, b.bind("sum", weights))
        order = (*(axis for axis in range(x.rank) if axis != sampling.axis), sampling.axis)
        sources = b.constant(np.clip(np.minimum(taps, last), 0, sampling.length - 1))
        nearby = b.bind("gather", b.transpose(x, order), sources, axis=x.rank - 1, batch=0)
        sums = b.bind("sum", b.apply("mul", nearby, b.cast(weights, x.dtype)))
        x = b.transpose(b.reshape(sums, sums.shape[:-1]), tuple(map(order.index, range(x.rank))))
    return x


def _filter(b: Builder, sampling: Sampling, taps: np.ndarray, cubic: float | None, dtype: np.dtype) -> Var:
    places = b.reshape(b.cast(b.bind("iota", size=sampling.count), dtype), (sampling.count, 1))
    places = total(b, places, *[fraction(b, sampling.shift, dtype)] * bool(sampling.shift))
    coordinates = b.apply("mul", places, fraction(b, sampling.step, dtype))
    coordinates = total(b, coordinates, *[fraction(b, sampling.offset, dtype)] * bool(sampling.offset))
    distances = b.bind("abs", b.bind("sub", b.cast(b.constant(taps, INT64), dtype), coordinates))
    if sampling.stretch != 1:
        distances = b.apply("div", distances, fraction(b, sampling.stretch, dtype))
    if cubic is None:
        return b.apply("max", b.apply("sub", b.constant(1, dtype), distances), b.constant(0, dtype))
    near = (taps >= sampling.ceilings(-sampling.stretch)[:, None]) & (
        taps <= sampling.floors(sampling.stretch)[:, None]
    )
    return b.bind("select", b.constant(near), cubic_near(b, distances, cubic), cubic_far(b, distances, cubic))


def cubic_near(b: Builder, distance: Var, a: float) -> Var:
    """The cubic filter at a distance d of at most 1: ((a + 2) d − (a + 3)) d² + 1."""
    slope, drop = (fraction(b, Fraction(a) + more, distance.dtype) for more in (2, 3))
    inner = b.apply("sub", b.apply("mul", slope, distance), drop)
    return affine(b, b.bind("mul", b.bind("mul", inner, distance), distance), 1, 1)


def cubic_far(b: Builder, distance: Var, a: float) -> Var:
    """The same from 1 to 2: ((a d − 5a) d + 8a) d − 4a. `a` is a float32, so its multiples are exact in float64."""
    inner = affine(b, b.bind("mul", affine(b, distance, a, -5 * a), distance), 1, 8 * a)
    return affine(b, b.bind("mul", inner, distance), 1, -4 * a)


def fraction(b: Builder, value: Fraction, dtype: np.dtype) -> Var:
    """A scalar with exactly this value in the real meaning."""
    if Fraction(float(value)) == value:
        return b.number(float(value), dtype)
    if max(abs(value.numerator), value.denominator) <= 2**24 and dtype.itemsize >= 4:
        return b.bind("div", b.constant(value.numerator, dtype), b.constant(value.denominator, dtype))
    return b.cast(b.bind("div", _integer(b, value.numerator), _integer(b, value.denominator)), dtype)


def _integer(b: Builder, value: int) -> Var:
    """As a sum of float64s, each the nearest to what the others leave."""
    parts = []
    while value:
        parts.append(b.constant(float(value), FLOAT64.dtype))
        value -= int(float(value))
    return total(b, *parts)


def overlap_added(b: Builder, x: Var, sources: Var) -> Var:
    """For each row of `sources`, the sum of those entries of the last axis. The index after its end stands for 0."""
    last = x.rank - 1
    zero = b.broadcast(b.constant(0, x.dtype), (*x.shape[:-1], 1))
    sums = b.bind("sum", b.bind("gather", b.bind("concat", x, zero, axis=last), sources, axis=last, batch=0))
    return b.reshape(sums, sums.shape[:-1])


def transposed_convolution(b: Builder, rows: Var, columns: Var, sources: Var, *bias: Var, filters: int) -> Var:
    """[batch, group, place, channel] times [1, group, channel, filter and tap], then the overlaps, then the bias."""
    products = b.transpose(b.bind("matmul", rows, columns), (0, 1, 3, 2))
    batch, groups, width, places = products.shape
    spread = b.reshape(products, (batch, groups * filters, width // filters * places))
    return total(b, overlap_added(b, spread, sources), *bias)
