"""Cutting a stacked program so that its large tensors, such as attention's scores, are computed a few rows at a time.

No element's computation changes, so the float and the real meaning are both as they were. A group is a step, its
sink, with the large tensors that only feed it. The group is run once for each piece of one of the sink's axes.
"""

import math
from collections.abc import Container, Mapping
from dataclasses import dataclass, field

from nnbounds.ir.builder import Builder
from nnbounds.ir.program import Binding, Program, Var

_MOST_PIECES = 1024

Axes = tuple[int | None, ...]
"""For each operand, the axis that is cut with the result's, or None if all of it is read."""


@dataclass(frozen=True, eq=False)
class Piece:
    """A part of what a binding of the uncut program computes: by default, all of it."""

    binding: Binding
    axis: int = 0
    span: slice = field(default_factory=lambda: slice(None))

    @property
    def key(self) -> tuple[slice, ...]:
        return (*(slice(None),) * self.axis, self.span)

    def placed(self, element: tuple[int, ...]) -> tuple[int, ...]:
        """An element of this piece, as one of the whole."""
        return tuple(at + (self.span.start or 0) * (axis == self.axis) for axis, at in enumerate(element))


@dataclass(frozen=True, eq=False)
class Cut:
    program: Program
    pieces: Mapping[Var, Piece]
    """For each variable but those that only take tensors apart or join them. It is empty if nothing was cut."""
    streamed: Mapping[Var, str]
    """The pieces of outputs that are never joined, and that the program no longer has. Each has whole rows."""


def stored_variables(program: Program) -> set[Var]:
    """The constants, moved or converted."""
    found: set[Var] = set()
    for binding in program.bindings:
        carries = binding.op == "cast" or binding.primitive.movement
        if binding.op == "constant" or (carries and len(binding.args) == 1 and binding.args[0] in found):
            found.add(binding.var)
    return found


def cut(program: Program, most: int, stream: bool = False) -> Cut:
    """Into pieces of about `most` elements, where a step's axes allow it. The axis that counts inputs is left whole."""
    stored = stored_variables(program)
    large = {var for var in program.definition if var not in stored and math.prod(var.sizes) > most}
    groups, sinks = _groups(program, large, stored)
    if not groups:
        return Cut(program, {}, {})
    names: dict[Var, list[str]] = {}
    for name, var in program.outputs.items():
        names.setdefault(var, []).append(name)
    b, new, pieces, streamed = Builder(), dict[Var, Var](), dict[Var, Piece](), dict[Var, str]()
    for binding in program.bindings:
        var, b.source = binding.var, binding.source
        if var not in sinks:
            new[var] = b.copy(binding, *(new[arg] for arg in binding.args))
            pieces[new[var]] = Piece(binding)
        elif sinks[var] is var:
            steps, axis = groups[var][::-1], groups[var][0][1]
            largest = max(math.prod(x.sizes) for step, _ in steps for x in (step.var, *step.args) if x in large)
            size = -(-var.sizes[axis] // min(-(-largest // most), _MOST_PIECES))
            spans = [slice(first, min(first + size, var.sizes[axis])) for first in range(0, var.sizes[axis], size)]
            parts = [_emit(b, steps, span, new, pieces) for span in spans]
            if stream and len(names.get(var, ())) == 1 and not program.uses[var] and axis < var.rank - 1:
                streamed |= dict.fromkeys(parts, names[var][0])
            else:
                new[var] = b.bind("concat", *parts, axis=axis)
    return Cut(b.finish({name: new[var] for name, var in program.outputs.items() if var in new}), pieces, streamed)


def _groups(
    program: Program, large: Container[Var], stored: Container[Var]
) -> tuple[dict[Var, list[tuple[Binding, int]]], dict[Var, Var]]:
    """The steps of each sink's group with their axes, last first; and the sink of each variable in a group."""
    groups: dict[Var, list[tuple[Binding, int]]] = {}
    sinks: dict[Var, Var] = {}
    reads: dict[Var, set[tuple[Var, int] | None]] = {var: {None} for var in program.outputs.values()}
    for binding in reversed(program.bindings):
        var, wanted = binding.var, reads.get(binding.var, set())
        may_join = var in large or (var.shape[-1:] == (1,) and var not in stored)  # as a row's sum does
        chosen = next(iter(wanted)) if len(wanted) == 1 and may_join else None
        if chosen and _operand_axes(binding, chosen[1]) is None:
            chosen = None
        if not chosen and var not in stored and any(x in large for x in (var, *binding.args)):
            chosen = _as_sink(binding, large)
        axes = _operand_axes(binding, chosen[1]) if chosen else None
        if chosen:
            sinks[var] = chosen[0]
            groups.setdefault(chosen[0], []).append((binding, chosen[1]))
        for arg, axis in zip(binding.args, axes or (None,) * len(binding.args), strict=True):
            reads.setdefault(arg, set()).add((chosen[0], axis) if chosen and axis is not None else None)
    for var in [var for var, steps in groups.items() if len(steps) == 1 and steps[0][0].primitive.movement]:
        del groups[var], sinks[var]  # alone, it would only be copied
    return groups, sinks


def _as_sink(binding: Binding, large: Container[Var]) -> tuple[Var, int] | None:
    """Along the longest axis that cuts a large tensor. The last is a last resort: many steps need whole rows."""
    var = binding.var

    def helps(axis: int) -> bool:
        axes = _operand_axes(binding, axis) if var.sizes[axis] > 1 else None
        if axes is None:
            return False
        return var in large or any(x in large and at is not None for x, at in zip(binding.args, axes, strict=True))

    options = [(axis < var.rank - 1, var.sizes[axis], axis) for axis in range(1, var.rank) if helps(axis)]
    return (var, max(options)[2]) if options else None


def _operand_axes(binding: Binding, axis: int) -> Axes | None:
    """None if a part of this axis of the result cannot be computed from parts of the operands."""
    var, primitive = binding.var, binding.primitive
    if binding.op == "transpose":
        return (binding.params["perm"][axis],)
    if binding.op == "reshape":  # to an axis of the same length, with as many elements before it
        old, before = binding.args[0].sizes, math.prod(var.sizes[:axis])
        same = [at for at in range(1, len(old)) if old[at] == var.sizes[axis] and math.prod(old[:at]) == before]
        return (same[0],) if same else None
    if primitive.source or binding.op == "gather" or binding.params.get("axis") == axis:
        return None
    if primitive.row_wise and axis == var.rank - 1:
        return None
    axes: list[int | None] = [axis if arg.sizes[axis] == var.sizes[axis] else None for arg in binding.args]
    if primitive.row_wise and primitive.multiplying and axis == var.rank - 2:
        axes[1] = None
    return tuple(axes)


def _emit(
    b: Builder, steps: list[tuple[Binding, int]], span: slice, new: Mapping[Var, Var], pieces: dict[Var, Piece]
) -> Var:
    """One piece of a group's sink."""
    inside: dict[Var, Var] = {}
    size = span.stop - span.start

    def operand(arg: Var, axis: int | None) -> Var:
        if arg in inside:
            return inside[arg]
        return new[arg] if axis is None else b.bind("slice", new[arg], axis=axis, start=span.start, step=1, size=size)

    for binding, axis in steps:
        b.source, params = binding.source, dict(binding.params)
        if "shape" in params:
            params["shape"] = (*params["shape"][:axis], size, *params["shape"][axis + 1 :])
        inside[binding.var] = b.bind(
            binding.op, *map(operand, binding.args, _operand_axes(binding, axis) or ()), **params
        )
        pieces[inside[binding.var]] = Piece(binding, axis, span)
    return inside[steps[-1][0].var]
