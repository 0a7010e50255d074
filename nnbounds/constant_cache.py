"""Results computed from a model's weights, kept with those weights as far as a budget allows.

A run goes through the weights in a cycle, so dropping the oldest result would drop each just before its next use.
Instead the first to come stay. A result that is refused twice takes the place of those not used in between.
"""

import itertools
import threading
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, is_dataclass
from typing import Any, Literal, TypeVar

import numpy as np

from nnbounds import memory

T = TypeVar("T")
Worth = Literal["essential", "dear", "cheap"]
"""Whether a result is part of a program, so that a second copy would only take more room; or slow to compute again,
beside the work that uses it; or quick."""

BUDGETS: dict[Worth, int] = {"dear": 2**31, "cheap": 2**28}
_MIN_SIZE = 256
_NEGLIGIBLE_BYTES = 1024
_MISSING: Any = object()
_CLOCK = itertools.count(1)


@dataclass(eq=False)
class _Entry:
    worth: Worth
    value: Any = _MISSING
    size: int = 0
    used: int = 0
    refused: int = 0
    computing: threading.RLock = field(default_factory=threading.RLock)


_RESULTS: dict[int, dict[Hashable, _Entry]] = {}
_BUDGETED: weakref.WeakSet[_Entry] = weakref.WeakSet()
_ADMITTING = threading.RLock()


def owner(array: np.ndarray) -> np.ndarray:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def is_constant(array: np.ndarray) -> bool:
    """Whether this is a view of stored weights. Only they are read-only all the way down: inputs are copied."""
    return array.size >= _MIN_SIZE and not owner(array).flags.writeable


def cached(array: np.ndarray, purpose: Hashable, compute: Callable[[], T], worth: Worth = "dear") -> T:
    """`compute()`, which must depend only on `array` and `purpose`, and must not keep a view of `array`."""
    if not is_constant(array):
        return compute()
    entry = _entry(array, purpose, worth)
    entry.used, value = next(_CLOCK), entry.value
    if value is _MISSING and entry.refused:
        value = _offered(entry, compute())
    elif value is _MISSING:
        with entry.computing:  # so that threads that share a model do not each slice its weights
            if (value := entry.value) is _MISSING:
                value = _offered(entry, compute())
    return value


def _entry(array: np.ndarray, purpose: Hashable, worth: Worth) -> _Entry:
    stored, fresh = owner(array), dict[Hashable, _Entry]()
    entries = _RESULTS.setdefault(id(stored), fresh)
    if entries is fresh:
        weakref.finalize(stored, _RESULTS.pop, id(stored), None)
    key = (array.__array_interface__["data"][0], array.shape, array.strides, array.dtype, purpose)
    return entries.get(key) or entries.setdefault(key, _Entry(worth))


def _offered(entry: _Entry, value: T) -> T:
    if isinstance(value, np.ndarray):  # an array that comes from a constant is a constant in its turn
        owner(value).flags.writeable = value.flags.writeable = False
    entry.size = _size(value)
    if entry.worth == "essential" or entry.size <= _NEGLIGIBLE_BYTES:
        entry.value = value
        return value
    with _ADMITTING:
        if entry.refused and not _has_room(entry):
            _drop(lambda other: other.worth == entry.worth and other.used < entry.refused)
        if _has_room(entry):
            entry.value, entry.refused = value, 0
            _BUDGETED.add(entry)
        else:
            entry.refused = next(_CLOCK)
    return value


def _has_room(entry: _Entry) -> bool:
    return kept_bytes(entry.worth) + entry.size <= BUDGETS[entry.worth] and memory.spare() >= 0


def kept_bytes(worth: Worth) -> int:
    with _ADMITTING:
        return sum(entry.size for entry in _BUDGETED if entry.worth == worth)


def _size(value: object) -> int:
    if isinstance(value, np.ndarray):
        return value.nbytes
    return sum(map(_size, vars(value).values() if is_dataclass(value) else value if isinstance(value, tuple) else ()))


def _drop(chosen: Callable[[_Entry], bool]) -> None:
    with _ADMITTING:
        for entry in [entry for entry in _BUDGETED if chosen(entry)]:
            entry.value = _MISSING
            _BUDGETED.remove(entry)


memory.RELEASERS.append(lambda: _drop(lambda entry: True))
