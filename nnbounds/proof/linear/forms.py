"""Turning each step's relaxation into a node of substitution.py, and bounding elements and sums by those nodes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nnbounds.ir.program import Binding, Var
from nnbounds.proof.common.deadline import Deadline
from nnbounds.proof.linear import moves
from nnbounds.proof.linear.ends import Ends, Numbers, product_above, sum_above
from nnbounds.proof.linear.integers import Integers, Scaled
from nnbounds.proof.linear.relaxations import Line, Relaxation, products_by_signs, row_totals
from nnbounds.proof.linear.substitution import Edge, Node, Pull, by_matrix, by_places, by_slopes, greatest
from nnbounds.semantics.formats import is_float

_AT_ONCE = 1 << 16
"""Coefficients, so that they stay in the cache."""
_TOGETHER = 4
"""Elements of one box that are tightened side by side."""
_LARGEST = 2.0**1000


def _own_axes(x: np.ndarray) -> tuple[int, ...]:
    return tuple(range(1, x.ndim))


def in_full(x: Numbers, shape: Sequence[int]) -> np.ndarray:
    """In a tensor's whole shape, after an axis for the boxes."""
    return np.broadcast_to(x, np.broadcast_shapes(np.shape(x), (1, *shape)))


@dataclass(frozen=True, eq=False)
class Event:
    """What became known of a tensor, for statements.py: its ends, and at most one of the fields after `error`."""

    var: Var
    ends: Ends
    lost: np.ndarray
    error: Numbers = 0.0
    """How far it may be from what the lines or the middles give."""
    lines: tuple[Line, Line] | None = None
    middles: tuple[np.ndarray, np.ndarray] | None = None
    is_move: bool = False
    tightened: np.ndarray | None = None
    """The elements whose ends come from substitution."""


class Forms:
    """The ends of tensors in `count` boxes, and the nodes of the floats that vary. A lost box holds zeros instead."""

    def __init__(self, integers: Integers, count: int, constants: Mapping[Var, Ends] | None) -> None:
        """Without `constants`, it is for the steps that no input affects."""
        self.integers, self.count, self.ends, self.varies = (
            integers,
            count,
            dict(constants or {}),
            constants is not None,
        )
        self.nodes: dict[Var, Node] = {}
        self.lost = np.zeros(count, bool)
        self.events: list[Event] | None = None
        """In order, if they are to be kept."""

    def record(self, var: Var, **known: Any) -> None:
        if self.events is not None:
            self.events.append(Event(var, self.ends[var], self.lost.copy(), **known))

    def _checked(self, x: Numbers, var: Var) -> np.ndarray:
        x = in_full(x, var.sizes)
        if not (bounded := np.abs(x) < _LARGEST).all():
            self.lost |= ~bounded.reshape(len(x), -1).all(1)
            x = np.where(bounded, x, 0.0)
        return x

    def _add(self, var: Var, ends: Ends, at_centres: Ends | None = None, edges: Sequence[Edge] = ()) -> None:
        """`at_centres` holds the result less its edges' functions of the deviations. None if it is not followed."""
        self.ends[var] = ends.moved(lambda end: self._checked(end, var))
        if at_centres and is_float(var.dtype):
            centre = self._checked(at_centres.mid, var)
            slack = self._checked(at_centres.distance_from(centre), var)
            bits = self.integers.factor_bits(math.prod(var.sizes))
            digits = self.integers.covering(slack.reshape(len(slack), -1), bits) if slack.any() else None
            self.nodes[var] = Node(centre, edges, digits)

    def _radius(self, var: Var) -> np.ndarray:
        return self.ends[var].distance_from(self.nodes[var].centre)

    def _edge(self, operand: Var, pull: Pull | None, radius: np.ndarray | None = None) -> Edge:
        radius = self._radius(operand) if radius is None else radius
        return Edge(operand, pull, self.integers.total_above(radius, _own_axes(radius)).ravel())

    def level(self, var: Var, ends: Ends, followed: bool = True) -> None:
        """Nothing is known of the tensor but its ends."""
        self._add(var, ends, ends if followed else None)
        self.record(var)

    def moved(self, var: Var, operands: Sequence[Var], places: np.ndarray | None) -> None:
        """With no places, the elements keep their order."""

        def move(parts: Sequence[np.ndarray]) -> np.ndarray:
            return parts[0].reshape(-1, *var.sizes) if places is None else moves.copied(parts, places, var.sizes)

        def joined(parts: Sequence[Ends]) -> Ends:
            lower = move([x.lower for x in parts])
            return Ends(lower, lower if all(x.lower is x.upper for x in parts) else move([x.upper for x in parts]))

        edges, start = [], 0
        for operand in operands:
            size = math.prod(operand.sizes)
            if operand in self.nodes and places is None:
                edges.append(self._edge(operand, None))
            elif (
                operand in self.nodes
                and places is not None
                and (own := (start <= places) & (places < start + size)).any()
            ):
                edges.append(self._edge(operand, by_places(operand, np.where(own, places - start, -1))))
            start += size
        at_centres = joined([self._at_centre(operand) for operand in operands]) if edges else None
        self._add(var, joined([self.ends[operand] for operand in operands]), at_centres, edges)
        self.record(var, is_move=True)

    def _at_centre(self, var: Var) -> Ends:
        return Ends.at(self.nodes[var].centre) if var in self.nodes else self.ends[var]

    def sloped(self, binding: Binding, relaxation: Relaxation, ends: Ends, error: np.ndarray) -> None:
        """The result is within `error` of one that lies between the lines."""
        var, below, above = binding.var, relaxation.below, relaxation.above
        if not (below and above and is_float(var.dtype) and any(arg in self.nodes for arg in binding.args)):
            self.level(var, ends, followed=self.varies)
            return
        edges, errors = [], [error]
        for operand, lower, upper in zip(binding.args, below.slopes, above.slopes, strict=True):
            if operand not in self.nodes:
                continue
            if np.ndim(lower) == np.ndim(upper) == 0 and lower == upper == 1 and operand.sizes == var.sizes:
                edges.append(self._edge(operand, None))
            else:
                edges.append(self._sloped_edge(binding, operand, lower, upper, errors))
        at_centres = Ends(-self._line_above(binding, below, -1), self._line_above(binding, above, 1))
        self._add(var, ends, at_centres.widened(sum_above(*errors)), edges)
        self.record(var, error=error, lines=(below, above))

    def _sloped_edge(self, binding: Binding, operand: Var, lower: Numbers, upper: Numbers, errors: list) -> Edge:
        """The slopes are cut short. What that changes of the lines, within the operand's radius, joins the errors."""
        shape = operand.sizes if binding.primitive.row_wise else binding.var.sizes
        spanned = Var(operand.dtype, shape)
        slopes = np.stack(np.broadcast_arrays(self._checked(lower, spanned), self._checked(upper, spanned)), 1)
        bits = self.integers.factor_bits(math.prod(shape) // math.prod(operand.sizes)) - 1
        short, rest = self.integers.nearest(slopes, bits, _own_axes(slopes))
        under, over, exponent = short.digits[:, 0], short.digits[:, 1], short.exponent[:, 0] - 1
        half = Scaled(over - under, exponent) if (over != under).any() else None
        radius = self._radius(operand)
        if rest.any():
            error = product_above(np.abs(rest).max(1), radius)
            errors.append(self.integers.total_above(error, (-1,)) if binding.primitive.row_wise else error)
        if shape == operand.sizes:
            radius = radius * (slopes != 0).any(1)
        return self._edge(operand, by_slopes(binding.var, operand, Scaled(over + under, exponent), half), radius)

    def _line_above(self, binding: Binding, line: Line, sign: int) -> np.ndarray:
        """At least sign × the line, with each operand that is followed at its centre."""
        terms = [sign * line.offset] if np.any(line.offset) else []
        for operand, slope in zip(binding.args, line.slopes, strict=True):
            x = self._at_centre(operand)
            if not (np.any(slope) and x.mag.any()):
                continue
            if np.ndim(slope) == 0 and abs(slope) == 1:
                term = x.upper if sign * slope > 0 else -x.lower
            else:
                term = (Ends.at(sign * slope) * x).upper
            if binding.primitive.row_wise:
                term = row_totals(self.integers, Ends.at(self._checked(term, operand))).upper
            terms.append(term)
        return sum_above(*terms) if terms else np.zeros(())

    def product_ends(self, a: Ends, b: Ends) -> Ends:
        """a @ b = p @ q + (a − p) @ q + a @ (b − q), for the middles p and q. Two intervals go by their signs."""
        if a.lower is not a.upper and b.lower is not b.upper:
            size = self.integers.matrix_above(a.mag, b.mag)
            return Ends(*products_by_signs(self.integers, a, b)).within(-size, size)
        errors = [np.zeros(())]
        if a.lower is not a.upper:
            errors.append(self.integers.matrix_above(a.distance_from(a.mid), np.abs(b.mid)))
        if b.lower is not b.upper:
            errors.append(self.integers.matrix_above(a.mag, b.distance_from(b.mid)))
        return self.integers.matrix_ends(a.mid, b.mid).widened(sum_above(*errors))

    def product(self, binding: Binding, ends: Ends, error: np.ndarray) -> None:
        """a @ b = a @ q + p @ b − p @ q + (a − p) @ (b − q). Each of p, q is a middle, or 0 if the other is fixed."""
        integers, var, varying = self.integers, binding.var, [arg in self.nodes for arg in binding.args]
        if not any(varying):
            self.level(var, ends, followed=False)
            return
        a, b = (self.ends[arg] for arg in binding.args)
        p, q = (x.mid if other else np.zeros(()) for x, other in zip((a, b), varying[::-1], strict=True))
        errors, edges = [error], []
        at_centres = -integers.matrix_ends(p, q) if all(varying) else Ends.at(0.0)
        if not any(x.lower is x.upper and other for x, other in zip((a, b), varying[::-1], strict=True)):
            errors = [sum_above(error, integers.matrix_above(a.distance_from(p), b.distance_from(q)))]
        for first, operand, matrix in ((True, binding.args[0], q), (False, binding.args[1], p)):
            if operand in self.nodes:
                turn = 1 if first else -1
                radius, terms = self._radius(operand), binding.terms * math.prod(var.sizes) // math.prod(operand.sizes)
                levels, rest = integers.levels(matrix, integers.factor_bits(terms), _own_axes(matrix))
                at_centres += integers.matrix_ends(*(self.nodes[operand].centre, matrix)[::turn])
                errors += [integers.matrix_above(*(radius, np.abs(rest))[::turn])] if rest.any() else []
                edge = self._edge(operand, None, radius)
                edges += [replace(edge, pull=by_matrix(var, operand, digits, first)) for digits in levels]
        self._add(var, ends, at_centres.widened(sum_above(*errors)), edges)
        self.record(var, error=errors[0], middles=(p, q))

    @property
    def _widest(self) -> int:
        return max(math.prod(var.sizes) for var in self.nodes)

    def tighten(self, var: Var, wanted: np.ndarray, deadline: Deadline) -> None:
        """Each wanted element gets two forms, with the coefficients 1 and −1."""
        size, node = math.prod(var.sizes), self.nodes[var]
        boxes, elements = np.nonzero(np.broadcast_to(wanted, (self.count, *var.sizes)).reshape(self.count, size))
        if not (len(boxes) and node.edges):
            return
        rank = np.arange(len(boxes)) - np.searchsorted(boxes, boxes)
        group, column = np.cumsum(rank % _TOGETHER == 0) - 1, rank % _TOGETHER
        owners, reach = boxes[column == 0], np.empty((2, len(boxes)))
        edge, step = self._edge(var, None), max(_AT_ONCE // (2 * _TOGETHER * self._widest), 1)
        for start in range(0, len(owners), step):
            deadline.require_time()
            own, at = owners[start : start + step], slice(*np.searchsorted(group, (start, start + step)))
            digits: np.ndarray = np.zeros((len(own), 2 * _TOGETHER, size), self.integers.dtype)
            rows = group[at] - start, column[at] + np.array([[0], [_TOGETHER]])
            digits[(*rows, elements[at])] = np.array([[-1], [1]])
            seed = Scaled(digits, np.zeros((*digits.shape[:2], 1), np.int32))
            reach[:, at] = greatest(self.nodes, [(edge, seed)], own, self.integers)[rows]
        ends, shape = self.ends[var], (self.count, *var.sizes)
        centre, lower, upper = (
            np.broadcast_to(x, shape).reshape(self.count, size).copy() for x in (node.centre, ends.lower, ends.upper)
        )
        at_each = boxes, elements
        lower[at_each] = np.maximum(lower[at_each], -sum_above(-centre[at_each], reach[0]))
        upper[at_each] = np.minimum(upper[at_each], sum_above(centre[at_each], reach[1]))
        self.ends[var] = Ends(lower.reshape(shape), upper.reshape(shape))
        self.record(var, tightened=wanted)

    def above(self, weights: Sequence[tuple[Var, np.ndarray]]) -> np.ndarray:
        """At least each Σ weights × elements, over these tensors. Weights are boxes × sums × elements, flat.

        It is the less of what the nodes give and what the ends do, and infinite in a lost box.
        """
        integers, plain, fixed, seeds = self.integers, [], [], []
        with np.errstate(all="ignore"):
            for var, own in weights:
                plain.append(self._weighted(own, self.ends[var]))
                fixed.append(self._weighted(own, self._at_centre(var)))
                if var in self.nodes:
                    short, rest = integers.nearest(own, integers.row_bits, 2)
                    fixed.append(integers.matrix_above(np.abs(rest), _column(self._radius(var)))[..., 0])
                    seeds.append((self._edge(var, None), short))
            if seeds:
                step = max(_AT_ONCE // (seeds[0][1].digits.shape[1] * self._widest), 1)
                parts = (
                    greatest(self.nodes, [(edge, x.of_boxes(own)) for edge, x in seeds], own, integers)
                    for own in np.split(np.arange(self.count), range(step, self.count, step))
                )
                fixed.append(np.concatenate(list(parts)))
            bound = np.fmin(sum_above(*plain), sum_above(*fixed))
        return np.where(self.lost[:, None] | ~np.isfinite(bound), np.inf, bound)

    def _weighted(self, weights: np.ndarray, x: Ends) -> np.ndarray:
        sided = np.concatenate([np.maximum(weights, 0), np.minimum(weights, 0)], 2)
        return self.integers.matrix_ends(sided, np.concatenate([_column(x.upper), _column(x.lower)], 1)).upper[..., 0]


def _column(x: np.ndarray) -> np.ndarray:
    return x.reshape(len(x), -1, 1)
