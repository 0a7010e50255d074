"""Steps on integers and booleans, which mean the same in floats and in the reals. A boolean is 0 or 1."""

from collections.abc import Callable
from typing import Any

from nnbounds.ir.program import BOOL, Binding
from nnbounds.proof.common.exact import integer_limits
from nnbounds.proof.smt.terms import integer, total


def integer_goal(binding: Binding, operands: tuple[Any, ...], result: int) -> str:
    """That one element of the result is right, given what `operands_by_element` says it reads."""
    value = VALUES[binding.op](*operands)
    if binding.var.dtype == BOOL:
        return f"(= {integer(result)} (bit (distinct {value} 0)))"
    least, most = integer_limits(binding.var.dtype)
    return f"(= {integer(result)} (wrapped {integer(least)} {most - least + 1} {value}))"


def _formula(template: str) -> Callable[..., str]:
    return lambda *operands: template.format(*map(integer, operands))


def _row_maximum(row: list[int]) -> str:
    first, *rest = map(integer, row)
    return "(greater " * len(rest) + first + "".join(f" {term})" for term in rest)


def _argmax(row: list[int]) -> str:
    tests = "".join(f"(ite (= {integer(n)} m) {index} " for index, n in enumerate(row[:-1]))
    return f"(let ((m {_row_maximum(row)})) {tests}{len(row) - 1}{')' * (len(row) - 1)})"


def _power(base: str, exponent: int) -> str:
    """By squaring, modulo 2^64, which every type's modulus divides."""
    if exponent == 0:
        return "1"
    return f"(let ((h {_power(base, exponent // 2)})) (mod (* h h {base if exponent % 2 else 1}) {2**64}))"


VALUES: dict[str, Callable[..., str]] = {
    "select": _formula("(ite (= {0} 1) {1} {2})"),
    "cast": integer,
    "neg": _formula("(- {0})"),
    "abs": _formula("(abs {0})"),
    "add": _formula("(+ {0} {1})"),
    "sub": _formula("(- {0} {1})"),
    "mul": _formula("(* {0} {1})"),
    "div": _formula("(quotient {0} {1})"),
    "pow": lambda x, n: _power(integer(x) if n >= 0 else f"(quotient 1 {integer(x)})", abs(n)),
    "max": _formula("(greater {0} {1})"),
    "min": _formula("(- (greater (- {0}) (- {1})))"),
    "less": _formula("(bit (< {0} {1}))"),
    "equal": _formula("(bit (= {0} {1}))"),
    "not": _formula("(- 1 {0})"),
    "and": _formula("(* {0} {1})"),
    "or": _formula("(greater {0} {1})"),
    "matmul": lambda row, column: total(map(_formula("(* {0} {1})"), row, column)),
    **dict.fromkeys(("sum", "cumsum"), lambda row: total(map(integer, row))),
    "reduce_max": _row_maximum,
    "argmax": _argmax,
}
"""The value of one element, before it wraps round."""
