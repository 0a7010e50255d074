"""An account of what a choice changes in the model."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from nnbounds.analysis.fix.network import Network
from nnbounds.analysis.fix.result import ChangedConstant, Conversion, KeptNode, Share
from nnbounds.analysis.fix.search import Choice
from nnbounds.analysis.fix.substitutes import constants_of
from nnbounds.semantics.formats import is_float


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
