"""A map on this machine's cores. Threads do, since the kernels release the interpreter's lock."""

import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from itertools import islice
from typing import TypeVar

from nnbounds.arith.time_limit import current_deadline

T = TypeVar("T")
R = TypeVar("R")

_THREAD = threading.local()


def stop_if_abandoned() -> None:
    """Long work calls this now and then, so that Ctrl-C and a time limit need not wait for it."""
    current_deadline().require_time()
    if hasattr(_THREAD, "abandoned") and any(event.is_set() for event in _THREAD.abandoned):
        raise CancelledError


def map_in_threads(work: Callable[[T], R], items: Iterable[T], threads: int) -> Generator[R]:
    """The results as they come. Only a few items are taken ahead of them."""
    if threads == 1:
        yield from map(work, items)
        return
    abandoned = threading.Event()
    events = abandoned, *getattr(_THREAD, "abandoned", ())
    waiting = iter(items)
    running: set[Future[R]] = set()
    pool = ThreadPoolExecutor(threads, "nnbounds-shard", lambda: setattr(_THREAD, "abandoned", events))
    try:
        while running := running | {pool.submit(work, item) for item in islice(waiting, threads + 1 - len(running))}:
            finished, running = wait(running, return_when=FIRST_COMPLETED)
            yield from (future.result() for future in finished)
    finally:
        abandoned.set()
        pool.shutdown(cancel_futures=True)
