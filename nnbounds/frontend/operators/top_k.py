"""TopK."""

from nnbounds.frontend.folding import FoldingBuilder
from nnbounds.frontend.limits import LONGEST_UNROLLED
from nnbounds.frontend.operators.axes import part, resolve_axis, swap_with_last
from nnbounds.frontend.operators.reductions import argmax, argmin
from nnbounds.ir.builder import Builder
from nnbounds.ir.primitives import require
from nnbounds.ir.program import INT64, Var


def top_k(b: FoldingBuilder, x: Var, k: Var | int, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Var]:
    """Without `sorted` ONNX leaves the order open, and the sorted one is given."""
    counts = b.integers(k, "k") if isinstance(k, Var) else (k,)
    require(len(counts) == 1, f"k must be one integer, not {k}")
    if not sorted and counts[0] > 1:
        b.warn("with sorted = 0 the order of its results is open: they are sorted here, and not in onnxruntime")
    axis = resolve_axis(axis, x.rank)
    rows = swap_with_last(b, x, axis)
    indices = ranked(b, rows, counts[0], bool(largest))
    return [swap_with_last(b, result, axis) for result in (picked(b, rows, indices), indices)]


def picked(b: Builder, rows: Var, indices: Var) -> Var:
    """From each row, the entries at its own indices."""
    return b.bind("gather", rows, indices, axis=rows.rank - 1, batch=rows.rank - 1)


def ranked(b: Builder, rows: Var, count: int, largest: bool = True) -> Var:
    """The indices of each row's `count` best entries, best first. Of equal entries, the earlier comes first.

    Each round takes its winner out of the row. A mask in its place could tie with an entry that is still there.
    """
    last, length = rows.rank - 1, int(rows.shape[-1])
    require(0 <= count <= length, f"cannot take {count} of {length} entries")
    require(count <= LONGEST_UNROLLED, f"a k of over {LONGEST_UNROLLED} is not supported")
    places = b.broadcast(b.bind("iota", size=length), rows.shape)
    winners = []
    for taken in range(1, count + 1):
        best = (argmax if largest else argmin)(b, rows, axis=last)
        winners.append(picked(b, places, best))
        if taken < count:
            before = b.apply("less", b.bind("iota", size=length - taken), best)
            rows, places = (_without(b, x, before) for x in (rows, places))
    return b.bind("concat", *winners, axis=last) if winners else b.broadcast(b.size(0, INT64), (*rows.shape[:-1], 0))


def _without(b: Builder, rows: Var, before: Var) -> Var:
    """Each row less one entry: the first for which `before` is false, or else the last."""
    last, length = rows.rank - 1, rows.shape[-1] - 1
    return b.bind("select", before, part(b, rows, last, 0, length), part(b, rows, last, 1, length))
