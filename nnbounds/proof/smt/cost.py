"""A rough estimate of the solver's work, in units of one multiply-add in both meanings."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nnbounds.ir.primitives import MOVEMENT
from nnbounds.ir.program import Binding, Program
from nnbounds.proof.common.subject import Case

UNITS_IN_A_SECOND = 12_000
MOST_FOR_ONE_INPUT = 5_000_000
"""A chain is held in memory, at a few hundred bytes for each unit."""

_FOR_EACH_STEP = 100
_ALONG_ROWS = frozenset({"matmul", "sum", "cumsum", "reduce_max", "argmax"})
_FOR_EACH_ELEMENT = {
    **dict.fromkeys(("matmul", "cast", "constant"), 1),
    **dict.fromkeys(("exp", "log", "tanh", "sigmoid", "sin", "cos"), 200),
    "pow": 30,
    "erf": 1000,
}


def _of_binding(binding: Binding) -> int:
    if binding.op in MOVEMENT:
        return 0
    length = binding.args[0].sizes[-1] if binding.op in _ALONG_ROWS else 1
    return _FOR_EACH_STEP + math.prod(binding.var.sizes) * length * _FOR_EACH_ELEMENT.get(binding.op, 3)


def _of_program(program: Program, varying: bool) -> int:
    return sum(_of_binding(b) for b in program.bindings if (b.var in program.varying) == varying)


def cost(cases: Sequence[Case]) -> int:
    """Steps that no input affects count once for each shape."""
    own = {program: _of_program(program, varying=True) for program in {case.float_program for case in cases}}
    return sum(_of_program(program, varying=False) for program in own) + sum(own[case.float_program] for case in cases)


def too_large(case: Case) -> str | None:
    """Why no chain is built for this input, if none is."""
    units = cost([case])
    if units <= MOST_FOR_ONE_INPUT:
        return None
    return f"an input needs about {units:,} solver operations, and the limit is {MOST_FOR_ONE_INPUT:,}"
