"""How a certificate stores the arithmetic that its claims assume: the formats, and the pinned rules or a profile."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from nnbounds.records import Key, Stored
from nnbounds.semantics.formats import Arithmetic
from nnbounds.semantics.kernels import PINNED
from nnbounds.semantics.profiles import Profile

_PINNED_RULES: dict[str, Any] = {
    "rounding": "to nearest, ties to even, at every node; subnormals kept; no saturation",
    "dot_products": "fused multiply-adds from +0 in index order, in the accumulator format",
    "sums": "from +0 in row-major order, in the accumulator format",
    "functions": "correctly rounded",
}

_FormatName = Literal["float64", "float32", "float16", "bfloat16"]
_Rule = Annotated[str | None, Key.OMITTED_IF_NONE]


@dataclass(frozen=True)
class _Assumptions:
    format: _FormatName | None
    accumulate: _FormatName | None
    keep_float32: str | None
    constants: Literal["cast", "clamp"]
    rounding: _Rule = None
    dot_products: _Rule = None
    sums: _Rule = None
    functions: _Rule = None
    family: Annotated[
        Profile | None, Stored(dict[str, Any], Profile.to_json, Profile.from_json), Key.OMITTED_IF_NONE
    ] = None

    @staticmethod
    def of(arithmetic: Arithmetic, family: Profile | None) -> _Assumptions:
        format: Any = arithmetic.format and arithmetic.format.name
        accumulate: Any = arithmetic.accumulate and arithmetic.accumulate.name
        rules = {} if family else _PINNED_RULES
        return _Assumptions(format, accumulate, arithmetic.keep_float32, arithmetic.constants, family=family, **rules)

    def restored(self) -> dict[str, Any]:
        for name, pinned in _PINNED_RULES.items():
            if self.family and getattr(self, name) is not None:
                raise ValueError(f"it has both a family and a pinned rule for {name}")
            if not self.family and getattr(self, name) != pinned:
                raise ValueError(f"without a family, {name} must be {pinned!r}")
        if self.family and self.family.name == PINNED.name:
            raise ValueError(f"its arithmetic is not that of the profile {PINNED.name!r}")
        arithmetic = Arithmetic.named(self.format, self.accumulate, self.keep_float32, self.constants)
        return {"arithmetic": arithmetic, "family": self.family}


ASSUMED = Stored(_Assumptions, _Assumptions.of, _Assumptions.restored, key="arithmetic")
"""Marks a certificate's `arithmetic` and `family`."""
