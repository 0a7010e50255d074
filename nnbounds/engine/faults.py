"""Finding each input's first fault in the pinned run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Literal

import numpy as np

from nnbounds.arith.floats import largest_abs
from nnbounds.backends.discrete import overflowing
from nnbounds.engine.headroom import mask_level
from nnbounds.ir.cut import Piece
from nnbounds.ir.evaluate import Observer
from nnbounds.ir.patterns import FaultRules
from nnbounds.ir.program import Binding, Program, Var
from nnbounds.semantics.formats import is_float

Kind = Literal["overflow", "nan"]


@dataclass(frozen=True, eq=False)
class Fault:
    kind: Kind
    binding: Binding
    element: tuple[int, ...]
    """In the binding's result, without the axis that counts inputs."""
    misused_mask: bool = False
    """An infinite constant was used as a number."""


class FaultWatch:
    """Observes the evaluation of a stacked program. A finite tensor costs one pass."""

    def __init__(self, rules: FaultRules, count: int) -> None:
        self.rules = rules
        self.count = count
        self.infinite_constants: list[Binding] = []
        """The conversions that rounded a finite constant to infinity."""
        self.largest: dict[Binding, float] = {}
        """The largest magnitude that each computing step gives, masks aside."""
        self.wrapped = np.zeros(count, bool)
        """For each input, whether an integer overflows, be that its first fault or a later one."""
        self.unfinite: set[Var] = set()
        self._found: dict[tuple[int, int, int], Fault] = {}
        """By the position of a step, which of its tests it failed, and the input."""
        self._open, self._misused = np.ones(count, bool), np.zeros(count, bool)
        self._position = self._test = 0
        self._piece: Piece | None = None

    @property
    def first(self) -> list[Fault | None]:
        first: list[Fault | None] = [None] * self.count
        for (_, _, index), fault in sorted(self._found.items()):
            earlier = first[index]
            # A node that misuses a mask and then makes a NaN of it has the verdict `nan`.
            misused_here = earlier and earlier.misused_mask and earlier.binding.source == fault.binding.source
            if earlier is None or (misused_here and fault.kind == "nan"):
                first[index] = fault
        return first

    def in_pieces(self, pieces: Mapping[Var, Piece], positions: Mapping[Var, int]) -> Observer:
        """For the run of a cut program, in which steps come in another order. It finds the same faults."""

        def observe(binding: Binding, operands: Sequence[np.ndarray], result: np.ndarray) -> None:
            if piece := pieces.get(binding.var):
                self._piece, self._position = piece, positions[piece.binding.var] - 1
                self(piece.binding, operands, result)
                self._piece, self._position = None, len(positions)

        return observe

    def __call__(self, binding: Binding, operands: Sequence[np.ndarray], result: np.ndarray) -> None:
        self._position, self._test = self._position + 1, 0
        if binding.var in self.rules.fitting:
            where = overflowing(binding, *operands)
            self.wrapped |= where.any(axis=tuple(range(1, where.ndim)))
            self._record("overflow", binding, where)
            return
        reads = not self.unfinite.isdisjoint(binding.args)
        moves = not (binding.primitive.may_fault or binding.primitive.source)
        size = largest_abs(result) if is_float(binding.var.dtype) and (reads or not moves) else 0.0
        if size and not moves and binding.var not in self.rules.stored:
            self._note_size(binding, result, size)
        if not size < np.inf:
            self.unfinite.add(binding.var)
        elif not reads:
            return
        if binding.op == "input":
            self._record("nan", binding, np.isnan(result))
            self._record("overflow", binding, np.isinf(result))
        elif binding.primitive.may_fault:
            self._judge(binding, operands, result)

    def finish(self, program: Program, outputs: Mapping[str, np.ndarray]) -> None:
        """A stored NaN that is only moved is a fault once it is an output."""
        self._position += 1
        for name, var in program.outputs.items():
            if var in self.unfinite:
                self._record("nan", program.definition[var], np.isnan(outputs[name]))

    def _note_size(self, binding: Binding, result: np.ndarray, size: float) -> None:
        level = mask_level(binding.var)
        if not size < -level:
            counted = np.isfinite(result) & ((result > level) | (binding.var not in self.rules.to_softmax))
            size = float(np.abs(result[counted]).max(initial=0))
        self.largest[binding] = max(size, self.largest.get(binding, 0))

    def _judge(self, binding: Binding, operands: Sequence[np.ndarray], result: np.ndarray) -> None:
        var = binding.var
        if var in self.rules.stored:
            if (np.isinf(result) & np.isfinite(operands[0])).any():
                self.infinite_constants.append(binding)
            return
        reads_nan = _reached(binding, [np.isnan(x) for x in operands])
        reads_infinity = _reached(binding, [np.isinf(x) for x in operands])
        if var not in self.rules.guarded:
            self._record("nan", binding, np.isnan(result) | reads_nan)
        self._record("overflow", binding, np.isinf(result) & ~reads_infinity & ~reads_nan)
        if var not in self.rules.masking:
            self._record("overflow", binding, np.broadcast_to(reads_infinity, result.shape), misused_mask=True)

    def _record(self, kind: Kind, binding: Binding, where: np.ndarray, misused_mask: bool = False) -> None:
        self._test += 1
        where = np.broadcast_to(where, (self.count, *where.shape[1:]))
        hit = where.any(axis=tuple(range(1, where.ndim)))
        may_be_first = self._open | (self._misused & (kind == "nan")) | bool(self._piece)
        for index in np.flatnonzero(hit & may_be_first).tolist():
            element = (index, *map(int, np.unravel_index(np.argmax(where[index]), where.shape[1:])))
            fault = Fault(kind, binding, (self._piece.placed(element) if self._piece else element)[1:], misused_mask)
            earlier = self._found.setdefault((self._position, self._test, index), fault)
            self._found[self._position, self._test, index] = min(earlier, fault, key=lambda own: own.element)
        self._misused |= hit & misused_mask
        self._open &= ~hit


def _reached(binding: Binding, marks: list[np.ndarray]) -> np.ndarray:
    """The elements of the result that read a marked element of an operand."""
    if not binding.primitive.row_wise:
        return reduce(np.logical_or, marks)
    if binding.op == "cumsum":  # which reads its row only so far
        return np.logical_or.accumulate(marks[0], axis=-1)
    rows = marks[0].any(-1, keepdims=True)
    return np.asarray(rows | marks[1].any(-2, keepdims=True) if binding.primitive.multiplying else rows)
