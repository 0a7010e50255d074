"""The time and memory of a call, or of a whole command."""

import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def least_seconds(work: Callable[[], object]) -> float:
    return min(seconds(work) for _ in range(4))


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


@dataclass(frozen=True)
class Usage:
    status: int
    output: str
    seconds: float
    cpu_seconds: float
    peak: int
    """Resident bytes of the largest process, mapped pages included."""

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s | {self.cpu_seconds:.2f} s | {self.peak / 1e6:,.0f} MB"


def command(*arguments: object) -> Usage:
    with suppress(OSError):  # a child's peak starts from this process's, so that is set back to its present size
        Path("/proc/self/clear_refs").write_text("5")
    start = time.perf_counter()
    words = [sys.executable, "-m", "nnbounds", *map(str, arguments)]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        output = process.stdout.read() if process.stdout else ""
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    return Usage(
        os.waitstatus_to_exitcode(status), output, seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024
    )


def measure(title: str, *arguments: object) -> Usage:
    usage = command(*arguments)
    if usage.status:
        raise SystemExit(f"{title}: the command failed\n{usage.output}")
    print(f"| {title} | {usage} |", flush=True)
    return usage
