"""The inputs of a transformer that follow from its tokens: mask, token types, positions and an empty cache."""

import re
from collections.abc import Mapping

import numpy as np

from nnbounds.errors import InputError
from nnbounds.frontend.graph import Graph
from nnbounds.frontend.limits import require_size
from nnbounds.ir.dims import Symbolic

MASKS = ("attention_mask", "input_mask")
TOKEN_TYPES = ("token_type_ids", "segment_ids")
_POSITIONS = ("position_ids", "cache_position")
_TOKENS = ("input_ids", "inputs_embeds")
_CACHE = re.compile(r"past(_key_values|_key|_value)?[._]\d+([._](key|value))?")


def essential(graph: Graph) -> list[str]:
    """The inputs that are never filled in."""
    optional = (*MASKS, *TOKEN_TYPES, *_POSITIONS)
    return [name for name in graph.inputs if name not in optional and not _CACHE.fullmatch(name)]


def filled(graph: Graph, given: Mapping[str, np.ndarray]) -> tuple[dict[str, np.ndarray], list[str]]:
    """With what can be filled in, and a note for each. Axis 0 of every array counts the inputs."""
    arrays, notes = dict(given), []
    source = next((name for name in (*_TOKENS, *essential(graph)) if name in given), None)
    if source is None or given[source].ndim < 3 or len(given) == len(graph.inputs):
        return arrays, []
    if source not in _TOKENS and (len(essential(graph)) > 1 or given[source].dtype.kind not in "iu"):
        return arrays, []
    count, batch, length = given[source].shape[:3]
    caches = {name: _length_axis(graph, name, source) for name in graph.inputs if _CACHE.fullmatch(name)}
    if None in caches.values() or 0 < len(caches.keys() & given.keys()) < len(caches):
        return arrays, []
    past = 0
    for name, axis in caches.items():
        declared = graph.inputs[name]
        assert declared.shape is not None and axis is not None
        if name in given:
            past = given[name].shape[1 + axis]
            continue
        shape = [batch if isinstance(dim, Symbolic) else dim for dim in declared.shape]
        shape[axis] = 0
        require_size(f"input {name!r}", tuple(shape))
        arrays[name] = np.zeros((count, *shape), declared.dtype)
    if caches.keys() - given.keys():
        notes.append("the key-value cache was not given, and was filled in as empty")

    mask_name = next((name for name in MASKS if name in given), None)
    mask = given[mask_name] if mask_name else np.ones((count, batch, past + length), np.int64)
    for name, declared in graph.inputs.items():
        rank = 1 if name == "cache_position" else 2
        if name in arrays or (declared.shape is not None and len(declared.shape) != rank):
            continue
        if name in MASKS:
            values, how = mask, "ones, so no token counts as padding"
        elif name in TOKEN_TYPES:
            values, how = np.zeros((count, batch, length), np.int64), "zeros"
        elif name == "cache_position":
            values, how = np.tile(np.arange(past, past + length), (count, 1)), "a count from the cache's length"
        elif name == "position_ids":
            values, how = _positions(mask, past, (batch, length)), "a count from 0 of unmasked tokens, cache included"
        else:
            continue
        arrays[name] = values.astype(declared.dtype)
        if (arrays[name] != values).any():
            raise InputError(f"input {name!r} cannot be filled in: {declared.dtype} cannot hold {values.max()}")
        notes.append(f"input {name!r} was not given, and was filled in with {how}")
    return arrays, notes


def _length_axis(graph: Graph, cache: str, source: str) -> int | None:
    """The one axis of a cache that is free, and not the batch."""
    shape, tokens = graph.inputs[cache].shape or (), graph.inputs[source].shape or ()
    free = [axis for axis, dim in enumerate(shape) if isinstance(dim, Symbolic) and axis and dim not in tokens[:1]]
    return free[0] if len(free) == 1 else None


def _positions(mask: np.ndarray, past: int, tokens: tuple[int, int]) -> np.ndarray:
    """The first unmasked token is at 0, and padding does not advance the count."""
    wanted = (tokens[0], past + tokens[1])
    if mask.shape[1:] != wanted or not ((mask == 0) | (mask == 1)).all():
        raise InputError(f"input 'position_ids' is missing, and follows only from a mask of 0 and 1 of shape {wanted}")
    return np.maximum(np.cumsum(mask != 0, axis=-1) - 1, 0)[..., past:]
