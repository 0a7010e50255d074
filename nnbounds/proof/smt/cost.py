"""A rough estimate of the solver's work, in units of one multiply-add in both meanings."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from nnbounds.ir.primitives import primitives_with
from nnbounds.ir.program import Binding, Program
from nnbounds.proof.common.subject import Case

UNITS_IN_A_SECOND = 12_000
MOST_FOR_ONE_INPUT = 5_000_000
"""A chain is held in memory, at a few hundred bytes for each unit."""

_FOR_EACH_STEP = 100
FOR_EACH_TERM = {
    **dict.fromkeys(primitives_with("source") + primitives_with("elementwise") + primitives_with("row_wise"), 3),
    **dict.fromkeys(primitives_with("library"), 200),
    **dict.fromkeys(("matmul", "cast", "constant"), 1),
    "sqrt": 3,
    "pow": 30,
    "erf": 1000,
}


def _of_program(program: Program, varying: bool) -> int:
    return of_steps(b for b in program.bindings if (b.var in program.varying) == varying)


def of_steps(bindings: Iterable[Binding]) -> int:
    steps = (b for b in bindings if not b.primitive.movement)
    return sum(_FOR_EACH_STEP + math.prod(b.var.sizes) * b.terms * FOR_EACH_TERM[b.op] for b in steps)


def cost(cases: Sequence[Case]) -> int:
    """Each side is half of the work. Steps that no input affects count once for each shape."""
    runs = Counter(program for case in cases for program in (case.programs.float, case.programs.real))
    common = sum(_of_program(program, varying=False) for program in runs)
    return common + sum(count * _of_program(program, varying=True) for program, count in runs.items()) // 2


def too_large(case: Case) -> str | None:
    """Why no chain is built for this input, if none is."""
    units = cost([case])
    if units <= MOST_FOR_ONE_INPUT:
        return None
    return f"an input needs about {units:,} solver operations, and the limit is {MOST_FOR_ONE_INPUT:,}"
