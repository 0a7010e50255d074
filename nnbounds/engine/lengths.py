"""A model's programs for new sizes of its inputs, from recordings of earlier imports: see ir/recording.py."""

import threading
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Generic, TypeVar

from nnbounds.frontend.flags import Signature
from nnbounds.ir.recording import Recording, record

T = TypeVar("T")

_MOST_RECORDINGS = 12
_MOST_UNREPAID = 3
"""A recording costs a few imports. So many may be made ahead of those that replays have paid for."""
_REPLAYS_TO_REPAY = 4


class Lengths(Generic[T]):
    """Gives `build(shapes)`, for signatures that differ only in their sizes.

    The first is simply built. After that, the axes that have been seen to change are followed. Sizes that meet no
    recording's conditions, as a length of 1 may not, get a recording of their own.
    """

    def __init__(self, build: Callable[[Signature], T]) -> None:
        self._build = build
        self._first: Sequence[int] | None = None
        self._changing: set[int] = set()
        self._recordings: list[Recording[T]] = []
        self._credit = _MOST_UNREPAID * _REPLAYS_TO_REPAY
        self._lock = threading.Lock()

    def __call__(self, shapes: Signature) -> T:
        sizes = [int(size) for name in sorted(shapes) for size in shapes[name]]
        with self._lock:
            self._first = sizes if self._first is None else self._first
            self._changing |= {at for at, size in enumerate(sizes) if size != self._first[at]}
            for recording in self._recordings:
                if (result := recording.replayed(sizes)) is not None:
                    self._credit += 1
                    return result
            if self._changing and self._credit >= _REPLAYS_TO_REPAY:
                self._credit -= _REPLAYS_TO_REPAY
                if made := record(lambda followed: self._following(shapes, followed), sizes):
                    self._recordings = [made[1], *self._recordings[: _MOST_RECORDINGS - 1]]
                    return made[0]
        return self._build(shapes)

    def _following(self, shapes: Signature, sizes: Sequence[int]) -> T:
        """`int` makes a size a condition."""
        each = (size if at in self._changing else int(size) for at, size in enumerate(sizes))
        return self._build(shapes.resized({name: tuple(islice(each, len(shapes[name]))) for name in sorted(shapes)}))
