"""Structure: integer and boolean results that depend only on shapes and constants.

It is computed once, as stored, and is then the same in every meaning. That matters where floats feed it:
T5's position buckets take log 0, and their float values differ from the real ones.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from nnbounds.ir.patterns import guard_tests
from nnbounds.ir.program import Binding, Program, Var
from nnbounds.semantics.formats import is_float


def structure(program: Program, run: Callable[[Program], Mapping[str, np.ndarray]] | None = None) -> list[Binding]:
    """The bindings that turn input-independent floats into integers or booleans, but not by quantising them.

    `run` gives the outputs of a part of the program in the float run. A guard that meets a NaN there is left out:
    its test is made in each meaning, as it is on the inputs, so that the NaN is still seen to be replaced.
    """
    found = [
        binding
        for binding in program.bindings
        if binding.var not in program.varying
        and not is_float(binding.var.dtype)
        and "span" not in binding.params
        and any(is_float(arg.dtype) for arg in binding.args)
    ]
    if run is None or not any(binding.op == "is_nan" for binding in found):
        return found
    tests = guard_tests(program)
    return [b for b in found if not (b.var in tests and run(program.returning({"nan": b.var}))["nan"].any())]


def with_constants(program: Program, values: Mapping[Var, np.ndarray]) -> Program:
    """The program with these variables bound to constants, less what fed only them."""
    bindings = tuple(
        replace(b, op="constant", args=(), params={"value": values[b.var]}) if b.var in values else b
        for b in program.bindings
    )
    return replace(program, bindings=bindings).returning(program.outputs)
