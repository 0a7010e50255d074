"""Steps on integers and booleans, which mean the same in floats and in the reals. A boolean is 0 or 1."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnbounds.ir.program import BOOL, Binding
from nnbounds.proof.smt.terms import first_maximum, integer, total

_EXPRESSIONS = {
    "neg": "(- {0})",
    "abs": "(abs {0})",
    "add": "(+ {0} {1})",
    "sub": "(- {0} {1})",
    "mul": "(* {0} {1})",
    "div": "(quotient {0} {1})",
    "max": "(greater {0} {1})",
    "min": "(- (greater (- {0}) (- {1})))",
    "less": "(bit (< {0} {1}))",
    "equal": "(bit (= {0} {1}))",
    "not": "(- 1 {0})",
    "and": "(* {0} {1})",
    "or": "(greater {0} {1})",
    "select": "(ite (= {0} 1) {1} {2})",
    "cast": "{0}",
}


def limits(dtype: np.dtype) -> tuple[int, int]:
    return (0, 1) if dtype == BOOL else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def integer_goal(binding: Binding, operands: tuple[Any, ...], result: int) -> str:
    """That one element of the result is right, given what `operands_by_element` says it reads."""
    if binding.op == "argmax":
        return first_maximum(list(map(integer, operands[0])), result, "(< {} {})", "(>= {} {})")
    value = _unbounded(binding.op, *operands)
    if binding.var.dtype == BOOL:
        return f"(= {integer(result)} (bit (distinct {value} 0)))"
    least, most = limits(binding.var.dtype)
    return f"(= {integer(result)} (wrapped {integer(least)} {most - least + 1} {value}))"


def _unbounded(op: str, *operands: Any) -> str:
    if op == "matmul":
        return total(f"(* {integer(a)} {integer(b)})" for a, b in zip(*operands, strict=True))
    if op in ("sum", "cumsum"):
        return total(map(integer, operands[0]))
    if op == "reduce_max":
        first, *rest = map(integer, operands[0])
        return "(greater " * len(rest) + first + "".join(f" {term})" for term in rest)
    if op == "pow":
        base, exponent = operands
        return _power(integer(base) if exponent >= 0 else f"(quotient 1 {integer(base)})", abs(exponent))
    return _EXPRESSIONS[op].format(*map(integer, operands))


def _power(base: str, exponent: int) -> str:
    """By squaring, modulo 2^64, which every type's modulus divides."""
    if exponent == 0:
        return "1"
    return f"(let ((h {_power(base, exponent // 2)})) (mod (* h h {base if exponent % 2 else 1}) {2**64}))"
