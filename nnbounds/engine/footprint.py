"""The most memory that a run can take, and the coarsest cut of its program that fits.

The figure is the live tensors at the fullest step, with that step's scratch space and the weights that it reads.
Each is counted at its worst, as if every value were special. tests/engine/test_footprint.py holds the factors to
what the backends allocate.
"""

import math
from collections.abc import Callable, Container, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Protocol, TypeVar

from nnbounds import memory
from nnbounds.arith.balls.tables import MAX_TABLE_LIMBS
from nnbounds.arith.balls.tensor import DIGITS
from nnbounds.arith.floats import NATIVE_FUNCTIONS
from nnbounds.arith.native import limit_unused, thread_count
from nnbounds.engine.parallel.lockstep import aside
from nnbounds.ir.cut import stored_variables
from nnbounds.ir.program import BOOL, Binding, Program, Source, Var
from nnbounds.semantics.formats import is_float

T = TypeVar("T")

JUDGED_ELEMENTS = 1 << 17
"""So many elements of an output, or one row, are judged at a time."""

_COMFORTABLE_BYTES = 2**31
"""More than this is taken only if cutting does not help."""
_CUTS = tuple(1 << bits for bits in range(24, 13, -2))
_PYTHON_NUMBER = 450
"""Bytes for an element that is computed one at a time, in Python's own numbers."""
_FREED_BY_MALLOC = 2**26
_TABLE = 15_000
_FOR_A_THREAD = 2**22
_AROUND_PAGES = 2**22
_INTERPRETER = 2**24


class Costs(Protocol):
    """A backend's memory, in bytes."""

    @property
    def in_pieces(self) -> bool:
        """Whether outputs are judged one by one, and `JUDGED_ELEMENTS` at a time."""

    def each(self, binding: Binding, operands: list[int]) -> int:
        """For an element of the result, given that of each operand."""

    def passes_on(self, binding: Binding) -> bool:
        """Whether a constant or a cast gives its array as it is."""

    def scratch(self, binding: Binding, each: int, stored: Container[Var]) -> int:
        """While the step runs. `each` is the most for an element of its result or of an operand."""

    def tables(self, program: Program) -> int:
        """For the tables of functions, which stay once they are made."""

    def judging(self, var: Var, each: int) -> int:
        """For what is then done with an output, or a piece of one."""


def _size(var: Var) -> int:
    return math.prod(var.shape)  # type: ignore[arg-type]  # quicker than `sizes`


def _touched(binding: Binding) -> int:
    """Elements in the largest tensor that a step converts or computes. A movement reads only what it gives."""
    return max(map(_size, (binding.var, *(() if binding.primitive.movement else binding.args))))


def _converts_floats(binding: Binding) -> bool:
    return binding.op == "cast" and is_float(binding.var.dtype) and is_float(binding.args[0].dtype)


@dataclass(frozen=True)
class FloatCosts:
    rational: bool = False
    in_pieces: bool = False

    def each(self, binding: Binding, operands: list[int]) -> int:
        return max(binding.var.dtype.itemsize, 4 if is_float(binding.var.dtype) else 1)

    def passes_on(self, binding: Binding) -> bool:
        dtype = binding.var.dtype
        if binding.op == "constant":
            return dtype.itemsize >= 4 or not is_float(dtype)
        return _converts_floats(binding) and dtype.itemsize == 4 >= binding.args[0].dtype.itemsize

    def scratch(self, binding: Binding, each: int, stored: Container[Var]) -> int:
        """With the masks and copies that finding a fault takes."""
        primitive, floats = binding.primitive, is_float(binding.var.dtype)
        if binding.op == "constant":
            return _size(binding.var) * each * floats
        if primitive.movement:
            return 2 * 8 * _size(binding.args[1]) if binding.op == "gather" else 0
        is_native = binding.op == "sqrt" or (binding.op in NATIVE_FUNCTIONS and each == 4)
        if self.rational or (primitive.library and not is_native):
            return _PYTHON_NUMBER * _touched(binding)
        if _converts_floats(binding) and not binding.params.get("clamp"):
            return (3 if binding.var in stored else 6 + 2 * each) * _size(binding.var)
        if binding.op == "cast" or (primitive.wrapping and not floats):
            return 48 * _touched(binding)
        return (4 + 2 * each) * _size(binding.var) + 2 * sum(map(_size, binding.args))

    def tables(self, program: Program) -> int:
        return 0

    def judging(self, var: Var, each: int) -> int:
        return (each + 2) * _size(var)


@dataclass(frozen=True)
class RealCosts:
    limbs: Callable[[Binding], int]
    in_pieces: bool
    rational: bool = False

    def _ball(self, binding: Binding) -> int:
        size = 4 * (DIGITS + max(self.limbs(binding), 4)) + 1
        return 2 * _PYTHON_NUMBER + 4 * size if self.rational else size

    def each(self, binding: Binding, operands: list[int]) -> int:
        primitive = binding.primitive
        if not is_float(binding.var.dtype):
            return 9
        if primitive.source and primitive.exact and not self.rational:
            return 8
        if primitive.movement or _converts_floats(binding):
            return max(operands[:1] if binding.op == "gather" else operands)
        return max(self._ball(binding), *operands) if primitive.exact and operands else self._ball(binding)

    def passes_on(self, binding: Binding) -> bool:
        return _converts_floats(binding) or (binding.op == "constant" and not self.rational)

    def scratch(self, binding: Binding, each: int, stored: Container[Var]) -> int:
        primitive = binding.primitive
        if primitive.source or _converts_floats(binding):
            return 0
        if primitive.movement:
            return (2 * each + 16) * _size(binding.var) * (len(binding.args) > 1)
        each = max(each, self._ball(binding))
        if not binding.multiply_adds:
            is_series = primitive.library or primitive.singular or primitive.stepwise
            return (17 if is_series else 5) * each * _touched(binding)
        (*batch, rows, columns), depth, right = binding.var.sizes, binding.terms, _size(binding.args[1])
        if right != depth * columns or self.rational or not is_float(binding.var.dtype):
            term_by_term = rows * depth * columns <= 32 * (rows + columns)
            operands = rows * depth * columns if term_by_term else depth * (rows + columns)
            return each * (4 * math.prod(batch) * operands + 2 * _size(binding.var))
        weights = 4 * each * right
        if binding.args[1] in stored:
            weights = min(weights, 5 * memory.piece_bytes() + 64 * depth * each + _FOR_A_THREAD * thread_count())
        return each * (4 * _size(binding.args[0]) + 3 * _size(binding.var)) + weights

    def tables(self, program: Program) -> int:
        """One of erf and one of exp for each precision, and room to make the largest."""
        steps = (step for step in program.bindings if step.primitive.library and step.op != "sqrt")
        made = {(step.op == "erf", min(self.limbs(step), MAX_TABLE_LIMBS)) for step in steps}
        sizes = [_TABLE * (limbs + 3) ** 2 for _, limbs in made]
        return sum(sizes) + 5 * max(sizes, default=0)

    def judging(self, var: Var, each: int) -> int:
        least = var.sizes[0] * var.sizes[-1]
        at_once = min(_size(var), max(JUDGED_ELEMENTS, least)) if self.in_pieces else _size(var)
        return (8 * max(each, 32) + 200) * at_once + 32 * _size(var) * (each < 32)


@dataclass(frozen=True)
class Footprint:
    size: int
    """In bytes, beyond what the process has before the run."""
    source: Source
    var: Var
    """The step at which it is reached, and the largest tensor there."""

    @property
    def largest(self) -> str:
        return f"{self.var.dtype.name}{list(self.var.sizes[1:])}"

    @property
    def problem(self) -> str:
        return f"the tensors in use at {self.source} do not fit, of which the largest is {self.largest}"


def is_view(binding: Binding) -> bool:
    if binding.op == "reshape":
        return [n for n in binding.var.sizes if n != 1] == [n for n in binding.args[0].sizes if n != 1]
    return binding.primitive.movement and len(binding.args) == 1


class _Live:
    """The bytes in use. A variable that may be a view of another keeps that one alive."""

    def __init__(self) -> None:
        self.size = 0
        self._held: dict[Var, tuple[int, Var | None]] = {}
        self._holders: dict[Var, int] = {}

    def add(self, var: Var, size: int, base: Var | None) -> None:
        self._held[var], self._holders[var] = (size, base), 1
        self.size += size
        if base:
            self._holders[base] += 1

    def drop(self, var: Var | None) -> None:
        while var:
            self._holders[var] -= 1
            if self._holders[var]:
                return
            size, var = self._held[var]
            self.size -= size


def footprint(program: Program, costs: Costs, streamed: Container[Var] = ()) -> Footprint:
    """Of a stacked program. A reshape may be a copy or a view, and counts as both."""
    stored, outputs, uses = stored_variables(program), set(program.outputs.values()), program.uses
    each: dict[Var, int] = {}
    live, total, peak, fullest = _Live(), 0, -1, None
    for binding in program.schedule:
        var, args = binding.var, binding.args
        operands = [each[arg] for arg in args]
        each[var] = costs.each(binding, operands)
        is_free = is_view(binding) or costs.passes_on(binding)
        size = 0 if is_free else each[var] * _size(var)
        live.add(var, size, args[0] if args and (is_free or binding.op == "reshape") else None)
        scratch = costs.scratch(binding, max([each[var], *operands]), stored)
        if program.mapped:
            scratch += sum(program.mapped[x].nbytes + _AROUND_PAGES for x in args or (var,) if x in program.mapped)
        if var in streamed:
            scratch = max(scratch, costs.judging(var, each[var]))
        total += size + scratch
        if live.size + scratch > peak:
            peak, fullest = live.size + scratch, binding
        for done in {var, *args}:
            if (not uses[done] or uses[done][-1] is binding) and done not in outputs:
                live.drop(done)
    judging = {var: costs.judging(var, each[var]) for var in program.outputs.values()}
    if judging and (last := live.size + (max if costs.in_pieces else sum)(judging.values())) > peak:
        peak, total, fullest = last, total + last, program.definition[max(judging, key=judging.__getitem__)]
    if fullest is None:
        return Footprint(_INTERPRETER, Source("", ""), Var(BOOL, ()))
    unreturned = min(total, _unused_limit() + min(_FREED_BY_MALLOC, peak))
    largest = max((fullest.var, *fullest.args), key=_size)
    return Footprint(peak + peak // 8 + unreturned + costs.tables(program) + _INTERPRETER, fullest.source, largest)


def allocated(size: int) -> int:
    """For arrays of so many bytes that are seldom freed, with what the allocators hold on to."""
    return size + min(size, _unused_limit() + min(size // 4, _FREED_BY_MALLOC)) + _INTERPRETER


def _unused_limit() -> int:
    return 2 * memory.piece_bytes()


def coarsest(cut_to: Callable[[int | None], tuple[T, Footprint]], besides: int = 0) -> tuple[T, Footprint]:
    """`cut_to(most)` cuts a program into pieces of so many elements. If none fits, the one that comes nearest.

    `besides` is memory that will be in use by then, and is not yet.
    """
    tried = []
    for most in (None, *_CUTS):
        tried.append(cut_to(most))
        if (size := tried[-1][1].size) <= _COMFORTABLE_BYTES and memory.fits(size + besides):
            return tried[-1]
    least = min(tried, key=lambda option: option[1].size)
    near = (option for option in tried if option[1].size <= 1.25 * least[1].size)
    return next((option for option in near if memory.fits(option[1].size + besides)), least)


def require_room(needed: Footprint, besides: int = 0) -> None:
    memory.require_memory(needed.size + besides, needed.problem)


@contextmanager
def room_for(needed: Footprint) -> Iterator[None]:
    limit_unused(_unused_limit())
    with ExitStack() as stack:
        with aside() as before_waiting:
            stack.enter_context(memory.reserved(needed.size, needed.problem, before_waiting))
        yield
