"""Whose arithmetic a result is about, in words."""

from nnbounds.semantics.kernels import PINNED, Kernels
from nnbounds.semantics.runtime import Runtime

PINNED_NOTE = "pinned: this is about nnbounds' own kernels. For others, see `--kernels onnxruntime` and `compare`."


def kernels_note(kernels: Kernels) -> str:
    if kernels == PINNED:
        return PINNED_NOTE
    if kernels.runtime:
        return _runtime_note(kernels.runtime)
    return f"{kernels.name}: this is about the run of these kernels"


def _runtime_note(runtime: Runtime) -> str:
    variant = runtime.variant
    title = f"onnxruntime {variant.version} on the CPU, with {variant.instructions.upper()} and one thread"
    if runtime.compared:
        return (
            f"{title}: a claim is made only where it gave the same outputs, bit for bit. "
            "About its inner tensors that is evidence, not proof"
        )
    return f"{title}, as nnbounds models it: it was not run, and the fusions are those of {runtime.fusions.by} here"
