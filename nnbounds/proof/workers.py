"""Running a checker in several processes, which are ended at the deadline, or on other machines.

The processes are plain subprocesses: forking is unsafe beside threads, and `multiprocessing` would rerun the caller's
script.
"""

import math
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from nnbounds.errors import NNBoundsError
from nnbounds.ir.program import ProgramPair
from nnbounds.proof.common.deadline import Deadline, OutOfTime
from nnbounds.proof.common.findings import Finding
from nnbounds.proof.common.subject import Case
from nnbounds.proof.table import imported

_START = "import sys; sys.path[:] = sys.argv[1:]; from nnbounds.proof.workers import serve; serve()"
_PORTIONS = 64

_Portion = tuple[list[dict[str, Any]], float]
Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Generator[Any, None, None]]


def findings(checker: str, cases: Sequence[Case], jobs: int, deadline: Deadline) -> Generator[Finding, None, None]:
    """In the order in which they come. Cases that time ran out for have none. `checker` names a function."""
    jobs = min(jobs, len(cases))
    if jobs == 1 and deadline.at == math.inf:
        yield from imported(checker)(cases, deadline)
        return
    messages: queue.Queue[Finding | Exception | None] = queue.Queue()
    with ExitStack() as stack:
        for job in range(jobs):
            process = subprocess.Popen(
                [sys.executable, "-c", _START, *map(str, sys.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                start_new_session=True,
            )
            work = pickle.dumps((checker, cases[job::jobs], deadline.remaining()))
            relay = threading.Thread(target=_relay, args=(process, work, messages), daemon=True)
            stack.callback(_end, process, relay)
            relay.start()
        while jobs and (seconds := deadline.remaining()):
            try:
                message = messages.get(timeout=min(seconds, 1))
            except queue.Empty:
                continue
            if isinstance(message, Exception):
                raise message
            if message is None:
                jobs -= 1
            else:
                yield message


def findings_elsewhere(
    checker: str, cases: Sequence[Case], mapper: Mapper, deadline: Deadline
) -> Generator[Finding, None, None]:
    """As `findings`, through a map that runs on other machines. The programs travel once, and not with each case."""
    pairs = list(dict.fromkeys(case.programs for case in cases))
    size = -(-len(cases) // _PORTIONS)

    def portions() -> Iterator[_Portion]:
        for start in range(0, len(cases), size):
            if deadline.remaining():
                some = [vars(case) | {"programs": pairs.index(case.programs)} for case in cases[start : start + size]]
                yield some, deadline.remaining()

    with closing(mapper(partial(_check_portion, checker, pairs), portions())) as results:
        for found in results:
            yield from found


def _check_portion(checker: str, pairs: Sequence[ProgramPair], portion: _Portion) -> list[Finding]:
    fields, seconds = portion
    cases = [replace(Case(**one), programs=pairs[one["programs"]]) for one in fields]
    found: list[Finding] = []
    deadline = Deadline.after(seconds)
    with suppress(OutOfTime):
        for finding in imported(checker)(cases, deadline):
            found.append(finding)
    return found


def _relay(process: subprocess.Popen, work: bytes, messages: queue.Queue) -> None:
    """Pass on a worker's messages, the last of which is None."""
    assert process.stdin and process.stdout
    try:
        process.stdin.write(work)
        process.stdin.flush()
        while (message := pickle.load(process.stdout)) is not None:
            messages.put(message)
        messages.put(None)
    except (OSError, EOFError, pickle.UnpicklingError):
        messages.put(NNBoundsError("a checking process ended early: if memory ran out, use fewer jobs"))


def _end(process: subprocess.Popen, relay: threading.Thread) -> None:
    """End a worker, and any solver that it has started."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    relay.join()
    with suppress(OSError), process:
        pass


def _follow_parent() -> None:
    """Standard input closes when the parent ends, however that happens."""
    os.read(0, 1)
    os.killpg(0, signal.SIGKILL)


def serve() -> None:
    """The worker. What its checker prints goes to standard error, clear of the messages."""
    with os.fdopen(os.dup(1), "wb") as channel:
        os.dup2(2, 1)
        checker, cases, seconds = pickle.load(sys.stdin.buffer)
        threading.Thread(target=_follow_parent, daemon=True).start()
        try:
            for finding in imported(checker)(cases, Deadline.after(seconds)):
                pickle.dump(finding, channel)
                channel.flush()
        except OutOfTime:
            pass
        except Exception as error:
            pickle.dump(error, channel)
        pickle.dump(None, channel)
