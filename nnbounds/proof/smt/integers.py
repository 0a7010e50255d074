"""Steps on integers and booleans, which wrap round in a float run and not in the reals. A boolean is 0 or 1."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from nnbounds.ir.program import BOOL, Binding
from nnbounds.proof.common.exact import integer_limits
from nnbounds.proof.smt.layout import operands_by_element
from nnbounds.proof.smt.terms import integer, literals, real, total
from nnbounds.semantics.formats import FORMATS, is_float


def integer_goal(binding: Binding, operands: tuple[Any, ...], result: int, wraps: bool = True) -> str:
    """That one element of the result is right, given what `operands_by_element` says it reads."""
    dtype = binding.var.dtype
    if dtype == BOOL:
        return f"(= {integer(result)} (bit (distinct {VALUES[binding.op](*operands)} 0)))"
    if not wraps:
        return f"(= {integer(result)} {VALUES[binding.op](*operands)})"
    least, most = integer_limits(dtype)
    value = _power(operands[0], operands[1], 2**64) if binding.op == "pow" else VALUES[binding.op](*operands)
    return f"(= {integer(result)} (wrapped {integer(least)} {most - least + 1} {value}))"


def fitting(binding: Binding, operands: Sequence[np.ndarray]) -> Iterator[str]:
    """For each element of a step to integers, that its type holds the true result."""
    least, most = integer_limits(binding.var.dtype)
    if is_float(source := binding.args[0].dtype):
        name = FORMATS[source].name
        for x in literals(operands[0], source).flat:
            yield f"(and (finite.{name} {x}) (< {real(least - 1)} (value.{name} 1.0 {x}) {real(most + 1)}))"
        return
    for read in operands_by_element(binding, operands):
        if binding.op == "pow":  # past 64, a power depends only on the exponent's parity, or fits no type
            read = (read[0], min(read[1], 64 + read[1] % 2))
        yield f"(<= {integer(least)} {VALUES[binding.op](*read)} {integer(most)})"


def _formula(template: str) -> Callable[..., str]:
    return lambda *operands: template.format(*map(integer, operands))


def _row_maximum(row: list[int]) -> str:
    first, *rest = map(integer, row)
    return "(greater " * len(rest) + first + "".join(f" {term})" for term in rest)


def _argmax(row: list[int]) -> str:
    tests = "".join(f"(ite (= {integer(n)} m) {index} " for index, n in enumerate(row[:-1]))
    return f"(let ((m {_row_maximum(row)})) {tests}{len(row) - 1}{')' * (len(row) - 1)})"


def _power(x: int, exponent: int, modulus: int | None = None) -> str:
    """By squaring. Every type's modulus divides 2^64. A negative power is the truncated reciprocal."""
    base, power = integer(x) if exponent >= 0 else f"(quotient 1 {integer(x)})", "1"
    for bit in f"{abs(exponent):b}":
        square = f"(* h h {base if bit == '1' else 1})"
        power = f"(let ((h {power})) {f'(mod {square} {modulus})' if modulus else square})"
    return power


VALUES: dict[str, Callable[..., str]] = {
    "select": _formula("(ite (= {0} 1) {1} {2})"),
    "cast": integer,
    "neg": _formula("(- {0})"),
    "abs": _formula("(abs {0})"),
    "add": _formula("(+ {0} {1})"),
    "sub": _formula("(- {0} {1})"),
    "mul": _formula("(* {0} {1})"),
    "div": _formula("(quotient {0} {1})"),
    "pow": _power,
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
