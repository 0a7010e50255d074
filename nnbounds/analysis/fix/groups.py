"""The norms and softmaxes that a model spells out in several nodes. Each is kept whole or not at all.

They are found by their wiring, so that any axis and any exporter's spelling will do: a tensor meets a statistic of
itself, with only cheap steps on the way.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from nnbounds.analysis.fix.margins import squares
from nnbounds.frontend.nodes import Node
from nnbounds.ir.program import Program
from nnbounds.semantics.formats import is_float

_MOST_NODES = 16


@dataclass
class Roles:
    """Sets of nodes."""

    varying: set[str] = field(default_factory=set)
    """They give floats that depend on the inputs."""
    reducing: set[str] = field(default_factory=set)
    mixing: set[str] = field(default_factory=set)
    """They work along rows, but are no reduction: products, and norms and softmaxes that are one node."""
    exponentials: set[str] = field(default_factory=set)
    sums_of_squares: dict[str, int] = field(default_factory=dict)
    """With 2 if the node gives the sum, and 1 if it gives its root."""

    def note(self, lowered: Program) -> None:
        squared = squares(lowered)
        results = {lowered.definition[var].source.node: var for var in lowered.tensors.values()}
        for step in lowered.bindings:
            node = step.source.node
            if step.var not in lowered.varying or not is_float(step.var.dtype) or step.op == "input":
                continue
            self.varying.add(node)
            if step.op == "exp":
                self.exponentials.add(node)
            if step.primitive.row_wise:
                result = results.get(node, step.var)
                reduces = not step.primitive.multiplying and math.prod(result.sizes) <= math.prod(step.var.sizes)
                (self.reducing if reduces else self.mixing).add(node)
                if reduces and step.var in squared:
                    self.sums_of_squares[node] = 2 if result in squared else 1


def groups(nodes: Mapping[str, Node], maker: Mapping[str, str], roles: Roles, floats: set[str]) -> list[set[str]]:
    """`nodes` are in the graph's order. `floats` are the float tensors that depend on the inputs."""
    order = {node: at for at, node in enumerate(nodes)}

    def read_by(node: str) -> set[str]:
        return floats.intersection(nodes[node].inputs)

    group_of: dict[str, set[str]] = {}
    for last in nodes:
        inside, ends = {last}, read_by(last)
        while len(ends) > 1 and len(inside) < _MOST_NODES and inside.isdisjoint(roles.mixing):
            latest = max(ends, key=lambda name: (order.get(maker.get(name, ""), -1), name))
            if latest not in maker:
                break
            inside.add(maker[latest])
            ends = ends - {latest} | read_by(maker[latest])
        if len(ends) != 1 or inside.isdisjoint(roles.reducing - {last}) or not inside.isdisjoint(roles.mixing):
            continue
        before = maker.get(ends.pop(), "")
        if before in roles.exponentials and before not in roles.mixing:
            inside.add(before)
            before = next((maker.get(name, "") for name in read_by(before)), "")
        if before in group_of and nodes[before].source.op_type == "Sub":  # the mean or the maximum is taken off
            inside.add(before)
        whole = inside.union(*(group_of.get(node, ()) for node in inside))
        group_of |= dict.fromkeys(whole, whole)
    return list({id(group): group for group in group_of.values()}.values())
