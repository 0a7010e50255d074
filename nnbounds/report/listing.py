"""What `inspect` prints: a line for each binding, with its type and its node, and the constants that a format loses."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nnbounds.analysis.constants import ConstantLoss
from nnbounds.ir.program import Binding, Program, Var
from nnbounds.ir.structure import structure
from nnbounds.semantics.formats import is_float
from nnbounds.wording import counted, printable

_SHOWN_ELEMENTS = 6
_SHOWN_CONSTANTS = 12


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
    return {"dtype": var.dtype.name, "shape": [dim if isinstance(dim, int) else str(dim) for dim in var.shape]}


def _expression(binding: Binding, names: Mapping[Var, str]) -> str:
    shown = [names[arg] for arg in binding.args]
    for key, value in binding.params.items():
        if isinstance(value, np.ndarray):
            shown.append(str(value.tolist()) if value.size <= _SHOWN_ELEMENTS else "...")
        elif key not in ("body", "shape", "dtype"):  # the type shows the last two
            shown.append(f"{key}={value!r}")
    return f"{binding.op}({', '.join(shown)})"


def constant_lines(losses: Sequence[ConstantLoss]) -> Iterator[str]:
    if not losses:
        yield "# No constant overflows, vanishes or turns subnormal."
        return
    yield f"# {counted(len(losses), 'constant')} with entries that overflow, vanish or turn subnormal:"
    # Every overflow is listed, and every constant that vanishes whole. Most weights have a few tiny entries.
    shown = max(_SHOWN_CONSTANTS, sum(bool(loss.overflow) or loss.vanish == loss.elements for loss in losses))
    for loss in losses[:shown]:
        counts = (("overflow", loss.overflow), ("vanish", loss.vanish), ("turn subnormal", loss.subnormal))
        effects = ", ".join(f"{count:,} {effect}" for effect, count in counts if count)
        sizes = f"{loss.largest:.6g}" if loss.elements == 1 else f"{loss.smallest:.3g} to {loss.largest:.3g}"
        clamped = ", before clamping" if loss.clamped else ""
        where = f"{loss.constant} (size {sizes}), read by {loss.reader}"
        yield printable(f"#   {where}: of {loss.elements:,} in {loss.format}, {effects}{clamped}")
    if len(losses) > shown:
        yield f"#   and {len(losses) - shown:,} more, which --json lists"
