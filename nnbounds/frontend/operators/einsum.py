"""Einsum, as one composite: operands are multiplied from left to right, each pair by one `matmul`.

The terms of a chain run in row-major order over the summed labels, in the left operand's order. A label that
only one operand has, and the result lacks, is summed before any product.
"""

import math
import re
from collections.abc import Collection, Sequence

from nnbounds.frontend.operators.axes import merge_from
from nnbounds.ir.builder import Builder
from nnbounds.ir.dims import may_equal
from nnbounds.ir.primitives import broadcast_shapes, require
from nnbounds.ir.program import Var

_TERM = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"
_FIRST_UNNAMED = 0x100
"""Axes under an ellipsis get the characters from this one as labels, counted from the right."""


def einsum(b: Builder, *operands: Var, equation: bytes) -> Var:
    return b.composite(contraction, *operands, equation=equation.decode(errors="replace").replace(" ", ""))


def contraction(b: Builder, *operands: Var, equation: str) -> Var:
    terms, wanted = _parsed(equation, operands)
    factors = [_diagonal(b, x, term) for x, term in zip(operands, terms, strict=True)]
    for at, (x, labels) in enumerate(factors):
        factors[at] = _summed(b, x, labels, wanted + "".join(terms[:at] + terms[at + 1 :]))
    x, labels = factors[0]
    for at in range(1, len(factors)):
        x, labels = _product(b, x, labels, *factors[at], wanted + "".join(terms[at + 1 :]))
    return _arranged(b, x, labels, wanted)


def _parsed(equation: str, operands: Sequence[Var]) -> tuple[list[str], str]:
    """A label for each axis of each operand, and of the result."""
    left, arrow, right = equation.partition("->")
    written = left.split(",")
    valid = len(written) == len(operands) and all(re.fullmatch(_TERM, term) for term in (*written, right))
    require(valid, f"{equation!r} is not an equation for {len(operands)} operand(s)")
    spare = [x.rank - len(term.replace("...", "")) for x, term in zip(operands, written, strict=True)]
    terms = [term.replace("...", _unnamed(count)) for term, count in zip(written, spare, strict=True)]
    require(all(len(t) == x.rank for t, x in zip(terms, operands, strict=True)), f"{equation!r} does not fit the ranks")
    if not arrow:
        right = "..." + "".join(sorted(label for label in left if label.isalpha() and left.count(label) == 1))
    wanted = right.replace("...", _unnamed(max(spare)))
    distinct = len(set(wanted)) == len(wanted)
    require(distinct and set(wanted) <= set("".join(terms)), f"{equation!r} repeats or invents a label in its result")
    return terms, wanted


def _unnamed(count: int) -> str:
    return "".join(chr(_FIRST_UNNAMED + at) for at in reversed(range(count)))


def _arranged(b: Builder, x: Var, labels: str, order: str) -> Var:
    return b.transpose(x, tuple(map(labels.index, order)))


def _among(labels: str, chosen: Collection[str]) -> tuple[str, str]:
    """The labels that are chosen, and the others."""
    return "".join(c for c in labels if c in chosen), "".join(c for c in labels if c not in chosen)


def _diagonal(b: Builder, x: Var, labels: str) -> tuple[Var, str]:
    while repeated := next((label for label in labels if labels.count(label) > 1), None):
        pair = labels.index(repeated), labels.rindex(repeated)
        size = int(x.shape[pair[0]])
        require(may_equal(size, x.shape[pair[1]]), f"the axes of {x} that share a label differ in size")
        others = [axis for axis in range(x.rank) if axis not in pair]
        squares = merge_from(b, b.transpose(x, (*others, *pair)), len(others))
        x = b.bind("slice", squares, axis=len(others), start=0, step=size + 1, size=size)
        labels = "".join(labels[axis] for axis in others) + repeated
    return x, labels


def _summed(b: Builder, x: Var, labels: str, needed: str) -> tuple[Var, str]:
    kept, dropped = _among(labels, needed)
    if not dropped:
        return x, labels
    sums = b.bind("sum", merge_from(b, _arranged(b, x, labels, kept + dropped), len(kept)))
    return b.reshape(sums, sums.shape[:-1]), kept


def _product(b: Builder, x: Var, left: str, y: Var, right: str, needed: str) -> tuple[Var, str]:
    shared, rows = _among(left, right)
    (batch, inner), columns = _among(shared, needed), _among(right, left)[1]
    x, y = _arranged(b, x, left, batch + rows + inner), _arranged(b, y, right, batch + inner + columns)
    start, x_end, y_end = len(batch), len(batch + rows), len(batch + inner)
    row_shape, column_shape = x.shape[start:x_end], y.shape[y_end:]
    chain = broadcast_shapes(x.shape[x_end:], y.shape[start:y_end])
    x, y = b.broadcast(x, x.shape[:x_end] + chain), b.broadcast(y, y.shape[:start] + chain + column_shape)
    x = b.reshape(x, (*x.shape[:start], math.prod(row_shape), math.prod(chain)))
    y = b.reshape(y, (*y.shape[:start], math.prod(chain), math.prod(column_shape)))
    product = b.bind("matmul", x, y)
    return b.reshape(product, product.shape[:start] + row_shape + column_shape), batch + rows + columns
