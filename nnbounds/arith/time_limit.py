"""A limit on the time that the calling thread's work may take. Long loops look at it between their steps."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from nnbounds.proof.common.deadline import Deadline

_NO_LIMIT = Deadline()
_DEADLINE = ContextVar("deadline", default=_NO_LIMIT)


def current_deadline() -> Deadline:
    return _DEADLINE.get()


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Work inside raises `OutOfTime` soon after so many seconds, or at an outer limit if that comes first."""
    token = _DEADLINE.set(Deadline.after(min(seconds, current_deadline().remaining())))
    try:
        yield
    finally:
        _DEADLINE.reset(token)
