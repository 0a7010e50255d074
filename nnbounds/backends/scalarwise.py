"""Tensor operations from functions on Python scalars, for the slow backends. Results hold objects."""

from collections.abc import Callable
from typing import Any

import numpy as np


def _filled(shape: tuple[int, ...], entry: Callable[[tuple[int, ...]], Any]) -> np.ndarray:
    result = np.empty(shape, object)
    for index in np.ndindex(shape):
        result[index] = entry(index)
    return result


def each_element(function: Callable[..., Any], *operands: np.ndarray) -> np.ndarray:
    """`function(*elements)`, with the operands broadcast."""
    spread = np.broadcast_arrays(*operands)
    return _filled(spread[0].shape, lambda index: function(*(x.item(index) for x in spread)))


def elementwise(function: Callable[..., Any]) -> Callable[..., np.ndarray]:
    """The rule that applies `function` to each element."""
    return lambda binding, *operands: each_element(function, *operands)


def each_row(function: Callable[[list[Any]], Any], x: np.ndarray) -> np.ndarray:
    """`function(row)` along the last axis, which is left with size 1."""
    return _filled((*x.shape[:-1], 1), lambda index: function(x[index[:-1]].tolist()))


def running(step: Callable[[Any, Any], Any], start: Any, x: np.ndarray) -> np.ndarray:
    """Every value of `total = step(total, element)` along the last axis, from `start`."""
    result = np.empty(x.shape, object)
    total = np.full(x.shape[:-1], start, object)
    for position in range(x.shape[-1]):
        result[..., position] = total = each_element(step, total, x[..., position])
    return result


def each_product(function: Callable[[list[Any], list[Any]], Any], a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """A matrix product whose entries are `function(row, column)`."""
    rows, columns = np.broadcast_arrays(a[..., :, None, :], b.swapaxes(-1, -2)[..., None, :, :])
    return _filled(rows.shape[:-1], lambda index: function(rows[index].tolist(), columns[index].tolist()))
