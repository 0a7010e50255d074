"""Running the kernels on an instruction set other than the fastest."""

from contextlib import contextmanager

from nnbounds import _kernels


@contextmanager
def instruction_set(name):
    """Switch the whole process to another instruction set. No pinned result changes."""
    previous = _kernels.swap_instruction_set(name)
    try:
        yield
    finally:
        _kernels.swap_instruction_set(previous)
