"""Whose arithmetic a result is about, in words."""

from nnbounds.semantics.kernels import PINNED, Kernels

PINNED_NOTE = "pinned: this is about nnbounds' own kernels. For other runtimes, see `compare` and `--profile portable`."


def kernels_note(kernels: Kernels) -> str:
    if kernels == PINNED:
        return PINNED_NOTE
    return f"{kernels.name}: this is about the run of these kernels"
