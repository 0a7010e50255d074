"""A program as text: one line for each binding, with its type and the node that it comes from."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from nnbounds.ir.program import Binding, Program, Var
from nnbounds.ir.structure import structure
from nnbounds.semantics.formats import is_float
from nnbounds.wording import counted, printable

_SHOWN_ELEMENTS = 6


def listing(program: Program) -> Iterator[str]:
    names = _names(program)
    marked = {binding.var for binding in structure(program)}
    for binding in program.bindings:
        line = f"let {names[binding.var]}: {binding.var} = {_expression(binding, names)}"
        origin = f"{binding.source.op_type} {binding.source.node}" + (", structure" if binding.var in marked else "")
        yield printable(f"{line}  # {origin}")
    for name, var in program.outputs.items():
        yield printable(f"output {name!r}: {var} = {names[var]}")
    yield f"# {counted(len(program.bindings), 'binding')}, {counted(_parameters(program), 'stored float')}"


def listing_json(program: Program) -> dict[str, Any]:
    names = _names(program)
    return {
        "inputs": [{"name": name, **_type(var)} for name, var in program.inputs.items()],
        "outputs": [{"name": name, **_type(var)} for name, var in program.outputs.items()],
        "parameters": _parameters(program),
        "primitives": dict(Counter(binding.op for binding in program.bindings).most_common()),
        "bindings": [
            {
                "name": names[binding.var],
                "op": binding.op,
                "args": [names[arg] for arg in binding.args],
                **_type(binding.var),
                "node": binding.source.node,
                "op_type": binding.source.op_type,
                "module": binding.source.module,
            }
            for binding in program.bindings
        ],
    }


def _names(program: Program) -> dict[Var, str]:
    return {binding.var: f"v{number}" for number, binding in enumerate(program.bindings)}


def _parameters(program: Program) -> int:
    return sum(math.prod(b.var.sizes) for b in program.bindings if b.op == "constant" and is_float(b.var.dtype))


def _type(var: Var) -> dict[str, Any]:
    return {
        "dtype": var.dtype.name,
        "shape": [dim if isinstance(dim, int) else str(dim) for dim in var.shape],
    }


def _expression(binding: Binding, names: Mapping[Var, str]) -> str:
    shown = [names[arg] for arg in binding.args]
    for key, value in binding.params.items():
        if isinstance(value, np.ndarray):
            shown.append(str(value.tolist()) if value.size <= _SHOWN_ELEMENTS else "...")
        elif key not in ("body", "shape", "dtype"):  # the type shows the last two
            shown.append(f"{key}={value!r}")
    return f"{binding.op}({', '.join(shown)})"
