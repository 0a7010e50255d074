"""SMT-LIB terms for exact numbers, and for what a profile allows each step."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, lru_cache
from importlib import resources

from nnbounds.ir.patterns import must_fit
from nnbounds.ir.program import Binding
from nnbounds.proof.common.exact import integer_limits
from nnbounds.semantics.formats import FLOAT64, FORMATS, Format
from nnbounds.semantics.profiles import EXP_REACH, Profile

_BEYOND_ANY_FLOAT = 2**1100


class Unsupported(Exception):
    """The evidence does not fit the program, or a step has no rule that applies."""


@cache
def rules() -> str:
    return resources.files(__package__).joinpath("rules.smt2").read_text("utf-8")


@lru_cache(maxsize=1 << 16)
def real(x: float | Fraction) -> str:
    """An infinity is only ever compared, so a larger number than any float stands for it."""
    magnitude = -x if x < 0 else x
    top, bottom = (_BEYOND_ANY_FLOAT, 1) if magnitude == math.inf else magnitude.as_integer_ratio()
    size = f"{top}.0" if bottom == 1 else f"(/ {top}.0 {bottom}.0)"
    return f"(- {size})" if x < 0 else size


def whole(binding: Binding, exact: str, claimed: str) -> str:
    """That integers with these two exact ends lie between the two claimed, and do not overflow if that is a fault."""
    ends = " ".join(map(real, integer_limits(binding.var.dtype)))
    fits = f"(contains {exact} {ends})" if must_fit(binding) else "true"
    return f"(and {fits} (whole {exact} {claimed} {ends}))"


def added(terms: Iterable[str]) -> str:
    return f"(+ 0.0 0.0 {' '.join(terms)})"


def multiplied(terms: Iterable[str]) -> str:
    return f"(* 1.0 1.0 {' '.join(terms)})"


def flush_level(format: Format, profile: Profile) -> float:
    return format.smallest_normal if profile.flush else 0.0


def limits(format: Format, profile: Profile) -> str:
    """The L, H and N of rules.smt2."""
    half_place = format.largest_spacing / 2
    return " ".join(map(real, (format.largest, half_place, flush_level(format, profile))))


@dataclass(frozen=True)
class Loss:
    """An error of at most relative × size + absolute."""

    relative: str
    absolute: str


def joined(losses: Iterable[Loss]) -> Loss:
    every = list(losses)
    return Loss(added(x.relative for x in every), added(x.absolute for x in every))


def step_loss(binding: Binding, profile: Profile) -> Loss:
    format = FORMATS[binding.var.dtype]
    unit, tiny, flush = real(format.unit_roundoff), real(format.smallest_subnormal), real(flush_level(format, profile))
    if not binding.primitive.library:
        return Loss(unit, f"(most {flush} (/ {tiny} 2.0))")
    ulps, units, normals = map(real, vars(profile.functions.of(binding.op)).values())
    fixed = f"(* {ulps} {tiny})", f"(* {units} {unit})", f"(* {normals} {real(format.smallest_normal)})", flush
    growth = profile.exp_growth if binding.op == "exp" and format != FLOAT64 else 0.0
    grown = f"(* {real(float(growth))} {real(EXP_REACH)} {real(2.0**-23)})"
    return Loss(f"(+ (* 2.0 {ulps} {unit}) {grown})", added(fixed))


def sum_loss(binding: Binding, terms: int, profile: Profile) -> Loss:
    format = FORMATS[binding.var.dtype]
    unit = format.unit_roundoff * (2 if profile.truncate else 1)
    return _after_roundings(profile.additions(terms) + 1, unit, terms, format, profile)


def split_loss(binding: Binding, profile: Profile) -> Loss:
    """Each part of a split sum is rounded to nearest in the half format, and they are added there in any tree."""
    split = binding.params["split"]
    parts = profile.parts(binding.terms) + split.biased
    return _after_roundings(parts, split.format.unit_roundoff, parts, split.format, profile)


def _after_roundings(roundings: int, unit: float, terms: int, format: Format, profile: Profile) -> Loss:
    if roundings * unit >= 1:
        raise Unsupported("a sum is too long for its format")
    gamma = f"(gamma {real(roundings)} {real(unit)})"
    underflow = max(flush_level(format, profile), format.smallest_subnormal)
    return Loss(gamma, f"(* {real(2 * terms)} {real(underflow)} (+ 1.0 {gamma}))")
