"""Keeping the nodes that onnxruntime cannot run in float16, though their schemas allow it."""

from bisect import bisect_left
from collections.abc import Collection, Mapping
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from onnx import ModelProto

from nnbounds.analysis.fix.network import Network
from nnbounds.analysis.fix.result import Reason
from nnbounds.analysis.fix.search import Choice
from nnbounds.analysis.fix.substitutes import rounded
from nnbounds.analysis.fix.trials import Trials
from nnbounds.engine.runtimes.onnxruntime import Session
from nnbounds.errors import ModelError
from nnbounds.frontend.model_files import drafted
from nnbounds.semantics.formats import FLOAT16


def runnable(network: Network, choice: Choice, trials: Trials, output: Path) -> Choice:
    """The choice, with more nodes kept if the installed onnxruntime runs the original and not the result.

    Halving finds the first node that it cannot take, which is kept with all others of its operator and attributes.
    """
    if network.format != FLOAT16 or not find_spec("onnxruntime"):
        return choice
    feeds = trials.shards[0].inputs.feeds(0)
    outputs = list(network.flat.graph.outputs)

    def fails(kept: Collection[str]) -> bool:
        with drafted(*network.variant(kept, choice.substitutes).parts(rounded), output) as draft:
            return not _runs(draft, outputs, feeds)

    kept: dict[str, Reason] = dict(choice.kept)
    if not fails(kept) or not _runs(trials.original.stored(), outputs, feeds):
        return choice
    while converted := [node for node in network.nodes if node in network.free and node not in kept]:
        first = bisect_left(range(len(converted)), True, key=lambda at: fails([*kept, *converted[at + 1 :]]))
        if first == len(converted):
            break
        culprit = network.flat.protos[converted[first]]
        for node in converted:
            proto = network.flat.protos[node]
            if (proto.op_type, proto.attribute) == (culprit.op_type, culprit.attribute):
                kept[node] = "unsupported"
    together: dict[str, Reason] = dict.fromkeys(network.whole(kept), "together")
    return replace(choice, kept=together | kept)


def _runs(model: Path | ModelProto, outputs: list[str], feeds: Mapping[str, np.ndarray]) -> bool:
    try:
        Session(model, jobs=1).run(outputs, feeds)
    except ModelError:
        return False
    return True
