"""What the native kernels run on: the floating-point environment, threads, instruction set and memory."""

import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache, lru_cache
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from nnbounds import _kernels, memory
from nnbounds.arith.time_limit import current_deadline
from nnbounds.environment import is_standard, standard_environment
from nnbounds.errors import UsageError

T = TypeVar("T")

_POOLED_BYTES = 1 << 15


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_count() -> int:
    """How many threads the calling thread's kernels may use."""
    count = _kernels.swap_thread_count(1)
    _kernels.swap_thread_count(count)
    return count


@contextmanager
def computing(threads: int) -> Iterator[None]:
    """Use `threads` threads, rounding to nearest with subnormals kept, whatever the caller had set.

    NumPy's arithmetic needs that environment as much as the kernels do. BLAS is held to the calling thread, since its
    own threads keep for good the environment in which they were started. Every public call runs inside this.
    """
    count, disturbed = _kernels.swap_thread_count(threads), not is_standard()
    try:
        with standard_environment(), np.errstate(all="warn", under="ignore"), _SERIAL_BLAS as held:
            if disturbed and not held:
                raise UsageError(
                    "another library has changed the rounding mode or flushes subnormals, and this NumPy's BLAS cannot "
                    "be kept from doing the same in its threads: install a NumPy that uses OpenBLAS"
                )
            yield
    finally:
        _kernels.swap_thread_count(count)


def instruction_sets() -> list[str]:
    """Those that this processor can run. The last is the fastest, and the default."""
    return _kernels.instruction_sets()


@lru_cache(maxsize=1024)
def common_shape(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, ...]:
    """NumPy takes longer to broadcast two shapes than a kernel takes over a small tensor."""
    return np.broadcast_shapes(a, b)


def empty(shape: Sequence[int], dtype: Any) -> np.ndarray:
    """As `np.empty`, from memory that earlier results have released."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return np.empty(shape, dtype) if size < _POOLED_BYTES else np.ndarray(shape, dtype, _kernels.buffer(size))


def limit_unused(size: int) -> None:
    """How much released memory may be kept for later results."""
    _kernels.swap_unused_limit(size)


memory.RELEASERS.append(lambda: limit_unused(_kernels.swap_unused_limit(0)))


def for_each(work: Callable[[T], None], tasks: Sequence[T]) -> None:
    """Run the tasks on the allowed threads. Inside a task, kernels and BLAS use one thread."""
    threads = min(thread_count(), len(tasks))
    queue, deadline = iter(tasks), current_deadline()

    def drain() -> None:
        with computing(1):
            for task in queue:
                deadline.require_time()
                work(task)

    others = [_executor(os.getpid()).submit(drain) for _ in range(threads - 1)]
    try:
        drain()
    finally:
        for other in others:
            if not other.cancel():
                other.result()


@cache
def _executor(process: int) -> ThreadPoolExecutor:
    """One for each process, since a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(available_cores(), thread_name_prefix="nnbounds")


class _SerialBlas:
    """Holds BLAS to one thread, from when the first caller enters until the last one leaves."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._limit = ExitStack()
        self._blas: Any = None

    def __enter__(self) -> bool:
        """False if no BLAS can be held, as with Apple's Accelerate."""
        with self._lock:
            self._blas = self._blas or ThreadpoolController().select(user_api="blas")
            if self._users == 0:
                self._limit.enter_context(self._blas.limit(limits=1))
            self._users += 1
            return bool(self._blas.lib_controllers)

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._limit.close()


_SERIAL_BLAS = _SerialBlas()
