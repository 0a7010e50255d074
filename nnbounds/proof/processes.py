"""Work in other processes, which are ended at a deadline together with any solver that they have started.

They are plain subprocesses: forking is unsafe beside threads, and `multiprocessing` would rerun the caller's script.
Each talks over a socket, and keeps the caller's open files, so that a path such as /dev/stdin means the same there.
"""

import os
import pickle
import queue
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack, suppress
from typing import Any

from nnbounds.errors import NNBoundsError
from nnbounds.frontend.weight_store import pickling_for_children
from nnbounds.proof.common.deadline import Deadline, OutOfTime

_START = "import sys; sys.path[:] = sys.argv[1:]; from nnbounds.proof.processes import serve; serve()"

Send = Callable[[Any], None]


class NotPortable(Exception):
    """The work cannot go to another process, and has not begun."""


def messages(works: Iterable[Callable[[Send], None]], deadline: Deadline) -> Generator[Any, None, None]:
    """What each work sends, as it comes, until all have ended or the deadline has passed. Their errors are raised."""
    received: queue.Queue[Any] = queue.Queue()
    running = 0
    with ExitStack() as stack:
        dumps = stack.enter_context(pickling_for_children())
        for work in works:
            try:
                request = dumps(work)
            except NNBoundsError:
                raise
            except Exception as error:  # a user's object may raise anything
                raise NotPortable(str(error)) from error
            channel, other_end = socket.socketpair()
            with other_end:
                command = [sys.executable, "-c", _START, *map(str, sys.path)]
                process = subprocess.Popen(command, stdout=other_end.fileno(), close_fds=False, start_new_session=True)
            relay = threading.Thread(target=_relay, args=(channel, request, received), daemon=True)
            stack.callback(_end, process, relay)
            relay.start()
            running += 1
        while running and (seconds := deadline.remaining()):
            try:
                message = received.get(timeout=min(seconds, 1))
            except queue.Empty:
                continue
            if isinstance(message, Exception):
                raise message
            if message is None:
                running -= 1
            else:
                yield message


def _relay(channel: socket.socket, request: bytes, received: queue.Queue) -> None:
    """Pass on a process's messages, the last of which is None."""
    with channel, channel.makefile("rb") as stream:
        try:
            channel.sendall(request)
            while (message := pickle.load(stream)) is not None:
                received.put(message)
            received.put(None)
        except (OSError, EOFError, pickle.UnpicklingError):
            received.put(NNBoundsError("a checking process ended early: if memory ran out, use fewer jobs"))


def _end(process: subprocess.Popen, relay: threading.Thread) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    relay.join()
    process.wait()


def _follow_parent(channel: socket.socket) -> None:
    """The other end closes when the parent ends, however that happens."""
    with suppress(OSError):
        while channel.recv(1 << 16):
            pass
    os.killpg(0, signal.SIGKILL)


def serve() -> None:
    """The other process. What its work prints goes to standard error, clear of the messages."""
    channel = socket.socket(fileno=os.dup(1))
    os.dup2(2, 1)

    def send(message: object) -> None:
        channel.sendall(pickle.dumps(message))

    try:
        work = pickle.load(channel.makefile("rb"))
    except Exception as error:  # such as a class of the caller's script
        send(NotPortable(str(error)))
        _follow_parent(channel)  # which is still writing, and reads only afterwards
        return
    threading.Thread(target=_follow_parent, args=(channel,), daemon=True).start()
    try:
        work(send)
    except OutOfTime:
        pass
    except Exception as error:
        send(error)
    send(None)
