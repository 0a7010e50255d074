"""The one evaluation loop. A backend is a table with a rule for each primitive."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from nnbounds import memory
from nnbounds.errors import InputError
from nnbounds.ir.program import Binding, Program, Var
from nnbounds.mappings import done_with, files_behind, require_unchanged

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
    values, results = dict(known or {}), set(program.outputs.values())
    mapped, uses, files = program.mapped, program.uses, files_behind(program.mapped.values())
    require_unchanged(files)
    try:
        for binding in [binding for binding in program.schedule if binding.var not in values]:
            operands = [feeds[binding.params["name"]]] if binding.op == "input" else [values[x] for x in binding.args]
            values[binding.var] = _applied(program, rules[binding.op], binding, operands)
            if observe:
                observe(binding, operands, values[binding.var])
            for var in (*binding.args, binding.var):
                if (not uses[var] or uses[var][-1] is binding) and var not in results:
                    values.pop(var, None)
                if var in mapped:
                    done_with(mapped[var], files)
            if binding.var in program.large:
                memory.tidy()
    finally:  # whatever came of weights that have changed, a result or an error, means nothing
        require_unchanged(files)
    return {name: values[var] for name, var in program.outputs.items()}


def _applied(program: Program, rule: Rule, binding: Binding, operands: Sequence[Any]) -> Any:
    try:
        return rule(binding, *operands)
    except BadOperand as error:
        raise InputError(_blame(program, binding, str(error))) from None


def _blame(program: Program, binding: Binding, problem: str) -> str:
    behind = program.ancestors(binding.args[-1:])
    names = " and ".join(repr(name) for name, var in program.inputs.items() if var in behind)
    return f"{problem} at {binding.source}" + (f"; it comes from input {names}" if names else "")
