"""The facts that make a claimed range follow from the ranges of an elementwise step's operands.

The exact range of an elementary function over an interval is enclosed with Arb.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from flint import arb

from nnbounds.ir.program import BOOL, Binding
from nnbounds.proof.common.functions import FLAT_BEYOND, LIMITS, LITERALS, ON_BALLS, working_precision
from nnbounds.proof.ranges.known import Known
from nnbounds.proof.ranges.terms import Unsupported, flush_level, limits, real, step_loss, whole
from nnbounds.semantics.formats import FORMATS, Format, is_float
from nnbounds.semantics.profiles import Profile

Ends = tuple[Fraction, Fraction]

_BITS = 192
_TINY = Fraction(1, 2**1100)
Row = Sequence[float]

Rule = Callable[["Elementwise", Sequence[Known], Known], Iterator[str]]
"""From a step, its operands and its claimed range."""


def _enclosed(compute: Callable[[], arb]) -> Ends:
    with working_precision(_BITS):
        ball = compute()
        if not abs(ball) < arb(2) ** 1100:
            raise Unsupported("a function may overflow or be undefined")
        if abs(ball) < arb(2) ** -1100:
            return Fraction(0) if ball >= 0 else -_TINY, Fraction(0) if ball <= 0 else _TINY
        lower, upper = (end.man_exp() for end in (ball.lower(), ball.upper()))
    return int(lower[0]) * Fraction(2) ** int(lower[1]), int(upper[0]) * Fraction(2) ** int(upper[1])


def literal_ends(name: str) -> Ends:
    return _enclosed(LITERALS[name])


def _at(op: str, x: float) -> Ends:
    return _enclosed(lambda: ON_BALLS[op](arb(x)))


def increasing_ends(op: str, least: float, most: float) -> Ends:
    return _at(op, least)[0], _at(op, most)[1]


def flattening_ends(op: str, least: float, most: float) -> Ends:
    """For a function that increases, has a limit at −∞, and far out is within _TINY of its limits or overflows."""
    near = [min(max(x, -FLAT_BEYOND), FLAT_BEYOND) for x in (least, most)]
    lower = _at(op, near[0])[0] - _TINY * (least < near[0])
    upper = _at(op, near[1])[1] + _TINY * (most > near[1])
    floor, _, ceiling = LIMITS[op]
    return max(lower, Fraction(floor)), upper if upper < ceiling else Fraction(ceiling)


def wave_ends(op: str, least: float, most: float) -> Ends:
    """For a function whose size and slope are at most 1."""
    width, (lower, upper) = Fraction(most) - Fraction(least), _at(op, least)
    return max(lower - width, Fraction(-1)), min(upper + width, Fraction(1))


def _power_at(x: float, y: float) -> Ends:
    if x == 0:
        return Fraction(y == 0), Fraction(y == 0)
    lower, upper = _enclosed(lambda: arb(abs(x)) ** arb(y))
    return (-upper, -lower) if x < 0 and math.fmod(y, 2) else (lower, upper)


def power_ends(xl: float, xh: float, yl: float, yh: float) -> Ends:
    """On each side of x = 0, a power is monotone in each operand."""
    holds_zero = xl <= 0 <= xh
    if (holds_zero and yl < 0) or (xl < 0 and not (yl == yh and yl.is_integer())):
        raise Unsupported("a power may be undefined")
    corners = [_power_at(x, y) for x in {xl, xh, 0.0 if holds_zero else xl} for y in {yl, yh}]
    return min(lower for lower, _ in corners), max(upper for _, upper in corners)


def distinct_rows(*columns: np.ndarray) -> list[list[float]]:
    table = np.stack(np.broadcast_arrays(*columns), -1).astype(np.float64).reshape(-1, len(columns))
    return list(np.unique(table, axis=0).tolist())


@dataclass(frozen=True)
class Elementwise:
    """`floor` and `ceiling` are what a pattern adds about the exact result."""

    binding: Binding
    profile: Profile
    floor: float = -math.inf
    ceiling: float = math.inf

    def facts(self, operands: Sequence[Known], claim: Known) -> Iterator[str]:
        return FACTS[self.binding.op](self, operands, claim)

    def rounded(self, low: str, high: str, row: Row, rule: str = "nearest") -> str:
        dtype = self.binding.var.dtype
        if self.floor > -math.inf:
            low = f"(most {low} {real(self.floor)})"
        if self.ceiling < math.inf:
            high = f"(least {high} {real(self.ceiling)})"
        claimed = f"{real(row[-2])} {real(row[-1])}"
        ends = f"{low} {high} {claimed}"
        if not is_float(dtype):
            return whole(self.binding, f"{low} {high}", claimed)
        if self.binding.primitive.exact:
            return f"(contains {ends})"
        return f"({rule} {ends} {limits(FORMATS[dtype], self.profile)})"


def _rows(operands: Sequence[Known], claim: Known) -> list[list[float]]:
    """Each has the two ends of each operand, and then those that are claimed."""
    return distinct_rows(*(end for x in operands for end in (x.lower, x.upper)), claim.lower, claim.upper)


def _each_row(fact: Callable[[Elementwise, Row], str]) -> Rule:
    return lambda step, operands, claim: (fact(step, row) for row in _rows(operands, claim))


def _arithmetic(low: str, high: str) -> Rule:
    """In these templates for the exact result's ends, {0} and {1} are the first operand's, {2} and {3} the second's."""
    return _each_row(lambda step, row: step.rounded(low.format(*map(real, row)), high.format(*map(real, row)), row))


def _decision(low: str, high: str) -> Rule:
    """Here each operand's ends are followed by its ends with infinities: {0} to {3}, and then {4} to {7}."""
    template = f"(contains {low} {high} {{lo}} {{hi}})"

    def facts(step: Elementwise, operands: Sequence[Known], claim: Known) -> Iterator[str]:
        rows = distinct_rows(*(end for x in operands for end in (x.lower, x.upper, *x.reach)), claim.lower, claim.upper)
        return (template.format(*map(real, row), lo=real(row[-2]), hi=real(row[-1])) for row in rows)

    return facts


def _is_nan(step: Elementwise, operands: Sequence[Known], claim: Known) -> Iterator[str]:
    rows = distinct_rows(operands[0].nan, claim.lower, claim.upper)
    return (f"(contains 0.0 {' '.join(map(real, row))})" for row in rows)


def _literal(step: Elementwise, row: Row) -> str:
    low, high = literal_ends(step.binding.params["name"])
    return step.rounded(real(low), real(high), row)


def _cast(step: Elementwise, operands: Sequence[Known], claim: Known) -> Iterator[str]:
    source, target = step.binding.args[0].dtype, step.binding.var.dtype
    if target == BOOL:
        rule = _decision("(truth (> (near {2} {3}) 0.0))", "(truth (> (far {2} {3}) 0.0))")
    elif is_float(source) and not is_float(target):
        rule = _arithmetic("(truncated {0})", "(truncated {1})")
    else:
        rule = _arithmetic("{0}", "{1}")
    return rule(step, operands, claim)


def _product_ends(*ends: str) -> tuple[str, str]:
    return f"(product_low {' '.join(ends)})", f"(product_high {' '.join(ends)})"


def _product(step: Elementwise, row: Row) -> tuple[str, str]:
    """The ends of the exact product of the first two operands, which may be a square."""
    if step.binding.args[0] is not step.binding.args[1]:
        return _product_ends(*map(real, row[:4]))
    near, far = (f"({size} {real(row[0])} {real(row[1])})" for size in ("near", "far"))
    return f"(* {near} {near})", f"(* {far} {far})"


def _fused(step: Elementwise, row: Row) -> str:
    low, high = _product(step, row)
    return step.rounded(f"(+ {low} {real(row[4])})", f"(+ {high} {real(row[5])})", row)


def _quotient(step: Elementwise, row: Row) -> str:
    (al, ah, bl, bh), dtype, profile = map(real, row[:4]), step.binding.var.dtype, step.profile
    conditions, inverse = [f"(> (near {bl} {bh}) 0.0)"], [f"(/ 1.0 {bh})", f"(/ 1.0 {bl})"]
    if not is_float(dtype):
        low, high = (f"(truncated {end})" for end in _product_ends(al, ah, *inverse))
        return f"(and {conditions[0]} {step.rounded(low, high, row)})"
    if profile.reciprocal and row[2] * math.copysign(1, row[3]) > 0 and row[3]:
        format, exact = FORMATS[dtype], " ".join(inverse)
        inverse = [
            real(sign * _below(sign / Fraction(end), format, profile)) for end, sign in ((row[3], 1), (row[2], -1))
        ]
        conditions.append(f"(directed {exact} {' '.join(inverse)} {limits(format, profile)})")
    return f"(and {' '.join(conditions)} {step.rounded(*_product_ends(al, ah, *inverse), row)})"


def _below(x: Fraction, format: Format, profile: Profile) -> Fraction:
    """The greatest value of the format that is at most x, or 0 if that may be flushed."""
    exponent = abs(x.numerator).bit_length() - x.denominator.bit_length()
    exponent -= abs(x) < Fraction(2) ** exponent
    place = Fraction(2) ** (max(exponent, format.min_exponent) + 1 - format.precision)
    value = math.floor(x / place) * place
    return Fraction(0) if 0 < value < flush_level(format, profile) else value


def _from_library(step: Elementwise, lower: Fraction, upper: Fraction, row: Row, never_negative: bool) -> str:
    exact, profile = f"{real(lower)} {real(upper)}", step.profile
    if profile.rounds_as_written:
        return f"(directed {exact} {real(row[-2])} {real(row[-1])} {limits(FORMATS[step.binding.var.dtype], profile)})"
    loss = step_loss(step.binding, profile)
    low, high = (f"(inexact_{end} {exact} {loss.relative} {loss.absolute})" for end in ("low", "high"))
    return step.rounded(f"(most {low} 0.0)" if never_negative else low, high, row, "directed")


def _function(ends: Callable[[str, float, float], Ends], never_negative: bool = False) -> Rule:
    """A mask may reach only the exponential, which takes it to 0."""

    def facts(step: Elementwise, operands: Sequence[Known], claim: Known) -> Iterator[str]:
        masked = operands[0].minus.any()
        for row in _rows(operands, claim):
            lower, upper = ends(step.binding.op, row[0], row[1])
            yield _from_library(step, min(lower, Fraction(0)) if masked else lower, upper, row, never_negative)

    return facts


def _power(step: Elementwise, row: Row) -> str:
    """For integers, |x^y| ≤ max(|x|, 1)^max(y, 0). Past y = 64 that is still 1, or still fits no type."""
    even = row[2] == row[3] and not math.fmod(row[2], 2)
    if is_float(step.binding.var.dtype):
        return _from_library(step, *power_ends(*row[:4]), row, even)
    size = int(max(-row[0], row[1], 1)) ** int(min(max(row[3], 0), 64))
    defined = f"(or (> (near {real(row[0])} {real(row[1])}) 0.0) (>= {real(row[2])} 0.0))"
    return f"(and {defined} {step.rounded(real(0 if even or row[0] >= 0 else -size), real(size), row)})"


FACTS: dict[str, Rule] = {
    "literal": _each_row(_literal),
    "cast": _cast,
    "neg": _arithmetic("(- {1})", "(- {0})"),
    "abs": _arithmetic("(near {0} {1})", "(far {0} {1})"),
    "floor": _decision("(to_real (to_int {0}))", "(to_real (to_int {1}))"),
    "sqrt": _function(increasing_ends, never_negative=True),
    "exp": _function(flattening_ends, never_negative=True),
    "log": _function(increasing_ends),
    **dict.fromkeys(("erf", "tanh", "sigmoid"), _function(flattening_ends)),
    **dict.fromkeys(("sin", "cos"), _function(wave_ends)),
    "add": _arithmetic("(+ {0} {2})", "(+ {1} {3})"),
    "sub": _arithmetic("(- {0} {3})", "(- {1} {2})"),
    "mul": _each_row(lambda step, row: step.rounded(*_product(step, row), row)),
    "div": _each_row(_quotient),
    "pow": _each_row(_power),
    "fma": _each_row(_fused),
    **dict.fromkeys(("max", "or"), _decision("(most (most {2} {6}) (least {0} {4}))", "(most {1} {5})")),
    **dict.fromkeys(("min", "and"), _decision("(least {0} {4})", "(least (least {3} {7}) (most {1} {5}))")),
    "less": _decision("(truth (< {3} {6}))", "(truth (< {2} {7}))"),
    "equal": _decision("(truth (and (= {2} {7}) (= {3} {6})))", "(truth (and (<= {2} {7}) (<= {6} {3})))"),
    "is_nan": _is_nan,
    "not": _decision("(- 1.0 {1})", "(- 1.0 {0})"),
}
