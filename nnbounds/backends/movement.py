"""Movement primitives on NumPy arrays of any element type, shared by every backend."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nnbounds.ir.compact import sliced
from nnbounds.ir.evaluate import BadOperand
from nnbounds.ir.program import Binding

# Arrays may have extra leading axes, beyond the rank of their variable. Those are carried along.


def _extra(binding: Binding, x: np.ndarray) -> int:
    return x.ndim - binding.args[0].rank


def _reshape(binding: Binding, x: np.ndarray) -> np.ndarray:
    return x.reshape(x.shape[: _extra(binding, x)] + binding.var.sizes)


def _transpose(binding: Binding, x: np.ndarray) -> np.ndarray:
    extra = _extra(binding, x)
    return x.transpose((*range(extra), *(extra + axis for axis in binding.params["perm"])))


def _broadcast(binding: Binding, x: np.ndarray) -> np.ndarray:
    return np.broadcast_to(x, x.shape[: _extra(binding, x)] + binding.var.sizes)


def _slice(binding: Binding, x: np.ndarray) -> np.ndarray:
    return sliced(x, **{**binding.params, "axis": _extra(binding, x) + binding.params["axis"]})


def _concat(binding: Binding, *parts: np.ndarray) -> np.ndarray:
    return np.concatenate(parts, axis=_extra(binding, parts[0]) + binding.params["axis"])


def _gather(binding: Binding, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
    extra, batch = _extra(binding, x), binding.params["batch"]
    axis = extra + binding.params["axis"]
    length = x.shape[axis]
    if indices.size and not -length <= int(indices.min()) <= int(indices.max()) < length:
        wrong = int(indices.max()) if int(indices.max()) >= length else int(indices.min())
        raise BadOperand(f"index or token id {wrong} is out of range for a table of {length} entries")
    shape = x.shape[:extra] + binding.var.sizes
    indices = np.asarray(indices).astype(np.intp)
    if math.prod(indices.shape[:batch]) == 1 or math.prod(x.shape[extra:axis]) == 1:
        return x[(*(slice(None),) * axis, indices, ...)].reshape(shape)
    # One index array for each axis up to `axis`, laid out as in the result.
    own = indices.ndim - batch
    grids = np.indices(x.shape[extra:axis] + (1,) * own, sparse=True)[: axis - extra]
    spread = indices.reshape(indices.shape[:batch] + (1,) * (axis - extra - batch) + indices.shape[batch:])
    key: tuple[Any, ...] = (*(slice(None),) * extra, *grids, spread)
    return x[key].reshape(shape)


MOVES: dict[str, Callable[..., np.ndarray]] = {
    "reshape": _reshape,
    "transpose": _transpose,
    "broadcast": _broadcast,
    "slice": _slice,
    "concat": _concat,
    "gather": _gather,
}
