"""The facts that make a claimed range follow from the ranges of an elementwise step's operands."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from nnbounds.ir.primitives import FUNCTIONS
from nnbounds.ir.program import BOOL, Binding
from nnbounds.proof.ranges.function_ends import function_ends, literal_ends, power_ends
from nnbounds.proof.ranges.known import Known
from nnbounds.proof.ranges.terms import flush_level, limits, real, step_loss
from nnbounds.semantics.formats import FORMATS, Format, is_float
from nnbounds.semantics.profiles import Profile

Row = Sequence[float]

# {0} and {1} are the first operand's ends, and {2} and {3} the second's.
_ARITHMETIC = {
    "add": ("(+ {0} {2})", "(+ {1} {3})"),
    "sub": ("(- {0} {3})", "(- {1} {2})"),
    "mul": ("(product_low {0} {1} {2} {3})", "(product_high {0} {1} {2} {3})"),
    "square": ("(* (near {0} {1}) (near {0} {1}))", "(* (far {0} {1}) (far {0} {1}))"),
    "div": ("(product_low {0} {1} (/ 1.0 {3}) (/ 1.0 {2}))", "(product_high {0} {1} (/ 1.0 {3}) (/ 1.0 {2}))"),
    "integer div": ("(ite (and (>= {0} 0.0) (> {2} 0.0)) 0.0 (- (far {0} {1})))", "(far {0} {1})"),
    "cast": ("{0}", "{1}"),
    "neg": ("(- {1})", "(- {0})"),
    "abs": ("(near {0} {1})", "(far {0} {1})"),
}
# Here each operand's ends are followed by its ends with infinities: {0} to {3}, and then {4} to {7}.
_DECISIONS = {
    "floor": ("(to_real (to_int {0}))", "(to_real (to_int {1}))"),
    **dict.fromkeys(("max", "or"), ("(most (most {2} {6}) (least {0} {4}))", "(most {1} {5})")),
    **dict.fromkeys(("min", "and"), ("(least {0} {4})", "(least (least {3} {7}) (most {1} {5}))")),
    "less": ("(truth (< {3} {6}))", "(truth (< {2} {7}))"),
    "equal": ("(truth (and (= {2} {7}) (= {3} {6})))", "(truth (and (<= {2} {7}) (<= {6} {3})))"),
    "not": ("(- 1.0 {1})", "(- 1.0 {0})"),
    "cast": ("(truth (> (near {2} {3}) 0.0))", "(truth (> (far {2} {3}) 0.0))"),
}


def distinct_rows(*columns: np.ndarray) -> list[list[float]]:
    table = np.stack(np.broadcast_arrays(*columns), -1).astype(np.float64).reshape(-1, len(columns))
    return list(np.unique(table, axis=0).tolist())


def integer_limits(dtype: np.dtype) -> tuple[int, int]:
    return (0, 1) if dtype == BOOL else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


@dataclass(frozen=True)
class Elementwise:
    """`floor` and `ceiling` are what a pattern adds about the exact result."""

    binding: Binding
    profile: Profile
    floor: float = -math.inf
    ceiling: float = math.inf

    def facts(self, operands: Sequence[Known], claim: Known) -> Iterator[str]:
        op, ends = self.binding.op, (claim.lower, claim.upper)
        if op == "is_nan":
            rows = distinct_rows(operands[0].nan, *ends)
            return (f"(contains 0.0 {' '.join(map(real, row))})" for row in rows)
        if op in _DECISIONS and (op != "cast" or self.binding.var.dtype == BOOL):
            rows = distinct_rows(*(end for x in operands for end in (x.lower, x.upper, *x.reach)), *ends)
            template = f"(contains {' '.join(_DECISIONS[op])} {{lo}} {{hi}})"
            return (template.format(*map(real, row), lo=real(row[-2]), hi=real(row[-1])) for row in rows)
        rows = distinct_rows(*(end for x in operands for end in (x.lower, x.upper)), *ends)
        if op in FUNCTIONS or op == "pow":
            return (self._function(row, bool(operands[0].minus.any())) for row in rows)
        return map(self._arithmetic, rows)

    def _rounded(self, low: str, high: str, row: Row, rule: str = "nearest") -> str:
        dtype = self.binding.var.dtype
        if self.floor > -math.inf:
            low = f"(most {low} {real(self.floor)})"
        if self.ceiling < math.inf:
            high = f"(least {high} {real(self.ceiling)})"
        ends = f"{low} {high} {real(row[-2])} {real(row[-1])}"
        if not is_float(dtype):
            return f"(whole {ends} {' '.join(map(real, integer_limits(dtype)))})"
        if self.binding.op in ("neg", "abs"):
            return f"(contains {ends})"
        return f"({rule} {ends} {limits(FORMATS[dtype], self.profile)})"

    def _arithmetic(self, row: Row) -> str:
        op, args, dtype = self.binding.op, self.binding.args, self.binding.var.dtype
        terms = list(map(real, row))
        if op == "literal":
            low, high = literal_ends(self.binding.params["name"])
            return self._rounded(real(low), real(high), row)
        if op == "cast" and is_float(args[0].dtype) and not is_float(dtype):
            least, most = map(real, integer_limits(dtype))
            saturated = [f"(least (most (truncated {end}) {least}) {most})" for end in terms[:2]]
            return self._rounded(saturated[0], saturated[1], row)
        conditions = [f"(> (near {terms[2]} {terms[3]}) 0.0)"] if op == "div" else []
        if op == "mul" and args[0] is args[1]:
            op = "square"
        elif op == "div" and not is_float(dtype):
            op = "integer div"
        elif op == "div" and self.profile.reciprocal and row[2] * math.copysign(1, row[3]) > 0 and row[3]:
            format = FORMATS[dtype]
            inverse = [
                real(sign * self._below(sign / Fraction(end), format)) for end, sign in ((row[3], 1), (row[2], -1))
            ]
            exact = f"(/ 1.0 {terms[3]}) (/ 1.0 {terms[2]})"
            conditions.append(f"(directed {exact} {' '.join(inverse)} {limits(format, self.profile)})")
            op, terms = "mul", [*terms[:2], *inverse]
        lower, upper = (template.format(*terms) for template in _ARITHMETIC[op])
        return f"(and true {' '.join(conditions)} {self._rounded(lower, upper, row)})"

    def _below(self, x: Fraction, format: Format) -> Fraction:
        """The greatest value of the format that is at most x, or 0 if that may be flushed."""
        exponent = abs(x.numerator).bit_length() - x.denominator.bit_length()
        exponent -= abs(x) < Fraction(2) ** exponent
        place = Fraction(2) ** (max(exponent, format.min_exponent) + 1 - format.precision)
        value = math.floor(x / place) * place
        return Fraction(0) if 0 < value < flush_level(format, self.profile) else value

    def _function(self, row: Row, masked: bool) -> str:
        op, dtype = self.binding.op, self.binding.var.dtype
        if op == "pow" and not is_float(dtype):
            defined = f"(or (> (near {real(row[0])} {real(row[1])}) 0.0) (>= {real(row[2])} 0.0))"
            return f"(and {defined} {self._rounded(real(-math.inf), real(math.inf), row)})"
        lower, upper = power_ends(*row[:4]) if op == "pow" else function_ends(op, row[0], row[1])
        exact = f"{real(min(lower, Fraction(0)) if masked else lower)} {real(upper)}"
        if self.profile.rounds_as_written:
            return f"(directed {exact} {real(row[-2])} {real(row[-1])} {limits(FORMATS[dtype], self.profile)})"
        loss = step_loss(self.binding, self.profile)
        low, high = (f"(inexact_{end} {exact} {loss.relative} {loss.absolute})" for end in ("low", "high"))
        if op in ("exp", "sqrt") or (op == "pow" and row[2] == row[3] and not math.fmod(row[2], 2)):
            low = f"(most {low} 0.0)"
        return self._rounded(low, high, row, "directed")
