"""The inputs of a transformer that follow from its tokens: mask, token types, positions, lengths and an empty cache."""

import re
from collections.abc import Mapping

import numpy as np

from nnbounds.errors import InputError
from nnbounds.frontend.flags import LENGTH_OPERANDS
from nnbounds.frontend.graph import Graph
from nnbounds.frontend.limits import require_size
from nnbounds.inputs.caches import CACHE, Cache, caches_of
from nnbounds.ir.dims import Symbolic

MASKS = ("attention_mask", "input_mask")
TOKEN_TYPES = ("token_type_ids", "segment_ids")
CACHE_FLAG = "use_cache_branch"
POSITIONS = ("position_ids", "cache_position")
_TOKENS = ("input_ids", "inputs_embeds")
_ENCODED, _ENCODER_MASK = "encoder_hidden_states", "encoder_attention_mask"
OF_THE_ENCODER = re.compile(r"[._]encoder")


def essential(graph: Graph) -> list[str]:
    """The inputs that are never filled in."""
    optional = {*MASKS, *TOKEN_TYPES, *POSITIONS, *lengths(graph)}
    if any(CACHE.fullmatch(name) for name in graph.inputs):
        optional.add(CACHE_FLAG)
    if _ENCODED in graph.inputs:
        optional.add(_ENCODER_MASK)
    return [name for name in graph.inputs if name not in optional and not CACHE.fullmatch(name)]


def filled(graph: Graph, given: Mapping[str, np.ndarray]) -> tuple[dict[str, np.ndarray], list[str]]:
    """With what can be filled in, and a note for each. Axis 0 of every array counts the inputs."""
    arrays, notes = dict(given), []
    if len(given) == len(graph.inputs):
        return arrays, []
    needed = essential(graph)
    source = next((name for name in (*_TOKENS, *needed) if name in given), None)
    if source is None or given[source].ndim < 3:
        return arrays, []
    if source not in _TOKENS and (len(needed) > 1 or given[source].dtype.kind not in "iu"):
        return arrays, []
    count, batch, length = given[source].shape[:3]
    found = caches_of(graph, source)
    caches = {name: cache for name, cache in found.items() if cache}
    if len(caches) < len(found) or 0 < len(caches.keys() & given.keys()) < len(caches):
        return arrays, []
    if caches.keys() - given.keys():
        if CACHE_FLAG in given and given[CACHE_FLAG].any():
            raise InputError(f"input {CACHE_FLAG!r} is true, so the key-value cache must be given")
        if CACHE_FLAG not in graph.inputs and any(map(OF_THE_ENCODER.search, caches)):
            return arrays, []  # such a decoder cannot compute the encoder's keys and values
        arrays |= {name: _empty(graph, name, cache, count, batch) for name, cache in caches.items()}
        notes.append("the key-value cache was not given, and was filled in as empty")
    mask_name = next((name for name in MASKS if name in given), None)
    past = _past({name: cache for name, cache in caches.items() if not cache.window}, arrays)
    if caches.keys() & given.keys() and all(cache.window for cache in caches.values()):
        if mask_name is None:
            return arrays, []  # only the mask tells how many tokens there have been
        past = given[mask_name].shape[-1] - length
    mask = given[mask_name] if mask_name else np.ones((count, batch, past + length), np.int64)
    roles = lengths(graph)
    for name, declared in graph.inputs.items():
        if name in arrays:
            continue
        if name in MASKS:
            values, how = mask, "ones, so no token counts as padding"
        elif name in TOKEN_TYPES:
            values, how = np.zeros((count, batch, length), np.int64), "zeros"
        elif name == "cache_position":
            values, how = np.tile(np.arange(past, past + length), (count, 1)), "a count from the cache's length"
        elif name == "position_ids" and (declared.shape is None or len(declared.shape) == 2):
            values, how = _positions(mask, past, (batch, length)), "a count from 0 of unmasked tokens, cache included"
        elif name == _ENCODER_MASK and _ENCODED in given:
            values, how = np.ones(given[_ENCODED].shape[:3], np.int64), "ones"
        elif name == CACHE_FLAG and caches:
            values, how = (
                _spread(np.full(count, past > 0), graph, name),
                "true" if past else "false, for an empty cache",
            )
        elif roles.get(name) == "rows":
            unmasked = (mask != 0).reshape(count, batch, -1).sum(-1)
            values, how = _spread(unmasked - 1, graph, name), "each row's unmasked tokens less one, cache included"
        elif roles.get(name) == "total":
            values, how = _spread(np.full(count, mask.shape[-1]), graph, name), "the number of tokens, cache included"
        else:
            continue
        if declared.shape is not None and len(declared.shape) != values.ndim - 1:
            continue
        arrays[name] = values.astype(declared.dtype)
        if (arrays[name] != values).any():
            raise InputError(f"input {name!r} cannot be filled in: {declared.dtype} cannot hold {values.max()}")
        notes.append(f"input {name!r} was not given, and was filled in with {how}")
    return arrays, notes


def lengths(graph: Graph) -> dict[str, str]:
    """The inputs that an attention reads as the lengths of its "rows", or as the "total" one."""
    found: dict[str, str] = {}
    for node in graph.nodes:
        for position, role in zip(LENGTH_OPERANDS.get(node.source.op_type, ()), ("rows", "total"), strict=False):
            found |= {name: role for name in node.inputs[position : position + 1] if name in graph.inputs}
    return found


def _empty(graph: Graph, name: str, cache: Cache, count: int, batch: int) -> np.ndarray:
    shape = [batch if isinstance(dim, Symbolic) else dim for dim in cache.shape]
    shape[cache.axis] = cache.window
    require_size(f"input {name!r}", tuple(shape))
    return np.zeros((count, *shape), graph.inputs[name].dtype)


def _past(caches: Mapping[str, Cache], arrays: Mapping[str, np.ndarray]) -> int:
    """How many tokens the cache holds. A merged decoder that is told not to read it takes it as empty."""
    own = [arrays[name].shape[1 + cache.axis] for name, cache in caches.items() if not OF_THE_ENCODER.search(name)]
    past = own[-1] if own else 0
    if past == 0 or CACHE_FLAG not in arrays or arrays[CACHE_FLAG].all():
        return past
    if arrays[CACHE_FLAG].any():
        raise InputError(f"the inputs differ in {CACHE_FLAG!r}, so no one mask fits them: give every input in full")
    return 0


def _spread(values: np.ndarray, graph: Graph, name: str) -> np.ndarray:
    """With axes of size 1 at the end, up to the declared rank."""
    rank = len(graph.inputs[name].shape or ())
    return values.reshape(*values.shape, *[1] * (rank + 1 - values.ndim))


def _positions(mask: np.ndarray, past: int, tokens: tuple[int, int]) -> np.ndarray:
    """The first unmasked token is at 0, and padding does not advance the count."""
    wanted = (tokens[0], past + tokens[1])
    if mask.shape[1:] != wanted or not ((mask == 0) | (mask == 1)).all():
        raise InputError(f"input 'position_ids' is missing, and follows only from a mask of 0 and 1 of shape {wanted}")
    return np.maximum(np.cumsum(mask != 0, axis=-1) - 1, 0)[..., past:]
