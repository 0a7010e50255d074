"""The evidence of a range proof, and the ranges that it gives. See region.schema.json for the keys."""

from __future__ import annotations

import base64
import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnbounds.errors import CertificateError

_MOST_ENTRIES = 1 << 24


@dataclass(frozen=True)
class TensorRange:
    """Every finite element of an ONNX tensor lies between these ends."""

    name: str
    format: str
    lower: float
    upper: float
    masked: bool
    """Whether it may also hold an infinite mask, or a NaN that the graph replaces."""
    headroom: float | None
    """How many times larger it could be, masks aside. None if it is 0. An explanation, not a claim."""

    def joined(self, other: TensorRange) -> TensorRange:
        headroom = min((x.headroom for x in (self, other) if x.headroom is not None), default=None)
        ends = min(self.lower, other.lower), max(self.upper, other.upper)
        return TensorRange(self.name, self.format, *ends, self.masked or other.masked, headroom)


@dataclass(frozen=True, eq=False)
class StepRange:
    """The finite results of one primitive. The ends are compact arrays of float64: see ir/compact.py."""

    node: str
    op: str
    lower: np.ndarray
    upper: np.ndarray
    radius: float | None = None
    """For a softmax or a norm, a bound on the 1-norm or 2-norm of each row."""

    def to_json(self) -> dict[str, Any]:
        data: dict[str, Any] = {"node": self.node, "op": self.op}
        if self.lower.size == 1:
            data |= {"lower": self.lower.item(), "upper": self.upper.item()}
        else:
            packed = zlib.compress(np.stack([self.lower, self.upper]).astype("<f8").tobytes())
            data |= {"shape": list(self.lower.shape), "ends": base64.b64encode(packed).decode()}
        return data if self.radius is None else data | {"radius": self.radius}

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> StepRange:
        try:
            ends = _unpacked(data["ends"], data["shape"]) if "ends" in data else [data["lower"], data["upper"]]
            lower, upper = (np.asarray(end, np.float64) for end in ends)
        except (ValueError, TypeError, OverflowError, zlib.error) as error:
            raise CertificateError(f"a range of node {data['node']!r} is damaged: {error}") from None
        return StepRange(data["node"], data["op"], lower, upper, data.get("radius"))


def _unpacked(text: str, shape: list[int]) -> list[np.ndarray]:
    if not 0 < math.prod(shape) <= _MOST_ENTRIES:
        raise ValueError(f"it cannot have shape {shape}")
    raw = zlib.decompressobj().decompress(base64.b64decode(text, validate=True), 16 * math.prod(shape) + 1)
    return list(np.frombuffer(raw, "<f8").reshape(2, *shape))


@dataclass(frozen=True, eq=False)
class RangeProof:
    """For one choice of sizes, a range for each primitive that computes, in the order of `biases_first`."""

    dims: Mapping[str, int]
    coarse: bool
    """Whether it also holds for the smaller sizes that it covers: see ir/covering.py."""
    steps: tuple[StepRange, ...]

    def to_json(self) -> dict[str, Any]:
        return {"dims": dict(self.dims), "coarse": self.coarse, "steps": [step.to_json() for step in self.steps]}

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> RangeProof:
        return RangeProof(data["dims"], data["coarse"], tuple(map(StepRange.from_json, data["steps"])))
