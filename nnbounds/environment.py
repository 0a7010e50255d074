"""The floating-point environment that everything assumes: round to nearest, subnormals kept, no traps.

Another library may have left the caller's thread in any other. That changes even how Python reads and prints a float,
and the constants of a module that is imported meanwhile. So this module imports nothing that computes.
"""

import ctypes
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

if sys.platform == "win32":
    raise ImportError("nnbounds does not run on Windows itself: use Linux, as in WSL")

_C = ctypes.PyDLL(None)
_Saved = ctypes.c_uint64 * 16
"""Room for a `fenv_t`, which has 32 bytes at most on x86-64 and aarch64."""
_DEFAULT = ctypes.c_void_p(-1 if sys.platform == "linux" else ctypes.addressof(ctypes.c_char.in_dll(_C, "_FE_DFL_ENV")))
"""C's `FE_DFL_ENV`, on Linux and on macOS."""


@contextmanager
def standard_environment() -> Iterator[None]:
    """The caller's environment is restored afterwards. As a decorator, it covers each call of a function."""
    saved = _Saved()
    if _C.fegetenv(saved) or _C.fesetenv(_DEFAULT):
        raise RuntimeError("the floating-point environment cannot be set")
    try:
        yield
    finally:
        _C.fesetenv(saved)


def is_standard(tiny: float = 2.0**-60, subnormal: float = 5e-324) -> bool:
    """Whether this thread rounds to nearest and keeps subnormals. The arguments stop Python from folding the sums."""
    return 1.0 + tiny == 1.0 - tiny and subnormal + subnormal > 0.0


def untold(*progress: object) -> None:
    """The progress function of a caller that has none."""


def contained(callback: Callable[..., None] | None) -> Callable[..., None]:
    """A caller's function, such that what it does to the environment ends when it returns."""
    return untold if callback is None else standard_environment()(callback)
