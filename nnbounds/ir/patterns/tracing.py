"""Following a tensor back through the steps that only move it or change its format."""

from collections.abc import Callable
from dataclasses import dataclass

from nnbounds.ir.program import Binding, Program, Var
from nnbounds.semantics.formats import FORMATS, is_float


@dataclass(frozen=True)
class Step:
    """One rounding on a path, and the operand that is not on the path."""

    binding: Binding
    other: Var | None = None


Path = tuple[Step, ...]


def only_carries(binding: Binding) -> bool:
    """Whether the binding moves values or changes a float's format."""
    return binding.primitive.movement or (
        binding.op == "cast" and is_float(binding.var.dtype) and is_float(binding.args[0].dtype)
    )


def may_round(binding: Binding) -> bool:
    """Whether it gives floats that may not be exact. A cast to a format that holds its operand's is exact."""
    if binding.primitive.exact or not is_float(binding.var.dtype):
        return False
    source = FORMATS.get(binding.args[0].dtype) if binding.op == "cast" else None
    return not (source and FORMATS[binding.var.dtype].holds(source))


def keeps_order(binding: Binding) -> bool:
    """Whether it is a reshape, or a cast between floats that does no more than round."""
    return binding.op in ("reshape", "cast") and only_carries(binding) and "clamp" not in binding.params


def is_self_product(binding: Binding) -> bool:
    return binding.op == "mul" and binding.args[0] is binding.args[1]


def behind(program: Program, var: Var, through: Callable[[Binding], bool]) -> tuple[Binding, list[Binding]]:
    """Back along first operands: the first step that `through` does not accept, and the steps passed on the way."""
    passed = []
    while through(at := program.definition[var]):
        passed.append(at)
        var = at.args[0]
    return at, passed


def before_casts(program: Program, var: Var) -> tuple[Binding, Path]:
    """The step that gives the same elements in the same shape but for their format, and the casts since."""
    origin, passed = behind(program, var, lambda step: keeps_order(step) and step.args[0].shape == step.var.shape)
    return origin, tuple(Step(step) for step in passed if step.op == "cast")


def origins(program: Program, var: Var) -> list[Binding]:
    """Every step whose floats may reach `var` by casts and movement alone. A concatenation has several."""
    found, pending, seen = [], [var], {var}
    while pending:
        binding = program.definition[pending.pop()]
        if only_carries(binding):
            pending += [arg for arg in dict.fromkeys(binding.args) if is_float(arg.dtype) and arg not in seen]
            seen.update(binding.args)
        else:
            found.append(binding)
    return found


def uniform_value(program: Program, var: Var) -> float | None:
    """For a float tensor that is one stored number throughout: that number, before any cast rounds it.

    None too for an integer that no float holds.
    """
    origin, _ = behind(
        program, var, lambda step: step.op in ("reshape", "broadcast", "cast") and is_float(step.var.dtype)
    )
    if origin.op != "constant":
        return None
    value = origin.params["value"]
    is_uniform = value.size and (value == value.flat[0]).all()
    return float(value.item(0)) if is_uniform and float(value.item(0)) == value.item(0) else None
