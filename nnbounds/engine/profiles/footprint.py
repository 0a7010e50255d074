"""The most memory that following a profile's errors can take.

Any step may be substituted back into, so nothing is freed: the figure is what every step keeps, with the scratch space
of the largest and each thread's adjoints. tests/engine/test_footprint.py holds the factors to what is allocated.
"""

import math

from nnbounds.backends.linearised.adjoints import adjoint_bytes
from nnbounds.engine.footprint import Footprint, allocated, is_view
from nnbounds.ir.allowances import with_allowances
from nnbounds.ir.cut import stored_variables
from nnbounds.ir.program import Binding, Program, Var
from nnbounds.semantics.formats import is_float
from nnbounds.semantics.profiles import Profile

_FOR_A_STEP = 8000
"""Bytes of Python's own objects. The rest are bytes for an element, mostly in arrays of float64."""
_COMPUTED, _MOVED, _FOR_A_SOURCE, _DISCRETE = 160, 72, 24, 24
_STORED, _STORED_OPERAND, _TRANSPOSED = 24, 32, 4
_SCRATCH, _STORED_SCRATCH = 320, 48


class _Errors(Footprint):
    @property
    def problem(self) -> str:
        return f"a profile's error terms do not fit, of which {self.source} has the most, for {self.largest}"


def errors_footprint(program: Program, profile: Profile, count: int, threads: int) -> Footprint:
    """For `count` inputs of a program that is not stacked."""
    program = with_allowances(program, profile)
    stored = stored_variables(program)

    def size(var: Var) -> int:
        return math.prod(var.sizes) * (count if var in program.varying else 1)

    def kept(step: Binding) -> int:
        if not is_float(step.var.dtype):
            each = _DISCRETE
        elif step.var in stored:
            each = 0 if is_view(step) else _STORED
            each += _STORED_OPERAND * any(not reader.primitive.movement for reader in program.uses[step.var])
        else:
            each = _MOVED + _FOR_A_SOURCE * len(step.args) if step.primitive.movement else _COMPUTED
        return each * size(step.var) + _TRANSPOSED * sum(map(size, step.args)) * bool(step.multiply_adds) + _FOR_A_STEP

    def scratch(var: Var) -> int:
        return size(var) * (_STORED_SCRATCH if var in stored else _SCRATCH)

    fullest = max(program.bindings, key=lambda step: scratch(step.var))
    adjoints = adjoint_bytes([size(var) for var in program.varying], count)
    total = sum(map(kept, program.bindings))
    largest = Var(fullest.var.dtype, (count, *fullest.var.sizes))
    return _Errors(allocated(total + scratch(fullest.var) + threads * adjoints), fullest.source, largest)
