"""MLAS's matrix product on one thread: C = alpha × A × B + C."""

import math
from dataclasses import dataclass

from nnbounds.ir.onnxruntime.steps import Steps
from nnbounds.ir.program import Var
from nnbounds.semantics.order import CHAIN, Order

_PACKED_BLOCK = 256
_BLOCK = 128


@dataclass(frozen=True)
class Layout:
    """How the operands lie in memory, which decides the kernel."""

    left_transposed: bool = False
    right_transposed: bool = False
    packed: bool = False
    """The right operand is a constant matrix, which was rearranged when the model was loaded."""
    merged: bool = False
    """The left operand's batch axes are taken as more rows."""
    vector: bool = False
    """The right operand has one axis, so each row of the left one is a product of its own."""


def product(
    s: Steps, x: Var, y: Var, layout: Layout, alpha: float = 1.0, addend: Var | None = None, beta: float = 1.0
) -> Var:
    """alpha × (x @ y) + beta × addend, for operands of one rank."""
    (*batch, rows, terms), columns = x.sizes, y.sizes[-1]
    if layout.merged:
        rows *= math.prod(batch)
    start = addend if addend is None or beta == 1 else s.step("mul", addend, beta)
    if layout.packed or not terms:
        return _in_blocks(s, x, y, _PACKED_BLOCK, alpha, start)
    if alpha == 1 and beta == 1:
        if (rows == 1 or layout.vector) and not layout.left_transposed and not (s.on_arm and layout.right_transposed):
            return _one_row(s, x, y, layout.right_transposed, start)
        if columns == 1 and not (s.on_arm or (layout.right_transposed and terms != 1)):
            return _one_column(s, x, y, layout, start)
    block = _BLOCK
    if columns < terms and not layout.left_transposed:  # a narrow panel of y has room to be longer
        block <<= sum(columns <= width for width in (64, 32, 16))
    return _in_blocks(s, x, y, block, alpha, start)


def _in_blocks(s: Steps, x: Var, y: Var, block: int, alpha: float, total: Var | None) -> Var:
    """Each block of terms is a fused chain from 0, which is then scaled and added to the total in one step."""
    terms = x.sizes[-1]
    if alpha == 1 and total is None:
        return s.bind("matmul", x, y, order=Order(block) if terms > block else CHAIN)
    for first in range(0, max(terms, 1), block):
        chain = s.bind("matmul", s.part(x, -1, first, first + block), s.part(y, -2, first, first + block))
        if total is None:
            total = s.step("mul", chain, alpha)
        else:
            total = s.step("add", chain, total) if alpha == 1 else s.step("fma", chain, alpha, total)
    assert total is not None
    return total


def _one_column(s: Steps, x: Var, y: Var, layout: Layout, start: Var | None) -> Var:
    """The kernels for one row, with the operands changed over."""
    shape = (*x.sizes[:-1], 1)
    if not layout.merged:
        start = start and s.swapped(s.broadcast(start, shape))
        return s.swapped(_one_row(s, s.swapped(y), s.swapped(x), not layout.left_transposed, start))
    rows = math.prod(shape)
    row, matrix = s.reshape(y, (1, y.sizes[-2])), s.swapped(s.reshape(x, (rows, x.sizes[-1])))
    start = start and s.reshape(s.broadcast(start, shape), (1, rows))
    return s.reshape(_one_row(s, row, matrix, True, start), shape)


def _one_row(s: Steps, x: Var, y: Var, transposed: bool, start: Var | None) -> Var:
    if transposed:
        dots = _dots(s, x, y)
        return dots if start is None else s.step("add", dots, start)
    if start is not None:  # it stands as a first group of terms, with zeros to fill the group
        shape = (*y.sizes[:-2], 1, y.sizes[-1])
        x = s.joined([s.broadcast(s.constant([1, 0, 0, 0], x.dtype), (*x.sizes[:-1], 4)), x], -1)
        y = s.joined([s.broadcast(start, shape), s.zeros((*shape[:-2], 3, shape[-1])), y], -2)
    return s.bind("matmul", x, y, order=CHAIN if s.on_arm else Order(groups=(4, 2, 1), fused=False))


def _dots(s: Steps, x: Var, y: Var) -> Var:
    """Rounded products, in eight lanes. Columns are taken four, two and one at a time, each with a fold of its own."""
    lanes, columns = s.lane_totals(s.bind("mul", x, s.swapped(y)), 8), y.sizes[-1]
    fours, twos = columns - columns % 4, columns - columns % 2
    by_pairs, totals = Order(lanes=(8,)), []
    if fours:
        totals.append(s.bind("sum", s.part(lanes, -2, 0, fours), order=Order(block=4)))
    if twos > fours:
        evens_first = s.constant([0, 2, 4, 6, 1, 3, 5, 7])
        shuffled = s.bind("gather", s.part(lanes, -2, fours, twos), evens_first, axis=lanes.rank - 1, batch=0)
        totals.append(s.bind("sum", shuffled, order=by_pairs))
    if columns > twos:
        totals.append(s.bind("sum", s.part(lanes, -2, twos), order=by_pairs))
    return s.swapped(s.joined(totals, -2))
