"""A tree of splits: how a proof cuts boxes into parts. No arithmetic is here, only comparisons."""

from __future__ import annotations

import base64
import math
import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from nnbounds.records import Count, Positive, Record, Stored

_MOST_BYTES = 1 << 30


@dataclass(frozen=True)
class _Packed:
    shape: tuple[Count, ...]
    packed: str


def packed(dtype: str) -> Stored:
    """Marks an array of this little-endian type, which is stored by zlib and then Base64."""

    def write(array: np.ndarray) -> _Packed:
        return _Packed(array.shape, base64.b64encode(zlib.compress(array.astype(dtype).tobytes())).decode())

    def read(stored: _Packed) -> np.ndarray:
        if (size := math.prod(stored.shape) * np.dtype(dtype).itemsize) > _MOST_BYTES:
            raise ValueError(f"an array cannot have shape {list(stored.shape)}")
        try:
            raw = zlib.decompressobj().decompress(base64.b64decode(stored.packed, validate=True), size + 1)
            return np.frombuffer(raw, dtype).reshape(stored.shape)
        except (ValueError, zlib.error) as error:
            raise ValueError(f"an array is damaged: {error}") from None

    return Stored(_Packed, write, read)


@dataclass(frozen=True, eq=False)
class SplitTree(Record):
    """The first `roots` nodes are the boxes given. An axis counts the elements of all inputs, flattened and joined.

    Split k cuts node `parents[k]` in two: node roots + 2k has the points with x[axes[k]] ≤ cuts[k], and the next node
    has the others. So whatever the axes and cuts, the leaves cover the boxes.
    """

    roots: Positive
    parents: Annotated[np.ndarray, packed("<u4")]
    axes: Annotated[np.ndarray, packed("<u4")]
    cuts: Annotated[np.ndarray, packed("<f8")]

    def __post_init__(self) -> None:
        if not (self.parents.ndim == 1 and self.parents.shape == self.axes.shape == self.cuts.shape):
            raise ValueError("each split needs one parent, one axis and one cut")
        if self.roots > _MOST_BYTES >> 6:
            raise ValueError("the tree has too many roots")
        made_before = self.parents < self.roots + 2 * np.arange(len(self.parents))
        if not made_before.all() or len(np.unique(self.parents)) < len(self.parents):
            raise ValueError("each split must cut a node that exists and is not yet cut")
        if not np.isfinite(self.cuts).all():
            raise ValueError("a cut is not a finite number")

    @cached_property
    def leaves(self) -> np.ndarray:
        """The nodes that are not cut, in order."""
        return np.delete(np.arange(self.roots + 2 * len(self.parents)), self.parents)

    def limits(self, nodes: np.ndarray, elements: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each node its root, and arrays `above` and `up_to`: it has the root's points with above < x ≤ up_to."""
        above, up_to = np.full((len(nodes), elements), -np.inf), np.full((len(nodes), elements), np.inf)
        nodes = np.array(nodes, np.int64)
        while (rows := np.flatnonzero(nodes >= self.roots)).size:
            splits, second = np.divmod(nodes[rows] - self.roots, 2)
            at, cuts = (rows, self.axes[splits]), self.cuts[splits]
            above[at] = np.maximum(above[at], np.where(second, cuts, -np.inf))
            up_to[at] = np.minimum(up_to[at], np.where(second, np.inf, cuts))
            nodes[rows] = self.parents[splits]
        return nodes, above, up_to
