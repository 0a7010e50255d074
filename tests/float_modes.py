"""Floating-point modes that another library may leave a thread in. Importing this loads no NumPy."""

import platform
from contextlib import contextmanager

from nnbounds import _kernels

if platform.machine().lower() in ("x86_64", "amd64"):
    ENVIRONMENTS = {"flush": 0x9FC0, "down": 0x3F80, "up": 0x5F80, "towards zero": 0x7F80}
else:
    ENVIRONMENTS = {"flush": 1 << 24, "down": 2 << 22, "up": 1 << 22, "towards zero": 3 << 22}
"""To flush is to take both subnormal results and subnormal operands for zero."""


@contextmanager
def environment(state):
    previous = _kernels.swap_environment(state)
    try:
        yield
    finally:
        assert _kernels.swap_environment(previous) & ~0x3F == state  # restored, but for x86's sticky flags
