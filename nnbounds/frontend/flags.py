"""Flags: inputs of one integer or boolean that choose the branch of an If, or give the length of a cache.

A model has a program for each value of its flags, as it has for each shape of its inputs. The two travel together.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from nnbounds.frontend.graph import Graph
from nnbounds.frontend.nodes import Node

SIZE_READERS = frozenset({"Shape", "Size"})
"""They never see their operand's values."""

LENGTH_OPERANDS = {"GroupQueryAttention": (5, 6)}
"""Where an operator takes each row's length less one, and the total length."""

_found: WeakKeyDictionary[Graph, frozenset[str]] = WeakKeyDictionary()


class Signature(Mapping[str, tuple[int, ...]]):
    """The shapes of a model's inputs, by name, with the values of those that may be flags. It can be a key."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]], flags: Mapping[str, int]) -> None:
        self._shapes, self.flags = dict(shapes), dict(flags)

    @staticmethod
    def of(shapes: Mapping[str, Any]) -> Signature:
        return shapes if isinstance(shapes, Signature) else Signature(shapes, {})

    def read_by(self, *graphs: Graph) -> Signature:
        """Without the values that make no difference to these models' programs."""
        names = flags_of(*graphs)
        return Signature(self, {name: value for name, value in self.flags.items() if name in names})

    def resized(self, shapes: Mapping[str, tuple[int, ...]]) -> Signature:
        return Signature({**self, **shapes}, self.flags)

    def __getitem__(self, name: str) -> tuple[int, ...]:
        return self._shapes[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._shapes)

    def __len__(self) -> int:
        return len(self._shapes)

    def __eq__(self, other: object) -> bool:
        return self._key == other._key if isinstance(other, Signature) else self._shapes == other

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return f"Signature({self._shapes}, {self.flags})"

    @cached_property
    def _key(self) -> tuple[frozenset[Any], ...]:
        return frozenset(self._shapes.items()), frozenset(self.flags.items())


def may_be_flag(dtype: np.dtype, shape: Sequence[int]) -> bool:
    return dtype.kind in "biu" and all(size == 1 for size in shape)


def flags_of(*graphs: Graph) -> frozenset[str]:
    """The inputs whose values reach a condition or a total length. Each is a flag if `may_be_flag`."""
    for graph in graphs:
        if graph not in _found:
            _found[graph] = frozenset(_deciding(graph.nodes, ()) & {*graph.inputs, *graph.defaults})
    return frozenset().union(*(_found[graph] for graph in graphs))


def _deciding(nodes: Sequence[Node], wanted: Collection[str]) -> set[str]:
    """The tensors whose values reach one of `wanted`, or a choice that these nodes make."""
    found = set(wanted)
    for node in reversed(nodes):
        is_if = len(node.bodies) == 2
        for body in node.bodies:
            inner = _deciding(
                body.nodes, [own for own, name in zip(body.outputs, node.outputs, strict=True) if name in found]
            )
            outside = body.inputs if is_if else node.inputs
            found.update(name for own, name in zip(body.inputs, outside, strict=False) if own in inner)
        if is_if:
            found.add(node.inputs[0])
        elif node.source.op_type in LENGTH_OPERANDS and not node.bodies:
            found.update(node.inputs[LENGTH_OPERANDS[node.source.op_type][1] :][:1])
        if not node.bodies and node.source.op_type not in SIZE_READERS and not found.isdisjoint(node.outputs):
            found.update(node.inputs)
        found.discard("")
    return found
