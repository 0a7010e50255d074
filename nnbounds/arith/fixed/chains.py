"""Elementwise steps that wait, so that a chain of them takes one pass over memory: see kernels/fixed_chain.hpp."""

from __future__ import annotations

from functools import partial
from typing import Any

from nnbounds import _kernels
from nnbounds.arith.fixed.tensor import Fixed, Parts, computed, require_places
from nnbounds.arith.native import common_shape


class Pending:
    """A step's result, not yet computed. Its places are chosen, and its `size` and `doubt` are only foreseen.

    `table` is that of exp or of a tabulated function, or the number of places that an inverse works with.
    """

    __slots__ = ("before", "doubt", "last", "op", "operands", "shape", "size", "table", "top")

    def __init__(
        self, op: str, operands: tuple[Operand, ...], last: int, top: int, size: float, doubt: float, table: Any = 0
    ) -> None:
        require_places(last, top)
        self.op, self.last, self.top, self.size, self.doubt, self.table = op, last, top, size, doubt, table
        self.shape: tuple[int, ...] = common_shape(operands[0].shape, operands[-1].shape)
        self.operands = operands
        self.before: dict[Operand, None] = {}
        """All that it is computed from, each after its own operands."""
        for x in operands:
            if isinstance(x, Pending):
                self.before |= x.before
            self.before[x] = None


Operand = Fixed | Pending


def joinable(*operands: Operand) -> list[Operand]:
    """The operands of a next step. One is computed now if that step would repeat it, or make the chain too long."""
    shape, most = common_shape(operands[0].shape, operands[-1].shape), _kernels.MAX_STEPS // len(operands) - 2
    return [
        evaluated(x) if isinstance(x, Pending) and (x.shape != shape or len(x.before) > most) else x for x in operands
    ]


def evaluated(x: Operand) -> Fixed:
    if isinstance(x, Fixed):
        return x
    numbers: dict[Operand, int] = {}
    steps: list[tuple[str, int, int, int, int]] = []
    stored: list[Parts] = []
    tables: dict[str, list[Any]] = {"exp": [], "tabulated": []}
    for step in (*x.before, x):
        if isinstance(step, Fixed):
            steps.append(("load", len(stored), 0, step.last, step.top))
            stored.append(step.with_rank(len(x.shape)).parts)
        else:
            second = numbers[step.operands[1]] if len(step.operands) > 1 else step.table
            if step.op in tables:
                second = len(tables[step.op])
                tables[step.op].append(step.table)
            steps.append((step.op, numbers[step.operands[0]], second, step.last, step.top))
        numbers[step] = len(numbers)
    kernel = partial(_kernels.fixed_chain, steps, stored, tables["exp"], tables["tabulated"])
    return computed(x.shape, x.last, x.top, kernel)
