"""How much memory this process may take, how much it has, and who has been promised the rest.

Work reserves what it will need at most, before it starts. Caches take only what is left over, and give it back.
"""

import ctypes
import math
import os
import re
import resource
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from numbers import Real
from pathlib import Path

from nnbounds.errors import ModelError, UsageError


class NoRoom(ModelError):
    """Work that would not fit in memory has not been started, or has been stopped."""

    @property
    def subject(self) -> str:
        """The message without its figures, which differ from run to run."""
        return str(self).rpartition(": ")[0]


_C = ctypes.CDLL(None)
_next_look = 0.0
_PAGE = resource.getpagesize()
_UNTOUCHED = 160 * 2**20
"""Address space that threads' stacks, their heaps and BLAS take without filling it."""
_LARGEST_PIECE = 96 * 2**20

_CHANGED = threading.Condition()
_LIMITS: list[int] = []
_RESERVED: dict[int, int] = {}
"""By thread."""
RELEASERS: list[Callable[[], None]] = []
"""Each frees what is kept only to save time."""


@cache
def machine_memory() -> float:
    """Bytes that this machine has, or that a control group above this process allows, or infinity if none says."""
    found = [math.inf]
    with suppress(OSError, ValueError):
        found.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(OSError):
        found += cgroup_limits(Path("/proc/self/cgroup").read_text(), Path("/sys/fs/cgroup"))
    return min(size for size in found if size > 0)


def cgroup_limits(membership: str, root: Path) -> Iterator[int]:
    """Of the groups that /proc/self/cgroup lists, in either version, and of their ancestors."""
    for _, controllers, group in (line.split(":", 2) for line in membership.splitlines()):
        if controllers and "memory" not in controllers.split(","):
            continue
        top, name = (root / "memory", "memory.limit_in_bytes") if controllers else (root, "memory.max")
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            with suppress(OSError, ValueError):
                yield int((top / folder / name).read_text())


def size_named(size: float | str) -> int:
    """A number of bytes, or text such as 4GB, 1.5G or 512MiB. Only the units with an `i` are powers of 1,024."""
    number: object = size
    if isinstance(size, str) and (found := re.fullmatch(r"\s*([0-9]*\.?[0-9]+) *(?:([kmgt])(i?))?b?\s*", size.lower())):
        number = float(found[1]) * (1024 if found[3] else 1000) ** " kmgt".index(found[2] or " ")
    if not (isinstance(number, Real) and 10**6 <= float(number) < math.inf):
        raise UsageError(f"max_memory must be a size of at least 1MB, such as 4GB or 512MiB, not {size!r}")
    return int(float(number))


@contextmanager
def limited(size: float | str | None) -> Iterator[None]:
    """Hold the whole process to this many resident bytes. Of several limits at once, the least counts."""
    if size is None:
        yield
        return
    _LIMITS.append(own := size_named(size))
    try:
        yield
    finally:
        _LIMITS.remove(own)


def _bounds() -> tuple[float, float, float]:
    """On resident memory, on address space (`ulimit -v`) and on data (`ulimit -d`)."""
    space, data = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return min([machine_memory(), *_LIMITS]), space if space > 0 else math.inf, data if data > 0 else math.inf


def limit() -> float:
    return min(_bounds())


def _used() -> tuple[int, int, int]:
    """What counts against each of `_bounds`."""
    try:
        with open("/proc/self/statm", "rb", buffering=0) as stream:
            space, resident, _, _, _, data, _ = (int(pages) * _PAGE for pages in stream.read(256).split())
    except OSError:  # macOS, which gives the peak so far, in bytes
        space = resident = data = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return resident, space + _UNTOUCHED, data + _UNTOUCHED


def room() -> float:
    """Bytes that the process may still take."""
    return min(bound - used for bound, used in zip(_bounds(), _used(), strict=True))


def spare() -> float:
    """What is left of that if all the work in progress were still to take all that it has reserved."""
    return room() - sum(list(_RESERVED.values()))


def piece_bytes() -> int:
    """The size into which large work is cut. It affects only speed and memory."""
    return int(max(min(limit() / 64, _LARGEST_PIECE), 2**20))


def trim() -> None:
    """Hand freed memory back to the system, where the C library holds on to it."""
    with suppress(AttributeError):
        _C.malloc_trim(0)


def tidy() -> None:
    """Between large steps. Where room is short, the holes that they leave in the heap must not add up.

    Looking costs as much as a small step, so with a gigabyte to spare and no limit set, the next look waits 20 ms.
    """
    global _next_look
    if _RESERVED and (_LIMITS or time.monotonic() >= _next_look):
        if (left := spare()) < 0:
            trim()
        _next_look = time.monotonic() + (0.02 if left > 2**30 else 0)


def fits(needed: float) -> bool:
    """Caches are emptied if that is what it takes."""
    if needed <= room():
        return True
    if needed > limit():
        return False
    for release in RELEASERS:
        release()
    trim()
    return needed <= room()


def require_memory(needed: int, subject: str) -> None:
    if not fits(needed):
        bound, used = min(zip(_bounds(), _used(), strict=True), key=lambda pair: pair[0] - pair[1])
        cause = "max_memory" if bound in _LIMITS else "this machine" if bound == machine_memory() else "ulimit"
        raise NoRoom(
            f"{subject}: {_shown(needed)} may be needed beside the {_shown(used)} in use, "
            f"and {cause} allows {_shown(bound)}"
        )


def require_within_limit() -> None:
    """For work whose size is not known beforehand. Only a limit that the caller has set is watched."""
    if _LIMITS and room() < 0 and not fits(0):
        raise NoRoom(f"the work has outgrown max_memory: {_shown(_used()[0])} are in use, of {_shown(limit())}")


def _shown(size: float) -> str:
    return f"{size / 1e9:,.2f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"


@contextmanager
def reserved(needed: int, subject: str, before_waiting: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Room for work that takes at most `needed` more bytes. It waits for other threads' work, if both do not fit."""
    thread = threading.get_ident()
    with _CHANGED:
        outer = _RESERVED.pop(thread, 0)
        _CHANGED.notify_all()  # a thread that waits holds nothing, so that none waits for it
        try:
            while _RESERVED and needed > spare():
                before_waiting()
                _CHANGED.wait()
            require_memory(needed, subject)
            _RESERVED[thread] = max(needed, outer)
        except BaseException:
            _set_reserved(thread, outer)
            raise
    try:
        yield
    finally:
        _set_reserved(thread, outer)


def _set_reserved(thread: int, size: int) -> None:
    with _CHANGED:
        _RESERVED[thread] = size
        if not size:
            del _RESERVED[thread]
        _CHANGED.notify_all()


os.register_at_fork(after_in_child=_RESERVED.clear)
