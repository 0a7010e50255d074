"""Search, write a draft, certify that very file, and put it in its place only if it is proved."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
from onnx import ModelProto, helper

from nnbounds.analysis.certify import certify
from nnbounds.analysis.fix.network import Network
from nnbounds.analysis.fix.result import (
    AnyCertificate,
    ChangedConstant,
    Conversion,
    FixResult,
    KeptHeadroom,
    KeptNode,
    Share,
)
from nnbounds.analysis.fix.running import runnable
from nnbounds.analysis.fix.search import Choice, choose
from nnbounds.analysis.fix.substitutes import constants_of, rounded
from nnbounds.analysis.fix.trials import Trials
from nnbounds.engine.options import Effort
from nnbounds.engine.prepared import Workspace
from nnbounds.engine.task import Task
from nnbounds.files import anchored
from nnbounds.frontend.flags import Signature
from nnbounds.frontend.flat import FlatModel
from nnbounds.frontend.graph import read_model
from nnbounds.frontend.model_files import drafted, publish
from nnbounds.semantics.formats import Format, is_float


def repair(
    original: Workspace,
    flat: FlatModel,
    task: Task,
    format: Format,
    output: Path,
    effort: Effort,
    progress: Callable[[int], None],
    headroom: float | None = None,
) -> FixResult:
    """`progress` is told how many trials there have been. Without `headroom`, the inputs are all that there are."""
    uses: Counter[Signature] = Counter()
    for run in task.inputs.runs:
        uses[run.shapes.read_by(flat.graph)] += run.count
    network = Network(flat, format, uses.items())
    trials = Trials(original, task, effort, headroom)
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
    choice = runnable(network, choice, trials, output)
    variant = network.variant(choice.kept, choice.substitutes)
    model, weights = variant.parts(rounded if fold else None)
    _declare_outputs(model, network)
    account = conversion(network, choice, weights)
    margin, share = trials.measured(variant.graph)
    if margin and trials.asked and margin.factor < np.inf:
        account = replace(account, headroom=KeptHeadroom(trials.asked, margin.factor, margin.node))
    account = replace(account, relative_error=share if share < np.inf else None)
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


def conversion(network: Network, choice: Choice, weights: Mapping[str, np.ndarray]) -> Conversion:
    """`weights` are those of the file."""
    converted = network.free - choice.kept.keys()
    kept = tuple(
        _kept(network, choice, node) for node in network.nodes if network.floats(node) and node not in converted
    )
    stored = [value for value in weights.values() if is_float(value.dtype)]
    in_format = sum(value.size for value in stored if value.dtype == network.format.dtype)
    return Conversion(
        kept=kept,
        constants=tuple(_changed(network, choice, converted)),
        nodes=Share(len(converted), len(converted) + len(kept)),
        weights=Share(in_format, sum(value.size for value in stored)),
        multiply_adds=_share(network.multiply_adds, converted),
        weight_multiply_adds=_share(network.weight_multiply_adds, converted),
        node_block_list=_block_list(network, [entry.node for entry in kept]),
    )


def _kept(network: Network, choice: Choice, node: str) -> KeptNode:
    source = network.nodes[node].source
    described = source.node, source.op_type, source.module
    if node in choice.kept:
        return KeptNode(*described, choice.kept[node])
    if node in network.structural:
        return KeptNode(*described, "structure")
    return KeptNode(*described, "unsupported" if node in network.unsupported else "unused")


def _share(work: Counter[str], converted: Collection[str]) -> Share:
    return Share(sum(work[node] for node in converted), work.total())


def _changed(network: Network, choice: Choice, converted: frozenset[str]) -> Iterator[ChangedConstant]:
    constants = constants_of(network)
    for name, value in choice.substitutes.items():
        holders = {network.maker[name]} if name in network.maker else network.around(name)
        if not converted.isdisjoint(holders):
            old, new = (x.astype(np.float64).ravel() for x in (constants[name], value))
            at = np.argmax(np.where(np.isfinite(old), np.abs(old), 0))
            yield ChangedConstant(name, float(old[at]), float(new[at]))


def _block_list(network: Network, kept: list[str]) -> tuple[str, ...]:
    flat = network.flat
    constants = [flat.constant_nodes.get(name, "") for node in kept for name in network.floats(node)]
    return tuple(dict.fromkeys(flat.original_names[x] for x in (*kept, *constants) if x in flat.original_names))
