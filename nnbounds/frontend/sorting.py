"""Putting nodes in an order in which every tensor is made before it is read."""

import heapq
from collections.abc import Collection, Sequence

from nnbounds.errors import ModelError
from nnbounds.frontend.nodes import Node


def in_order(nodes: Sequence[Node], given: Collection[str]) -> tuple[Node, ...]:
    """Sort topologically, keeping the stored order if it is valid. `given` are the inputs and weights."""
    waiting = _dependencies(nodes, given)
    readers: list[list[int]] = [[] for _ in nodes]
    for index, makers in enumerate(waiting):
        for maker in makers:
            readers[maker].append(index)
    ready = [index for index, makers in enumerate(waiting) if not makers]
    ordered = []
    while ready:
        index = heapq.heappop(ready)
        ordered.append(nodes[index])
        for reader in readers[index]:
            waiting[reader].remove(index)
            if not waiting[reader]:
                heapq.heappush(ready, reader)
    if len(ordered) < len(nodes):
        raise ModelError(f"the graph has a cycle through {nodes[_on_cycle(waiting)].source}")
    return tuple(ordered)


def _dependencies(nodes: Sequence[Node], given: Collection[str]) -> list[set[int]]:
    """For each node, the positions of the nodes whose outputs it reads."""
    maker: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.outputs):
            if name in maker or name in given:
                raise ModelError(f"{node.source} writes the tensor {name!r}, which is already defined")
            maker[name] = index
    for node in nodes:
        for name in filter(None, node.inputs):
            if name not in maker and name not in given:
                raise ModelError(f"{node.source} reads the tensor {name!r}, which nothing defines")
    return [{maker[name] for name in node.inputs if name in maker} for node in nodes]


def _on_cycle(waiting: Sequence[set[int]]) -> int:
    """Every node that still waits does so for another, so walking back must come round."""
    index = next(index for index, makers in enumerate(waiting) if makers)
    seen = set()
    while index not in seen:
        seen.add(index)
        index = min(waiting[index])
    return index
