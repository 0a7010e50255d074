"""`--kernels onnxruntime`: taking the graph from the installed onnxruntime, and comparing our bits with its own."""

import platform
import threading
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from weakref import WeakKeyDictionary

import numpy as np

from nnbounds.certificate.claims import Claims, InputResult
from nnbounds.combinations import ONNXRUNTIME, require_combinable
from nnbounds.engine.options import Effort
from nnbounds.engine.pinned_run import run_pinned
from nnbounds.engine.prepared import Prepared, Workspace
from nnbounds.engine.runtimes.onnxruntime import Session, installed
from nnbounds.engine.runtimes.same_bits import DIFFERENT, UNLOCATED, Outputs, differing, is_same
from nnbounds.engine.shard import Shard
from nnbounds.engine.task import Task
from nnbounds.errors import UsageError
from nnbounds.frontend.fusions import fusions_of
from nnbounds.inputs.input_set import Stacked
from nnbounds.ir.onnxruntime.steps import NotReproduced
from nnbounds.semantics.formats import FLOAT32, Arithmetic, is_float
from nnbounds.semantics.kernels import Kernels
from nnbounds.semantics.runtime import NEWEST, OLDEST, Fusions, Instructions, Runtime, requested, variant_of


@dataclass(frozen=True, eq=False)
class _Loaded:
    session: Session
    fusions: Fusions


_LOADED: WeakKeyDictionary[Workspace, _Loaded] = WeakKeyDictionary()
_LOADING = threading.Lock()


def with_runtime(workspace: Workspace, claims: Claims) -> Claims:
    """Claims about onnxruntime by name, completed with its variant and with the graph that it makes of this model."""
    request = requested(claims.kernels.name)
    if request is None or claims.kernels.runtime:
        return claims
    graph = workspace.graph
    types = {x.dtype for x in graph.inputs.values()} | {x.dtype for x in graph.weights.values()}
    floats = set(filter(is_float, types))
    as_stored = (Arithmetic(), Arithmetic(FLOAT32)) if floats <= {FLOAT32.dtype} else (Arithmetic(),)
    if claims.arithmetic not in as_stored:
        require_combinable(ONNXRUNTIME, *claims.arithmetic.asked())
    major, minor, *_ = installed().__version__.split(".")
    here = (int(major), int(minor)), instructions_here()
    version, instructions = request[0] or here[0], request[1] or here[1]
    if (version, instructions) != here and not OLDEST <= version <= NEWEST:
        raise UsageError("there are rules for onnxruntime {}.{} to {}.{}, and no other".format(*OLDEST, *NEWEST))
    if instructions is None:
        raise UsageError("this processor has neither AVX2 nor NEON: name a variant, as in --kernels onnxruntime-avx2")
    runtime = Runtime(variant_of(version, instructions), _loaded(workspace).fusions, (version, instructions) == here)
    return replace(claims, float_side=Kernels(runtime.name, runtime=runtime), arithmetic=Arithmetic())


def instructions_here() -> Instructions | None:
    if platform.machine().lower() in ("aarch64", "arm64"):
        return "neon"
    features = np._core._multiarray_umath.__cpu_features__  # type: ignore[attr-defined]
    return "avx512" if features.get("AVX512F") else "avx2" if features.get("AVX2") else None


def _loaded(workspace: Workspace) -> _Loaded:
    with _LOADING:
        if workspace not in _LOADED:
            with TemporaryDirectory() as folder:
                saved = Path(folder, "optimised.onnx")
                session = _saving(workspace, saved)
                _LOADED[workspace] = _Loaded(session, fusions_of(workspace.graph, saved, installed().__version__))
        return _LOADED[workspace]


def _saving(workspace: Workspace, path: Path) -> Session:
    """The default session. The graph is saved without the layout that x86 gives images: the rule for Conv has that."""
    stored = workspace.stored()
    if not any(node.source.op_type == "Conv" for node in workspace.graph.nodes):
        return Session(stored, 1, save_to=path)
    Session(stored, 1, save_to=path, without=["NchwcTransformer"])
    return Session(stored, 1)


def with_own_outputs(workspace: Workspace, task: Task, shard: Shard) -> Shard:
    """They are taken on this machine, which is the one that the kernels describe, wherever the shard then goes."""
    kernels = task.claims.kernels
    if not _is_compared(kernels):
        return shard
    fed = task.prepare(workspace, shard.inputs.shapes).fed(shard.inputs)
    return replace(shard, runtime_outputs=_own_outputs(workspace, fed))


def with_first_difference(
    workspace: Workspace, task: Task, effort: Effort, results: list[InputResult]
) -> list[InputResult]:
    """The first input whose bits differ is given a reason that names the node."""
    first = next((result for result in results if result.reason == UNLOCATED), None)
    if first is None:
        return results
    reason = str(_difference(workspace, task.claims.kernels, task.alone(workspace, first.index)[1].inputs, effort))
    return [replace(result, reason=reason) if result is first else result for result in results]


def require_reproduced(
    workspace: Workspace, kernels: Kernels, inputs: Stacked, effort: Effort, ours: Outputs | None = None
) -> None:
    """For results that cannot say `unknown`. `ours` are the model's outputs, if they have been computed."""
    if _is_compared(kernels):
        ours = ours or run_pinned(workspace.prepare(inputs.shapes, Arithmetic(), kernels=kernels), inputs, effort)
        for index in differing(ours, _own_outputs(workspace, inputs)):
            raise _difference(workspace, kernels, Stacked.of([_feeds(inputs, index)]), effort)


def _is_compared(kernels: Kernels) -> bool:
    return bool(kernels.runtime and kernels.runtime.compared)


def _own_outputs(workspace: Workspace, inputs: Stacked) -> list[Outputs]:
    session = _loaded(workspace).session
    return [session.run(workspace.graph.outputs, _feeds(inputs, index)) for index in range(inputs.count)]


def _feeds(inputs: Stacked, index: int) -> dict[str, np.ndarray]:
    """Copies, since the order of a sum depends on its address, and a new array is aligned as the rules expect."""
    return {name: np.array(array[index], order="C") for name, array in inputs.arrays.items()}


def _difference(workspace: Workspace, kernels: Kernels, one: Stacked, effort: Effort) -> NotReproduced:
    """Names the first node whose result is not ours. To see them all, onnxruntime runs its own graph as it saved it."""
    program = workspace.prepare(one.shapes, Arithmetic(), kernels=kernels).program
    tensors = {name: var for name, var in program.tensors.items() if var in program.varying}
    ours = run_pinned(Prepared(program.returning(tensors)), one, effort)
    with TemporaryDirectory() as folder:
        saved = Path(folder, "optimised.onnx")
        _saving(workspace, saved)
        names = [name for name in tensors if name not in one.arrays]
        session = Session(saved, 1, names, optimise=False)
        theirs = session.run(session.readable(names), _feeds(one, 0))
    wrong = {tensors[name] for name, x in theirs.items() if not is_same(ours[name][0], x)}
    where = next((f", first at {binding.source}" for binding in program.bindings if binding.var in wrong), "")
    return NotReproduced(DIFFERENT + where)
