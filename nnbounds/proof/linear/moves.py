"""The ends of tensors that are stored or only moved."""

import math
from collections.abc import Sequence

import numpy as np

from nnbounds.ir.evaluate import BadOperand
from nnbounds.ir.program import Binding
from nnbounds.proof.common.exact import MOVES
from nnbounds.proof.linear.ends import Ends, float_above
from nnbounds.proof.linear.relaxations import NoRule
from nnbounds.proof.ranges import known
from nnbounds.proof.ranges.elementwise import literal_ends
from nnbounds.semantics.formats import FORMATS, is_float
from nnbounds.semantics.kernels import PINNED
from nnbounds.semantics.profiles import Profile


def stored(binding: Binding, operands: Sequence[Ends], profile: Profile | None) -> tuple[Ends, np.ndarray]:
    """A constant, a literal, an allowance, or a constant in another format. With it comes where it is a mask."""
    if "spread" in binding.params:
        spread = np.full((1,), binding.params["spread"])
        return Ends(-spread, spread), np.zeros(1, bool)
    if binding.op == "literal":
        least, most = literal_ends(binding.params["name"])
        x = known.Known.finite(np.array([-float_above(-least)]), np.array([float_above(most)]))
        x = known.narrowed(x, FORMATS[binding.var.dtype], profile) if profile else x
    elif binding.op == "constant":
        assert PINNED.family
        value = binding.params["value"][None]
        x = known.stored(value, value, profile or PINNED.family)
    else:
        x = known.Known.finite(operands[0].lower, operands[0].upper)
        x = known.converted(binding, x, profile) if profile else x
    if x.plus.any() or x.nan.any() or (x.minus & (x.lower != x.upper)).any():
        raise NoRule("a constant is not finite")
    return Ends.at(x.lower) if np.array_equal(x.lower, x.upper) else Ends(x.lower, x.upper), x.minus


def carried_mask(
    binding: Binding, masks: Sequence[np.ndarray], condition: Ends, at: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Where the result is minus infinity, and where that is open. A mask may be moved, selected, converted or added."""
    var, never = binding.var, np.zeros(1, bool)
    if binding.op == "reshape":
        return masks[0].reshape(-1, *var.sizes), never
    if at is not None:
        return copied(masks[:1] if binding.op == "gather" else masks, at, var.sizes), never
    if binding.op == "select":
        is_open = (condition.lower < condition.upper) & (masks[1] != masks[2])
        return np.where(condition.lower > 0, masks[1], masks[2]), is_open
    converts = binding.op == "cast" and not binding.params.get("clamp") and var.dtype.itemsize > 1
    if is_float(var.dtype) and (converts or binding.op == "add"):
        return masks[0] | masks[-1], never
    raise NoRule("an infinite constant may be used as a number")


def places(binding: Binding, indices: Ends | None) -> np.ndarray:
    """For each element of the result, which one it copies of the operands' elements, flat and joined."""
    tables = binding.args[:1] if indices else binding.args
    starts = np.cumsum([0, *(math.prod(arg.sizes) for arg in tables)])
    numbers = [np.arange(a, b).reshape(arg.sizes) for arg, a, b in zip(tables, starts, starts[1:], strict=False)]
    try:
        return np.asarray(MOVES[binding.op](binding, *numbers, *([indices.lower[0]] if indices else []))).ravel()
    except BadOperand as error:
        raise NoRule(str(error)) from None


def copied(parts: Sequence[np.ndarray], at: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Axis 0 of each part counts boxes, or has size 1."""
    count = max(map(len, parts))
    flat = [np.broadcast_to(x, (count, *x.shape[1:])).reshape(count, -1) for x in parts]
    return (np.concatenate(flat, 1) if len(flat) > 1 else flat[0])[:, at].reshape(count, *shape)


def looked_up(binding: Binding, table: Ends, indices: Ends) -> Ends:
    """For indices that depend on the inputs: an entry, or else the hull of those that any open index may choose."""
    axis, rows = binding.params["axis"], []
    length = binding.args[0].sizes[axis]
    for box in range(max(len(table.lower), len(indices.lower))):
        own, chosen = (x.moved(lambda end: end[box % len(end)]) for x in (table, indices))  # noqa: B023
        if not -length <= chosen.lower.min() <= chosen.upper.max() < length:
            rows.append(np.full((2, *binding.var.sizes), np.nan))
            continue
        ends = [MOVES["gather"](binding, end, chosen.lower) for end in (own.lower, own.upper)]
        if (is_open := chosen.lower < chosen.upper).any():
            choices = np.arange(int(chosen.lower[is_open].min()), int(chosen.upper[is_open].max()) + 1)
            marks = np.indices(own.lower.shape, sparse=True)[axis] + np.zeros(own.lower.shape)
            differs = MOVES["gather"](binding, marks, is_open * (length - 1)) > 0
            for at, (end, reduce) in enumerate(((own.lower, np.min), (own.upper, np.max))):
                hull = np.broadcast_to(reduce(end.take(choices, axis), axis, keepdims=True), end.shape)
                ends[at] = np.where(differs, MOVES["gather"](binding, hull, chosen.lower), ends[at])
        rows.append(np.stack(ends))
    return Ends(*np.stack(rows, 1))
