"""The one evaluation loop. A backend is a table with a rule for each primitive."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from nnbounds.errors import InputError
from nnbounds.ir.program import Binding, Program, Var

Rule = Callable[..., Any]
"""`rule(binding, *operands)` gives the binding's value. The operand of `input` is the fed array."""

Observer = Callable[[Binding, Sequence[Any], Any], None]
"""Sees each binding with its operands and its value."""


class BadOperand(Exception):
    """A rule met an integer that has no meaning there: an index out of range, or a zero divisor."""


def evaluate(
    program: Program,
    rules: Mapping[str, Rule],
    feeds: Mapping[str, Any],
    observe: Observer | None = None,
    known: Mapping[Var, Any] | None = None,
) -> dict[str, Any]:
    """Run a lowered program. Each value is freed after its last use.

    `known` has the values of bindings that are not to be run again, or None where no binding that runs reads one.
    """
    values = dict(known or {})
    results = set(program.outputs.values())
    for binding in [binding for binding in program.bindings if binding.var not in values]:
        operands = [feeds[binding.params["name"]]] if binding.op == "input" else [values[x] for x in binding.args]
        try:
            values[binding.var] = rules[binding.op](binding, *operands)
        except BadOperand as error:
            raise InputError(_blame(program, binding, str(error))) from None
        if observe:
            observe(binding, operands, values[binding.var])
        for arg in binding.args:
            if program.uses[arg][-1] is binding and arg not in results:
                values.pop(arg, None)
    return {name: values[var] for name, var in program.outputs.items()}


def _blame(program: Program, binding: Binding, problem: str) -> str:
    behind = program.ancestors(binding.args[-1:])
    names = " and ".join(repr(name) for name, var in program.inputs.items() if var in behind)
    return f"{problem} at {binding.source}" + (f"; it comes from input {names}" if names else "")
