"""The inputs that hold a decoder's keys and values: which axis counts the tokens, and how long the others are."""

import re
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from nnbounds.frontend.flags import Signature, flags_of
from nnbounds.frontend.graph import Graph
from nnbounds.frontend.importer import bindings_so_far
from nnbounds.ir.dims import Dim, Shape, Symbolic

CACHE = re.compile(r"past(_key_values|_key|_value)?[._]\d+([._](decoder|encoder))?([._](key|value))?")


@dataclass(frozen=True)
class Cache:
    shape: Shape
    """Its sizes are known, but for the batch and the length."""
    axis: int
    """The one that counts the tokens."""
    window: int = 0
    """If it slides, the room that it needs. Its length then says nothing of how many tokens there have been."""


_implied: WeakKeyDictionary[Graph, dict[Dim, int]] = WeakKeyDictionary()


def caches_of(graph: Graph, tokens: str) -> dict[str, Cache | None]:
    """Each cache, or None for one whose length is not told from its other sizes."""
    batch = (graph.inputs[tokens].shape or ())[:1]
    shapes = {name: declared.shape or () for name, declared in graph.inputs.items() if CACHE.fullmatch(name)}

    def free(shape: Shape) -> list[int]:
        return [axis for axis, dim in enumerate(shape) if isinstance(dim, Symbolic) and axis and dim not in batch]

    if any(len(free(shape)) > 1 for shape in shapes.values()):
        if graph not in _implied:
            _implied[graph] = _implied_sizes(graph, shapes)
        shapes = {name: _with_sizes(shape, _implied[graph]) for name, shape in shapes.items()}
    windows = {
        name: node.attributes.get("local_window_size", 0)
        for node in graph.nodes
        if node.attributes.get("sliding_window_cache")
        for name in node.inputs
    }
    found: dict[str, Cache | None] = dict.fromkeys(shapes)
    for name, shape in shapes.items():
        if name in windows and len(shape) == 4 and set(free(shape)) <= {2}:
            found[name] = Cache(shape, 2, shape[2] if isinstance(shape[2], int) else windows[name])
        elif len(free(shape)) == 1:
            found[name] = Cache(shape, free(shape)[0])
    return found


def _implied_sizes(graph: Graph, caches: dict[str, Shape]) -> dict[Dim, int]:
    """A cache is joined to the new keys or values, so it has their sizes on every other axis.

    The model is imported for one token. That may stop at a size that is only a name, and goes further once it is known.
    """
    named = {dim for shape in caches.values() for dim in shape[1:] if isinstance(dim, Symbolic)}
    one_token = {
        name: tuple(1 if isinstance(dim, Symbolic) else dim for dim in declared.shape)
        for name, declared in graph.inputs.items()
        if declared.dtype.kind in "biu" and declared.shape is not None
    }
    sizes: dict[Dim, int] = {}
    while True:
        shapes: dict = one_token | {name: _with_sizes(shape, sizes) for name, shape in caches.items()}
        found: dict[Dim, int] = {}
        for binding in bindings_so_far(graph, Signature(shapes, dict.fromkeys(flags_of(graph), 1))):
            if binding.op != "concat":
                continue
            for axis, dims in enumerate(zip(*(part.shape for part in binding.args), strict=True)):
                known = [dim for dim in dims if isinstance(dim, int)]
                if known and axis not in (0, binding.params["axis"]):
                    found |= dict.fromkeys(named.intersection(dims), known[0])
        if found.keys() <= sizes.keys():
            return sizes
        sizes |= found


def _with_sizes(shape: Shape, sizes: dict[Dim, int]) -> Shape:
    return tuple(sizes.get(dim, dim) for dim in shape)
