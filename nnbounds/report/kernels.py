"""Whose arithmetic a result is about, in words."""

from nnbounds.semantics.kernels import PINNED, Kernels
from nnbounds.semantics.runtime import Runtime
from nnbounds.semantics.tensor_cores import TensorCore

PINNED_NOTE = "pinned: this is about nnbounds' own kernels. For others, see `--kernels onnxruntime` and `compare`."
INSTRUCTION_ONLY = "this models the instruction, and not TensorRT or any other library"
COPY = "nnbounds' copy of "
"""Goes before the name of kernels that did not themselves give what is claimed."""


def kernels_note(kernels: Kernels, by_bounds: bool = False) -> str:
    """`by_bounds` says that the claim is about inputs that were not run."""
    if kernels == PINNED:
        return PINNED_NOTE
    if kernels.runtime:
        return _runtime_note(kernels.runtime, by_bounds)
    if kernels.tensor_cores:
        return _gpu_note(kernels.name, kernels.tensor_cores)
    return f"{kernels.name}: this is about the run of these kernels"


def _gpu_note(name: str, cores: tuple[TensorCore, ...]) -> str:
    has_tf32 = any(core.operands == "tf32" for core in cores)
    operands = "float32 products take TF32 operands" if has_tf32 else "only float16 products use them"
    return (
        f"{name}'s tensor cores: {INSTRUCTION_ONLY}. "
        f"Blocks run in order, {operands}, and every other step is the pinned one"
    )


def _runtime_note(runtime: Runtime, by_bounds: bool) -> str:
    variant = runtime.variant
    title = f"onnxruntime {variant.version} on the CPU, with {variant.instructions.upper()} and one thread"
    if runtime.compared and by_bounds:
        return (
            f"{title}, as nnbounds models it: it gave the same outputs, bit for bit, on samples of the region. "
            "About its other inputs that is evidence, not proof"
        )
    if runtime.compared:
        return (
            f"{title}: a claim is made only where it gave the same outputs, bit for bit. "
            "About its inner tensors that is evidence, not proof"
        )
    return f"{title}, as nnbounds models it: it was not run, and the fusions are those of {runtime.fusions.by} here"
