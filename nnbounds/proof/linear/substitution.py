"""Bounding a linear form by substituting backwards, in exact integers.

Each tensor that varies is its centre plus a deviation d. A node says that in every run in the box, element by element,

    Σ edges' lower functions − slack ≤ d ≤ Σ edges' upper functions + slack,

where each function is linear in an operand's deviation. For coefficients w, that bounds w·d by a form in the operands'
deviations plus |w|·slack. A node with no edges, such as an input, has its radius as its slack. Coefficients are cut
short between steps, which costs at most a unit times the radii. That shrinks with the box, as centres play no part.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from nnbounds.ir.program import Var
from nnbounds.proof.linear.ends import product_above
from nnbounds.proof.linear.integers import Integers, Scaled, matrix_product, power_of_two

Pull = Callable[[Scaled, np.ndarray, np.ndarray], Scaled]
"""From coefficients of a result, the magnitudes of their digits, and their boxes, exactly to those of an operand.
Coefficients have an axis for boxes, one for forms, and then the tensor's elements, flat."""


@dataclass(frozen=True, eq=False)
class Edge:
    operand: Var
    pull: Pull | None
    """None if the coefficients pass as they are."""
    spread: np.ndarray
    """For each box, at least the sum of the operand's radii wherever the pulled coefficients may not be 0."""


@dataclass(frozen=True, eq=False)
class Node:
    centre: np.ndarray
    edges: Sequence[Edge]
    slack: Scaled | None
    """Boxes × elements × parts that add up to it, with digits of `factor_bits`. None for 0."""


def greatest(
    nodes: dict[Var, Node], seeds: Sequence[tuple[Edge, Scaled]], boxes: np.ndarray, integers: Integers
) -> np.ndarray:
    """At least Σ coefficients · deviation over the seeds, whose digits are at most 2^row_bits. `nodes` is in order."""
    waiting: dict[Var, list[tuple[Edge, Scaled]]] = {}
    for edge, rows in seeds:
        waiting.setdefault(edge.operand, []).append((edge, rows))
    costs = []
    for var in reversed(nodes):
        if not (parts := waiting.pop(var, None)):
            continue
        rows = parts[0][1]
        if len(parts) > 1 or parts[0][0].pull:
            rows = integers.shortened([own for _, own in parts])
            for edge, _ in parts:
                spread = edge.spread[boxes] if len(edge.spread) > 1 else edge.spread
                costs.append(product_above(spread[:, None, None], power_of_two(rows.exponent)))
        node, sizes = nodes[var], np.abs(rows.digits)
        if node.slack:
            slack = node.slack.of_boxes(boxes)
            costs.append(integers.ends(Scaled(sizes @ slack.digits, rows.exponent + slack.exponent)).upper)
        for edge in node.edges:
            waiting.setdefault(edge.operand, []).append((edge, edge.pull(rows, sizes, boxes) if edge.pull else rows))
    every = np.concatenate([np.moveaxis(x, 2, 0) for x in (np.zeros(seeds[0][1].exponent.shape), *costs)])
    finite = np.isfinite(every).all(0)
    return np.where(finite, integers.total_above(np.where(finite, every, 0), (0,))[0], np.inf)


def _onto(digits: np.ndarray, operand: Var) -> np.ndarray:
    """Added up along the axes over which the operand was broadcast, and flat."""
    axes = tuple(axis for axis, size in enumerate(operand.sizes, 2) if size != digits.shape[axis])
    return (digits.sum(axes) if axes else digits).reshape(*digits.shape[:2], -1)


def _flat(exponent: np.ndarray) -> np.ndarray:
    return exponent.reshape(-1, 1, 1)


def by_slopes(result: Var, operand: Var, middle: Scaled, half: Scaled | None) -> Pull:
    """For the lines (middle ± half) × d, whose digits share one exponent for each box. They span both shapes."""

    def pull(rows: Scaled, sizes: np.ndarray, boxes: np.ndarray) -> Scaled:
        shape, own = (*sizes.shape[:2], *result.sizes), middle.of_boxes(boxes)
        digits = rows.digits.reshape(shape) * own.digits[:, None]
        if half:
            digits += sizes.reshape(shape) * half.of_boxes(boxes).digits[:, None]
        return Scaled(_onto(digits, operand), rows.exponent + _flat(own.exponent))

    return pull


def by_matrix(result: Var, operand: Var, matrix: Scaled, operand_first: bool) -> Pull:
    """For d @ matrix, or else matrix @ d. The digits share one exponent for each box."""

    def pull(rows: Scaled, sizes: np.ndarray, boxes: np.ndarray) -> Scaled:
        own, digits = matrix.of_boxes(boxes), rows.digits.reshape(*sizes.shape[:2], *result.sizes)
        turned = own.digits[:, None].swapaxes(-1, -2)
        digits = matrix_product(digits, turned) if operand_first else turned @ digits
        return Scaled(_onto(digits, operand), rows.exponent + _flat(own.exponent))

    return pull


def by_places(operand: Var, places: np.ndarray) -> Pull:
    """For a result whose elements copy these elements of the operand, or none of them where the place is −1."""
    copies = np.flatnonzero(places.ravel() >= 0)
    order = copies[np.argsort(places.ravel()[copies], kind="stable")]
    targets, starts = np.unique(places.ravel()[order], return_index=True)

    def pull(rows: Scaled, sizes: np.ndarray, boxes: np.ndarray) -> Scaled:
        digits = np.zeros((*sizes.shape[:2], math.prod(operand.sizes)), sizes.dtype)
        digits[..., targets] = np.add.reduceat(rows.digits[..., order], starts, 2)
        return Scaled(digits, rows.exponent)

    return pull
