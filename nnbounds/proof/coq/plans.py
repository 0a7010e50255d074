"""The efforts that Coq makes to enclose a real program. Any plan is sound: a poor one costs time, or decides less."""

import math
from collections.abc import Iterable

from nnbounds.ir.program import Binding, Program
from nnbounds.semantics.formats import FLOAT64

_ROUGH_DEPTH, _PAIRED_DEPTH = 12, 24
"""Up to so many products of matrices, plain doubles, and pairs of them, usually leave enough bits."""
_TABLED = 500
"""So many values of erf take as long as its table."""


def plan(real: Program, floats: Program, summing_up: bool = False) -> str:
    """A `plan` of theory/Checker.v."""
    efforts = ["Rough"] if 0 < _depth(real) <= _ROUGH_DEPTH and not _is_wide(floats) else []
    efforts += [] if needs_big_floats(real) else ["InPairs"]
    efforts += [big_floats(real.bindings, bits(real, floats)), f"(Big {max(512, 2 * bits(real, floats))})"]
    return f"(Plan {efforts[0]} [{'; '.join(efforts[1:])}] {str(summing_up).lower()})"


def needs_big_floats(real: Program) -> bool:
    return _depth(real) > _PAIRED_DEPTH


def bits(real: Program, floats: Program) -> int:
    """For big floats. Intervals widen by a few bits in each product."""
    return max(192, 48 + 30 * _is_wide(floats) + 5 * _depth(real))


def big_floats(bindings: Iterable[Binding], bits: int) -> str:
    """An `effort` of theory/Efforts.v."""
    erfs = sum(math.prod(binding.var.sizes) for binding in bindings if binding.op == "erf")
    return f"(Tabled {bits})" if erfs > _TABLED else f"(Big {bits})"


def _depth(program: Program) -> int:
    return sum(binding.op == "matmul" for binding in program.bindings)


def _is_wide(floats: Program) -> bool:
    return any(var.dtype == FLOAT64.dtype for var in floats.outputs.values())
