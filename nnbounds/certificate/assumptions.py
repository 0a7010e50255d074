"""The arithmetic that a certificate's claims assume, as JSON: the formats, and the pinned rules or a profile."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from nnbounds.semantics.formats import Arithmetic
from nnbounds.semantics.kernels import PINNED
from nnbounds.semantics.profiles import Profile

_PINNED_RULES = {
    "rounding": "to nearest, ties to even, at every node; subnormals kept; no saturation",
    "dot_products": "fused multiply-adds from +0 in index order, in the accumulator format",
    "sums": "from +0 in row-major order, in the accumulator format",
    "functions": "correctly rounded",
}


def arithmetic_to_json(arithmetic: Arithmetic, family: Profile | None) -> dict[str, Any]:
    return {
        "format": arithmetic.format and arithmetic.format.name,
        "accumulate": arithmetic.accumulate and arithmetic.accumulate.name,
        "keep_float32": arithmetic.keep_float32,
        "constants": arithmetic.constants,
        **({"family": family.to_json()} if family else _PINNED_RULES),
    }


def arithmetic_from_json(data: Mapping[str, Any], profile: str) -> tuple[Arithmetic, Profile | None]:
    """`profile` is the name that the certificate gives, which must be that of the family, if there is one."""
    arithmetic = Arithmetic.named(data["format"], data["accumulate"], data["keep_float32"], data["constants"])
    family = Profile.from_json(data["family"]) if "family" in data else None
    if profile != (family or PINNED).name or (family and family.name == PINNED.name):
        raise ValueError(f"its arithmetic is not that of the profile {profile!r}")
    return arithmetic, family
