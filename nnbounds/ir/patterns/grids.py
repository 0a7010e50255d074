"""Where a lowered program rounds to a quantisation grid, or to a format of 8 bits or fewer."""

from dataclasses import dataclass

from nnbounds.ir.patterns.tracing import behind, uniform_value
from nnbounds.ir.program import Binding, Program, Source, Var
from nnbounds.ir.quantised import ANCHOR
from nnbounds.semantics.formats import is_narrow


@dataclass(frozen=True)
class Quantisation:
    """One tensor's way onto a grid. The limits broadcast to `value`, and are in its units."""

    source: Source
    value: Var
    """Before it is clipped or rounded."""
    limits: tuple[Var, Var] | None
    """The least and the greatest value that saturation leaves alone, or None if there is no saturation."""
    rounded: Var
    """In steps of the grid, before an integer zero point is added. So it is 0 where a value rounds to zero."""


def quantisations(program: Program) -> list[Quantisation]:
    """In program order, stacked or not. A dynamic zero point is rounded too, but is not listed."""
    found = []
    for binding in program.bindings:
        is_narrowing = binding.op == "cast" and is_narrow(binding.var.dtype)
        before = binding.args[0] if is_narrowing else _anchored(program, binding)
        if before is None:
            continue
        origin = _before_scaling(program, before, binding.source)
        lower = program.definition[origin.args[0]] if origin.op == "min" and origin.source == binding.source else None
        if lower and lower.op == "max" and lower.source == binding.source:
            found.append(Quantisation(binding.source, lower.args[0], (lower.args[1], origin.args[1]), binding.var))
        elif is_narrowing:
            found.append(Quantisation(binding.source, origin.var, None, binding.var))
    return found


def is_anchoring(program: Program, binding: Binding) -> bool:
    """Whether it is the addition by which a value is rounded to an integer. Its size says nothing of the model."""
    return binding.op == "add" and any(_anchored(program, use) for use in program.uses[binding.var])


def _anchored(program: Program, binding: Binding) -> Var | None:
    """The t of (t + ANCHOR) − ANCHOR, if that is what the binding computes."""
    if binding.op != "sub":
        return None
    lifted, anchor = program.definition[binding.args[0]], binding.args[1]
    matches = lifted.op == "add" and lifted.args[1] is anchor and lifted.source == binding.source
    return lifted.args[0] if matches and uniform_value(program, anchor) == ANCHOR else None


def _before_scaling(program: Program, var: Var, source: Source) -> Binding:
    return behind(program, var, lambda step: step.source == source and step.op in ("cast", "div", "add"))[0]
