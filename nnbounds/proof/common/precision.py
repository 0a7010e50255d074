"""Arb's working precision, which belongs to the whole process."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from flint import ctx

_ONE_THREAD_AT_A_TIME = threading.RLock()


@contextmanager
def working_precision(bits: int) -> Iterator[None]:
    """Other threads wait their turn, so never yield from inside it."""
    with _ONE_THREAD_AT_A_TIME, ctx.workprec(bits):
        yield
