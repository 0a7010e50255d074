"""The ranges of steps that need no lines: what is given or stored, what is moved, and integers and booleans.

Axis 0 of every array counts boxes, and has size 1 if they all share it. A step with no range raises PossibleFault.
"""

import math
from collections.abc import Sequence

import numpy as np

from nnbounds.arith.intervals import Interval
from nnbounds.backends.linear_bounds.rows import ROW_LINES
from nnbounds.backends.linear_bounds.terms import Step
from nnbounds.backends.local_error import LocalError
from nnbounds.backends.movement import MOVES
from nnbounds.backends.ranges import PossibleFault, Range
from nnbounds.backends.ranges.elementwise import ELEMENTWISE, literal
from nnbounds.backends.ranges.rounding import converted_constant, whole
from nnbounds.backends.ranges.values import MINUS_INFINITY
from nnbounds.backends.slopes import OVER_INTERVALS
from nnbounds.ir import compact
from nnbounds.ir.evaluate import BadOperand
from nnbounds.semantics.formats import is_float
from nnbounds.semantics.profiles import PORTABLE, Profile


def held(
    step: Step, profile: Profile | None, given: Interval | None, masks: Sequence[np.ndarray]
) -> tuple[Interval, np.ndarray]:
    """An input, a literal, or a constant that may be converted. With it comes where it is minus infinity."""
    binding, no_mask = step.binding, np.zeros(1, bool)
    model = LocalError.of(binding, profile) if profile and is_float(binding.var.dtype) else None
    if given is not None:
        return (model.flushed(given) if model else given), no_mask
    if binding.op == "literal":
        return (literal(binding).widened(model.nearest(literal(binding))) if model else literal(binding)), no_mask
    if "reason" in binding.params:
        raise PossibleFault(binding, binding.params["reason"])
    if "spread" in binding.params:
        return Interval.around(0.0, binding.params["spread"]), no_mask
    if binding.op == "constant":
        value = compact.compacted(binding.params["value"])[None]
        x, mask = Range.holding(value, value), no_mask
    elif profile:
        x, mask = converted_constant(binding, Range.of(step.operands[0]), profile), masks[0]
    else:
        return step.operands[0], masks[0]
    if (x.kinds & ~MINUS_INFINITY).any():
        raise PossibleFault(binding, "a constant is NaN or plus infinity")
    ends = model.flushed(x) if model else x
    ends = Interval.point(ends.lower) if ends.is_point.all() else Interval(ends.lower, ends.upper)
    return ends, mask | (x.kinds != 0)


def carried_mask(step: Step, masks: Sequence[np.ndarray]) -> np.ndarray:
    """A mask may be moved, converted, selected by a known condition, and added to. Anything else has no rule."""
    binding = step.binding
    if binding.primitive.movement and (binding.op != "gather" or _is_fixed(step.operands[1])):
        spread = (np.broadcast_to(m, (len(m), *arg.sizes)) for m, arg in zip(masks, binding.args, strict=True))
        return moved(step, [Interval.point(mask) for mask in spread]).lower > 0
    if binding.op == "select":
        condition = step.operands[0]
        if (condition.is_point | (masks[1] == masks[2])).all():
            return np.where(condition.lower > 0, masks[1], masks[2])
    converts = binding.op == "cast" and "clamp" not in binding.params and binding.var.dtype.itemsize > 1
    if is_float(binding.var.dtype) and (converts or binding.op == "add"):
        return np.asarray(masks[0] | masks[-1])
    raise PossibleFault(binding, "an infinite constant may be used as a number")


def _is_fixed(indices: Interval) -> bool:
    return len(indices.lower) == 1 and bool(indices.is_point.all())


def moved(step: Step, parts: Sequence[Interval]) -> Interval:
    """These in the place of the operands. The indices of a gather are the step's own, and must be fixed."""
    binding = step.binding
    if binding.op == "gather":
        if not _is_fixed(step.operands[1]):
            raise PossibleFault(binding, "an index is not known")
        try:
            return parts[0].moved(lambda end: MOVES["gather"](binding, end, step.operands[1].lower[0]))
        except BadOperand as error:
            raise PossibleFault(binding, str(error)) from None
    count = max(len(x.lower) for x in parts)

    def move(ends: list[np.ndarray]) -> np.ndarray:
        return MOVES[binding.op](binding, *(np.broadcast_to(end, (count, *end.shape[1:])) for end in ends))

    lower = move([x.lower for x in parts])
    return Interval(lower, lower if all(x.lower is x.upper for x in parts) else move([x.upper for x in parts]))


def sources(step: Step) -> list[np.ndarray]:
    """For each operand: which of its elements each element of the result copies, or −1."""
    found = []
    for position in range(len(step.operands)):
        numbers = [
            np.arange(math.prod(arg.sizes)).reshape(1, *arg.sizes) if at == position else np.full((1, *arg.sizes), -1)
            for at, arg in enumerate(step.binding.args)
        ]
        found.append(moved(step, [Interval.point(x) for x in numbers]).lower.astype(np.intp))
    return found


def looked_up(step: Step) -> Interval:
    """For indices that depend on the inputs: an entry, or else the hull of those that any open index may choose."""
    binding, (table, indices) = step.binding, step.operands
    axis = binding.params["axis"]
    length = binding.args[0].sizes[axis]
    if not -length <= indices.lower.min() <= indices.upper.max() < length:
        raise PossibleFault(binding, "an index may be out of range")
    rows = []
    for box in range(max(len(table.lower), len(indices.lower))):
        own, chosen = table[min(box, len(table.lower) - 1)], indices[min(box, len(indices.lower) - 1)]
        ends = []
        for end, reduce in ((own.lower, np.min), (own.upper, np.max)):
            entries = MOVES["gather"](binding, end, chosen.lower)
            if (is_open := ~chosen.is_point).any():
                least, most = chosen.lower[is_open].min(), chosen.upper[is_open].max()
                choices = end.take(np.arange(int(least), int(most) + 1), axis)
                hull = np.broadcast_to(reduce(choices, axis, keepdims=True), end.shape)
                marks = np.broadcast_to(np.arange(length).reshape(-1, *(1,) * (end.ndim - axis - 1)), end.shape)
                differs = MOVES["gather"](binding, marks, is_open.astype(np.intp) * (length - 1)) > 0
                entries = np.where(differs, MOVES["gather"](binding, hull, chosen.lower), entries)
            ends.append(entries)
        rows.append(ends)
    return Interval(np.stack([lower for lower, _ in rows]), np.stack([upper for _, upper in rows]))


def discrete(step: Step) -> Interval:
    """Of a step that gives integers or booleans. No profile changes those, so any one serves."""
    binding, operands = step.binding, step.operands
    if binding.op == "select":
        return OVER_INTERVALS["select"](*operands)
    if binding.primitive.elementwise:
        ends = ELEMENTWISE[binding.op](binding, PORTABLE, *map(Range.of, operands))
        return Interval(ends.lower, ends.upper)
    if binding.op != "argmax":
        return whole(binding, ROW_LINES[binding.op](step).ends)
    may_lead = operands[0].upper >= operands[0].lower.max(-1, keepdims=True)
    last = binding.terms - 1 - may_lead[..., ::-1].argmax(-1, keepdims=True)
    return Interval.between(may_lead.argmax(-1, keepdims=True), last)
