"""Structure: integer and boolean results that depend only on shapes and constants.

It is computed once, as stored, and is then the same in every meaning. That matters where floats feed it:
T5's position buckets take log 0, and their float values differ from the real ones.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from nnbounds.ir.program import Binding, Program, Var
from nnbounds.semantics.formats import is_float


def structure(program: Program) -> list[Binding]:
    """The bindings that turn input-independent floats into integers or booleans."""
    return [
        binding
        for binding in program.bindings
        if binding.var not in program.varying
        and not is_float(binding.var.dtype)
        and any(is_float(arg.dtype) for arg in binding.args)
    ]


def with_constants(program: Program, values: Mapping[Var, np.ndarray]) -> Program:
    """The program with these variables bound to constants, less what fed only them."""
    bindings = tuple(
        replace(b, op="constant", args=(), params={"value": values[b.var]}) if b.var in values else b
        for b in program.bindings
    )
    return replace(program, bindings=bindings).returning(program.outputs)
