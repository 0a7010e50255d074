"""Which elements of its operands each element of a result reads."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np

from nnbounds.ir.program import Binding


def operands_by_element(binding: Binding, operands: Sequence[np.ndarray]) -> Iterator[tuple[Any, ...]]:
    """In row-major order of the result.

    A reduction reads a list, a product reads a row and a column, and any other step an element of each operand.
    """
    shape = binding.var.sizes
    if binding.primitive.row_wise:
        return ROWS_READ[binding.op](*operands)
    if binding.primitive.source:
        return (() for _ in np.ndindex(shape))
    return zip(*(np.broadcast_to(x, shape).ravel().tolist() for x in operands), strict=True)


def grouped_reads(binding: Binding, operands: Sequence[np.ndarray]) -> Iterator[tuple[int, tuple[Any, ...]]]:
    """The same, each with its place in the result. A wide product goes by columns, so that a statement that holds
    some of its elements needs few of its weights."""
    reads = list(operands_by_element(binding, operands))
    places = np.arange(math.prod(binding.var.sizes)).reshape(binding.var.sizes)
    if binding.multiply_adds and places.shape[-1] > places.shape[-2]:
        places = places.swapaxes(-1, -2)
    assert len(reads) == places.size
    return ((place, reads[place]) for place in places.ravel().tolist())


def _rows_and_columns(a: np.ndarray, b: np.ndarray) -> Iterator[tuple[Any, ...]]:
    batches = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (np.broadcast_to(x, batches + x.shape[-2:]) for x in (a, b))
    for batch in np.ndindex(batches):
        yield from product(a[batch].tolist(), b[batch].T.tolist())


ROWS_READ: dict[str, Callable[..., Iterator[tuple[Any, ...]]]] = {
    "matmul": _rows_and_columns,
    "cumsum": lambda x: ((row[: end + 1],) for row in rows(x) for end in range(len(row))),
    **dict.fromkeys(("sum", "reduce_max", "argmax"), lambda x: ((row,) for row in rows(x))),
}


def rows(x: np.ndarray) -> list[list[Any]]:
    """Along the last axis."""
    return [x[index].tolist() for index in np.ndindex(x.shape[:-1])]
