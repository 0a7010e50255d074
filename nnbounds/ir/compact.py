"""Compact arrays: an axis of size 1 stands for an axis along which every entry is the same. No arithmetic is here."""

from collections.abc import Callable, Sequence

import numpy as np

from nnbounds.ir.dims import Dim
from nnbounds.ir.program import Binding

Reduce = Callable[..., np.ndarray]
"""A reduction with NumPy's `axis` and `keepdims`, such as `np.min`."""


def compacted(x: np.ndarray) -> np.ndarray:
    """Without the repeats that broadcasting made."""
    return x[(*(slice(None) if stride else slice(1) for stride in x.strides), ...)]


def reduced(x: np.ndarray, shape: Sequence[int], reduce: Reduce) -> np.ndarray:
    """Reduced along the axes where `shape` has size 1."""
    axes = tuple(axis for axis, size in enumerate(shape) if size == 1 and x.shape[axis] != 1)
    return reduce(x, axis=axes, keepdims=True) if axes else x


def sliced(x: np.ndarray, *, axis: int, start: Dim, step: int, size: Dim) -> np.ndarray:
    """The primitive `slice`, on an array."""
    before = (slice(None),) * axis
    return x[(*before, slice(int(start), None, step))][(*before, slice(int(size)))]


def moved(binding: Binding, parts: Sequence[np.ndarray]) -> np.ndarray:
    """The result of reshape, transpose, broadcast, slice or concat."""
    params = binding.params
    if binding.op == "concat":
        axis = params["axis"]
        common = np.broadcast_shapes(*((*x.shape[:axis], 1, *x.shape[axis + 1 :]) for x in parts))
        shapes = [(*common[:axis], arg.sizes[axis], *common[axis + 1 :]) for arg in binding.args]
        return np.concatenate([np.broadcast_to(x, shape) for x, shape in zip(parts, shapes, strict=True)], axis)
    if binding.op == "broadcast":
        return parts[0]
    if binding.op == "transpose":
        return parts[0].transpose(params["perm"])
    if parts[0].size == 1:
        return parts[0].reshape((1,) * binding.var.rank)
    whole = np.broadcast_to(parts[0], binding.args[0].sizes)
    if binding.op == "reshape":
        return compacted(whole.reshape(binding.var.sizes))
    return compacted(sliced(whole, **params))


def gathered(binding: Binding, table: np.ndarray, least: np.ndarray, most: np.ndarray, reduce: Reduce) -> np.ndarray:
    """A gather whose indices lie between `least` and `most`, which are in range.

    If they are not all known, the entries that any of them may choose are reduced.
    """
    axis, batch = binding.params["axis"], binding.params["batch"]
    if table.shape[axis] > 1 and not batch and np.array_equal(least, most):
        return np.asarray(table.take(least.astype(np.intp), axis))
    if table.shape[axis] > 1 and least.min() >= 0:
        table = table[(*(slice(None),) * axis, slice(int(least.min()), int(most.max()) + 1))]
    shape = (*table.shape[:axis], *(1,) * (least.ndim - batch), *table.shape[axis + 1 :])
    return np.reshape(reduce(table, axis=axis), shape)
