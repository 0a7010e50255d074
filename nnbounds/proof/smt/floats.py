"""The pinned meaning: each element of a witness is its operands' result in the FloatingPoint theory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnbounds.ir.program import BOOL, Binding
from nnbounds.proof.smt import witnesses
from nnbounds.proof.smt.functions import LITERALS, TO_ROUND, whole
from nnbounds.proof.smt.integers import limits
from nnbounds.proof.smt.layout import operands_by_element
from nnbounds.proof.smt.tape import Tape
from nnbounds.proof.smt.terms import (
    FINITE,
    PLUS_INFINITY,
    Enclosure,
    first_maximum,
    float_literal,
    float_sort,
    integer,
    literals,
    objects,
    widths,
)
from nnbounds.semantics.formats import FORMATS, Format, is_float

_BITS_FOR_ROUNDING = (64, 128, 256, 512, 1280, 2560, 5120)
_KEEP_THE_SIGN_OF_ZERO = frozenset({"erf", "tanh", "sin"})

_EXPRESSIONS = {
    "neg": "(fp.neg {0})",
    "abs": "(fp.abs {0})",
    "floor": "(fp.roundToIntegral RTN {0})",
    "sqrt": "(fp.sqrt RNE {0})",
    "add": "(fp.add RNE {0} {1})",
    "sub": "(fp.sub RNE {0} {1})",
    "mul": "(fp.mul RNE {0} {1})",
    "div": "(fp.div RNE {0} {1})",
    "max": "(maximum.{format} {0} {1})",
    "min": "(minimum.{format} {0} {1})",
    "less": "(bit (fp.lt {0} {1}))",
    "equal": "(bit (fp.eq {0} {1}))",
    "is_nan": "(bit (fp.isNaN {0}))",
    "select": "(ite (= {0} 1) {1} {2})",
}


def float_step(t: Tape, binding: Binding, operands: Sequence[np.ndarray], result: np.ndarray) -> None:
    """For a binding that computes, and has a float among its operands or as its result."""
    format = next(FORMATS[var.dtype] for var in (*binding.args, binding.var) if is_float(var.dtype))
    results = literals(result, binding.var.dtype).ravel().tolist()
    if binding.op in TO_ROUND or binding.op == "literal":
        for values, y in dict.fromkeys(zip(_patterns(binding, operands), results, strict=True)):
            _correctly_rounded(t, binding, format, list(map(float.fromhex, values)), y)
        return
    terms = [literals(x, arg.dtype) for x, arg in zip(operands, binding.args, strict=True)]
    if binding.op in ("matmul", "cumsum"):
        terms = [objects((t.named(float_sort(format), term) for term in x.flat), x.shape) for x in terms]
    for read, y in zip(operands_by_element(binding, terms), results, strict=True):
        if binding.op == "argmax":
            t.require(float_argmax(read[0], int(y) if y.isdigit() else -1, format))
        else:
            t.require(f"(= {y} {_expression(binding, format, *read)})")


def float_argmax(row: list[str], index: int, format: Format) -> str:
    before = f"(before.{format.name} {{}} {{}})"
    return first_maximum(row, index, before, f"(not {before})")


def _patterns(binding: Binding, operands: Sequence[np.ndarray]) -> list[tuple[str, ...]]:
    """As text, in which the two zeros differ."""
    return [tuple(map(float.hex, values)) for values in operands_by_element(binding, operands)]


def _folded(operator: str, start: str, terms: Sequence[str]) -> str:
    """(operator term (operator ... start)), with the first term innermost."""
    return "".join(f"({operator} {term} " for term in reversed(terms)) + start + ")" * len(terms)


def _expression(binding: Binding, format: Format, *read: Any) -> str:
    zero = f"(_ +zero {widths(format)})"
    if binding.op == "matmul":
        return _folded("fp.fma RNE", zero, [f"{a} {b}" for a, b in zip(*read, strict=True)])
    if binding.op in ("sum", "cumsum"):
        return _folded("fp.add RNE", zero, read[0])
    if binding.op == "reduce_max":
        return _folded(f"maximum.{format.name}", read[0][0], read[0][1:])
    if binding.op == "cast":
        return _cast(binding, format, read[0])
    return _EXPRESSIONS[binding.op].format(*read, format=format.name)


def _cast(binding: Binding, format: Format, x: str) -> str:
    dtype = binding.var.dtype
    if dtype == BOOL:
        return f"(bit (not (fp.isZero {x})))"
    if not is_float(dtype):
        least, most = map(integer, limits(dtype))
        return f"(truncated 1.0 {least} {most} (kind.{format.name} {x}) (value.{format.name} 1.0 {x}))"
    target = FORMATS[dtype]
    convert = f"(_ to_fp {widths(target)}) RNE"
    if not is_float(binding.args[0].dtype):
        return f"({convert} (to_real {x}))"
    if not binding.params.get("clamp"):
        return f"({convert} {x})"
    smallest, largest = (float_literal(end, target) for end in (target.smallest_subnormal, target.largest))
    return (
        f"(let ((x {x})) (let ((r ({convert} x))) (let ((m (fp.min {largest} (fp.max {smallest} (fp.abs r)))))"
        f" (ite (or (fp.isNormal x) (fp.isSubnormal x)) (ite (fp.isNegative x) (fp.neg m) m) r))))"
    )


def _correctly_rounded(t: Tape, binding: Binding, format: Format, values: list[float], y: str) -> None:
    """Enclose the function's value, at the first precision at which both ends have one nearest float."""
    if binding.op in _KEEP_THE_SIGN_OF_ZERO and values[0] == 0:
        t.require(f"(= {y} {float_literal(values[0], format)})")
        return
    for bits in _BITS_FOR_ROUNDING:
        trial = Tape(t.deadline, bits, names=t.names)
        operands = [trial.read(x, float_literal(x, format), format) for x in values]
        if any(x.lo != x.hi for x in operands):  # every float is exact at 1,074 bits
            continue
        value, negated = _value(trial, binding, values, operands)
        if witnesses.rounds_alike(trial.scale, value, format):
            break
    trial.require(f"(rounds-to.{format.name} {trial.scale_term} {value} {f'(fp.neg {y})' if negated else y})")
    t.goals.update(trial.goals)


def _value(t: Tape, binding: Binding, values: list[float], operands: list[Enclosure]) -> tuple[Enclosure, bool]:
    """An enclosure to round, and whether to negate the result.

    The float power differs from the real one only in the signs of zeros and in the pole at 0 (C99 F.9.4.4).
    """
    if binding.op == "literal":
        return LITERALS[binding.params["name"]](t), False
    if binding.op != "pow":
        return TO_ROUND[binding.op](t, *operands), False
    base, exponent = operands
    n = whole(t, exponent)
    negated = n is not None and n % 2 == 1 and math.copysign(1, values[0]) < 0
    if values[0] == 0 and exponent.kind == FINITE and exponent.hi < 0:
        return Enclosure(PLUS_INFINITY), negated
    return TO_ROUND["pow"](t, base if n is None else t.abs(base), exponent), negated
