"""Search, write a draft, certify that very file, and put it in its place only if it is proved."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from onnx import ModelProto, helper

from nnbounds.analysis.certify import certify
from nnbounds.analysis.fix.conversion import conversion
from nnbounds.analysis.fix.network import Network
from nnbounds.analysis.fix.result import AnyCertificate, FixResult
from nnbounds.analysis.fix.search import Choice, choose
from nnbounds.analysis.fix.substitutes import rounded
from nnbounds.analysis.fix.trials import Trials
from nnbounds.engine.options import Effort
from nnbounds.engine.prepared import Workspace
from nnbounds.engine.task import Task
from nnbounds.files import anchored
from nnbounds.frontend.flat import FlatModel
from nnbounds.frontend.graph import read_model
from nnbounds.frontend.model_files import drafted, publish
from nnbounds.semantics.formats import Format


def repair(
    original: Workspace,
    flat: FlatModel,
    task: Task,
    format: Format,
    output: Path,
    effort: Effort,
    progress: Callable[[int], None],
) -> FixResult:
    """`progress` is told how many trials there have been."""
    uses: Counter[tuple[tuple[str, tuple[int, ...]], ...]] = Counter()
    for run in task.inputs.runs:
        uses[tuple(run.shapes.items())] += run.count
    network = Network(flat, format, [(dict(shapes), count) for shapes, count in uses.items()])
    trials = Trials(original, task, effort)
    choice = choose(network, trials, lambda: progress(trials.count))
    if choice is None:
        return not_fixed(certify(original, task, effort), format, trials.count)
    against_original = replace(task, reference=original)
    return written_if_proved(network, choice, trials, output, lambda draft: certify(draft, against_original, effort))


def written_if_proved(
    network: Network,
    choice: Choice,
    trials: Trials,
    output: Path,
    certified: Callable[[Workspace], AnyCertificate],
    fold: bool = True,
) -> FixResult:
    """Without `fold`, weights stay as stored, behind Casts."""
    model, weights = network.variant(choice.kept, choice.substitutes).parts(rounded if fold else None)
    _declare_outputs(model, network)
    account = conversion(network, choice, weights)
    with drafted(model, weights, output) as draft:
        certificate = certified(Workspace(read_model(draft)))
        written = output if certificate.status == "proved" else None
        if written:
            publish(draft, written)
    certificate = replace(certificate, model=replace(certificate.model, path=written and anchored(written)))
    reason = certificate.reason and f"the model that was found is not proved: {certificate.reason}"
    return FixResult(certificate.status, reason, network.format.name, written, account, trials.count, certificate)


def not_fixed(original: AnyCertificate, format: Format, trials: int) -> FixResult:
    """For a model that fails with every node kept. The original's own certificate says why."""
    if original.status == "proved":
        reason = "the original is proved as it stands, but the search could not confirm it with every node kept"
        return FixResult("unknown", reason, format.name, None, None, trials, original)
    if any(fault.real_fails for fault in original.diagnosis.faults):
        reason = f"no precision helps, since exact arithmetic fails too: {original.reason}"
    else:
        reason = f"keeping every node in float32 is not enough: {original.reason}"
    return FixResult(original.status, reason, format.name, None, None, trials, original)


def _declare_outputs(model: ModelProto, network: Network) -> None:
    """onnx.checker wants a type and a rank for each, which runtimes do without."""
    for output in model.graph.output:
        declared, var = output.type.tensor_type, network.outputs[output.name]
        declared.elem_type = helper.np_dtype_to_tensor_dtype(var.dtype)
        if not declared.HasField("shape"):
            declared.shape.SetInParent()
            for _ in range(var.rank):
                declared.shape.dim.add()
