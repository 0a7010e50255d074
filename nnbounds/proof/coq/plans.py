"""The efforts that Coq makes to enclose a real program. Any plan is sound: a poor one costs time, or decides less."""

import math

from nnbounds.ir.program import Program
from nnbounds.semantics.formats import FLOAT64

_ROUGH_DEPTH, _PAIRED_DEPTH = 12, 24
"""Up to so many products of matrices, plain doubles, and pairs of them, usually leave enough bits."""
_TABLED = 500
"""So many values of erf take as long as its table."""


def plan(real: Program, floats: Program, summing_up: bool = False) -> str:
    """A `plan` of theory/Checker.v. Intervals widen by a few bits in each product."""
    depth = sum(binding.op == "matmul" for binding in real.bindings)
    erfs = sum(math.prod(binding.var.sizes) for binding in real.bindings if binding.op == "erf")
    wide = any(var.dtype == FLOAT64.dtype for var in floats.outputs.values())
    bits = max(192, 48 + 30 * wide + 5 * depth)
    efforts = ["Rough"] if 0 < depth <= _ROUGH_DEPTH and not wide else []
    efforts += ["InPairs"] if depth <= _PAIRED_DEPTH else []
    efforts += [f"(Tabled {bits})" if erfs > _TABLED else f"(Big {bits})", f"(Big {max(512, 2 * bits)})"]
    return f"(Plan {efforts[0]} [{'; '.join(efforts[1:])}] {str(summing_up).lower()})"
