"""Which elements of its operands each element of a result reads."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from nnbounds.ir.program import Binding


def operands_by_element(binding: Binding, operands: Sequence[np.ndarray]) -> Iterator[tuple[Any, ...]]:
    """In row-major order of the result.

    A reduction reads a list, a product reads a row and a column, and any other step an element of each operand.
    """
    shape = binding.var.sizes
    if binding.op == "matmul":
        a, b = (np.broadcast_to(x, shape[:-2] + x.shape[-2:]) for x in operands)
        for batch in np.ndindex(shape[:-2]):
            columns = b[batch].T.tolist()
            yield from ((row, column) for row in a[batch].tolist() for column in columns)
    elif binding.op in ("sum", "reduce_max", "argmax"):
        yield from ((row,) for row in rows(operands[0]))
    elif binding.op == "cumsum":
        yield from ((row[: end + 1],) for row in rows(operands[0]) for end in range(len(row)))
    elif operands:
        yield from zip(*(np.broadcast_to(x, shape).ravel().tolist() for x in operands), strict=True)
    else:
        yield from (() for _ in np.ndindex(shape))


def rows(x: np.ndarray) -> list[list[Any]]:
    """Along the last axis."""
    return [x[index].tolist() for index in np.ndindex(x.shape[:-1])]
