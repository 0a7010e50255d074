"""Results computed from a model's weights, kept for as long as the weights live."""

import threading
import weakref
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")

_MIN_SIZE = 256
_COMPUTING = threading.RLock()
_RESULTS: dict[int, dict[Hashable, Any]] = {}


def _owner(array: np.ndarray) -> np.ndarray:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def is_constant(array: np.ndarray) -> bool:
    """Whether this is a view of stored weights. Only they are read-only all the way down: inputs are copied."""
    return array.size >= _MIN_SIZE and not _owner(array).flags.writeable


def cached(array: np.ndarray, purpose: Hashable, compute: Callable[[], T]) -> T:
    """`compute()`, which must depend only on `array` and `purpose`, and must not keep a view of `array`."""
    if not is_constant(array):
        return compute()
    owner = _owner(array)
    key = (array.__array_interface__["data"][0], array.shape, array.strides, array.dtype, purpose)
    if key not in _RESULTS.get(id(owner), ()):
        with _COMPUTING:  # so that threads that share a model do not each slice its weights
            if id(owner) not in _RESULTS:
                _RESULTS[id(owner)] = {}
                weakref.finalize(owner, _RESULTS.pop, id(owner), None)
            if key not in _RESULTS[id(owner)]:
                _RESULTS[id(owner)][key] = _frozen(compute())
    return _RESULTS[id(owner)][key]


def _frozen(result: T) -> T:
    """An array that comes from a constant is a constant in its turn."""
    if isinstance(result, np.ndarray):
        _owner(result).flags.writeable = result.flags.writeable = False
    return result
