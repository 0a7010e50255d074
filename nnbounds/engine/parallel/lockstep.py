"""Jobs that take turns on the same cores, and wait for each other at steps that are cheaper done together.

Each job has a thread, which serves only to keep its place. When none can go on, the step that was first asked for is
done for all that wait at it, so a job that lags catches up. Outside `in_lockstep`, every step is simply done at once.
"""

import math
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import copy_context
from dataclasses import dataclass, field
from typing import Any, TypeVar

from nnbounds.engine.parallel.local import map_in_threads, stop_if_abandoned

T = TypeVar("T")
R = TypeVar("R")

_SECONDS_TO_START = 5
_THREAD = threading.local()


@dataclass(eq=False)
class _Step:
    rank: float
    operands: list[Any] = field(default_factory=list)
    results: Sequence[Any] | None = None
    is_due: threading.Event = field(default_factory=threading.Event)


class _Cohort:
    def __init__(self, size: int) -> None:
        self.started = threading.Barrier(size)
        self.turn = threading.Lock()
        """Held by the one job that is running."""
        self._lock = threading.Lock()
        self._able = 0
        """The jobs that are running, or wait only for their turn."""
        self._waiting: dict[Hashable, _Step] = {}
        self._ranks: dict[Hashable, int] = {}

    def join(self) -> None:
        with self._lock:
            self._able += 1

    def leave(self) -> None:
        with self._lock:
            self._able -= 1
            if not self._able and self._waiting:
                step = self._waiting.pop(min(self._waiting, key=lambda key: self._waiting[key].rank))
                self._able += len(step.operands)
                step.is_due.set()

    def ask(self, key: Hashable, operand: Any, last: bool) -> tuple[_Step, int]:
        with self._lock:
            rank = math.inf if last else self._ranks.setdefault(key, len(self._ranks))
            step = self._waiting.setdefault(key, _Step(rank))
            step.operands.append(operand)
            return step, len(step.operands) - 1


class _Member:
    def __init__(self, cohort: _Cohort) -> None:
        self.cohort, self.is_able, self.has_turn = cohort, False, False

    def join(self) -> None:
        if not self.is_able:
            self.cohort.join()
            self.is_able = True

    def take_turn(self) -> None:
        self.join()
        self.has_turn = self.has_turn or self.cohort.turn.acquire()

    def stand_aside(self) -> None:
        if self.has_turn:
            self.cohort.turn.release()
        if self.is_able:
            self.cohort.leave()
        self.is_able = self.has_turn = False


def in_lockstep(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """The results, in any order."""
    if len(items) == 1:
        return [work(items[0])]
    cohort, context = _Cohort(len(items)), copy_context()

    def run(item: T) -> R:
        _THREAD.member = member = _Member(cohort)
        try:
            member.join()
            with suppress(threading.BrokenBarrierError):  # one that is late only shares less
                cohort.started.wait(_SECONDS_TO_START)
            member.take_turn()
            return context.copy().run(work, item)
        finally:
            member.stand_aside()
            del _THREAD.member

    return list(map_in_threads(run, items, len(items)))


def is_in_lockstep() -> bool:
    return hasattr(_THREAD, "member")


def together(key: Hashable, operand: T, compute: Callable[[Sequence[T]], Sequence[R]], last: bool = False) -> R:
    """This job's entry in `compute(operands)`, for the jobs that ask with this key. Any one's `compute` may be used.

    If that fails, each job computes its own, and so meets only its own errors. A step that is `last` waits for all
    others. The caller must hold no lock that another job may want.
    """
    if not is_in_lockstep():
        return compute([operand])[0]
    member: _Member = _THREAD.member
    step, at = member.cohort.ask(key, operand, last)
    member.stand_aside()
    step.is_due.wait()
    member.is_able = True  # the cohort has counted it
    member.take_turn()
    stop_if_abandoned()
    if step.results is None and len(step.operands) > 1:
        step.results = ()
        with suppress(Exception):
            step.results = compute(step.operands)
    return step.results[at] if step.results else compute([operand])[0]


@contextmanager
def aside() -> Iterator[Callable[[], None]]:
    """Gives a function to call before waiting for another job. The others then go on without this one, until the end
    of the block."""
    if not is_in_lockstep():
        yield lambda: None
        return
    yield _THREAD.member.stand_aside
    _THREAD.member.take_turn()
