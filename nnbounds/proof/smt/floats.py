"""The float meaning: each element of a witness is its operands' result in the FloatingPoint theory."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import numpy as np

from nnbounds.ir.program import BOOL, Binding
from nnbounds.proof.common.exact import integer_limits
from nnbounds.proof.smt import witnesses
from nnbounds.proof.smt.functions import LITERALS, TO_ROUND, whole
from nnbounds.proof.smt.layout import grouped_reads, operands_by_element, rows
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
from nnbounds.semantics.formats import FLOAT32, FLOAT64, FORMATS, Format, is_float, is_narrow
from nnbounds.semantics.order import Order

_BITS_FOR_ROUNDING = (64, 128, 256, 512, 1280, 2560, 5120)

FloatStep = Callable[[Tape, Binding, Sequence[np.ndarray], list[str]], None]
"""Puts on the tape what ties the terms for the result's elements to the operands."""


def float_step(t: Tape, binding: Binding, operands: Sequence[np.ndarray], result: np.ndarray) -> None:
    """For a binding that computes, and has a float among its operands or as its result."""
    FLOAT_STEPS[binding.op](t, binding, operands, literals(result, binding.var.dtype).ravel().tolist())


def _format(binding: Binding) -> Format:
    return next(FORMATS[var.dtype] for var in (*binding.args, binding.var) if is_float(var.dtype))


def _equal_to(expression: Callable[..., str], reread: bool = False) -> FloatStep:
    """`expression(binding, format, *read)` is one element. Operands that are `reread` get short names."""

    def step(t: Tape, binding: Binding, operands: Sequence[np.ndarray], results: list[str]) -> None:
        format = _format(binding)
        terms = [literals(x, arg.dtype) for x, arg in zip(operands, binding.args, strict=True)]
        if reread:
            terms = [objects((t.named(float_sort(format), term) for term in x.flat), x.shape) for x in terms]
        for place, read in grouped_reads(binding, terms):
            t.require(f"(= {results[place]} {expression(binding, format, *read)})")

    return step


def _formula(template: str) -> FloatStep:
    return _equal_to(lambda binding, format, *read: template.format(*read, format=format.name))


def _argmax(t: Tape, binding: Binding, operands: Sequence[np.ndarray], results: list[str]) -> None:
    before = f"(before.{_format(binding).name} {{}} {{}})"
    for row, y in zip(rows(literals(operands[0], binding.args[0].dtype)), results, strict=True):
        t.require(first_maximum(row, int(y) if y.isdigit() else -1, before, f"(not {before})"))


def _row_maximum(binding: Binding, format: Format, row: list[str]) -> str:
    return "".join(f"(maximum.{format.name} {term} " for term in row[:-1]) + row[-1] + ")" * (len(row) - 1)


@lru_cache(maxsize=64)
def _in_order(order: Order, terms: int, format: Format, products: bool) -> str:
    """A template for the sum. Its fields are the terms, or the first factors and then the second ones."""

    def add(a: str, b: str) -> str:
        return f"(fp.add RNE {b} {a})"

    def add_term(total: str, k: int) -> str:
        if not products:
            return add(total, f"{{{k}}}")
        factors = f"{{{k}}} {{{terms + k}}}"
        return f"(fp.fma RNE {factors} {total})" if order.fused else add(total, f"(fp.mul RNE {factors})")

    return order.follow(terms, f"(_ +zero {widths(format)})", add_term, add)


def _sum(binding: Binding, format: Format, row: list[str], column: Sequence[str] = ()) -> str:
    return _in_order(binding.order, len(row), format, binding.primitive.multiplying).format(*row, *column)


def _cast(binding: Binding, format: Format, x: str) -> str:
    dtype = binding.var.dtype
    if dtype == BOOL:
        return f"(bit (not (fp.isZero {x})))"
    if not is_float(dtype):
        least, most = map(integer, integer_limits(dtype))
        return f"(truncated 1.0 {least} {most} (kind.{format.name} {x}) (value.{format.name} 1.0 {x}))"
    target = FORMATS[dtype]
    if is_narrow(dtype):
        return _narrowed(x, target)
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


def _narrowed(x: str, format: Format) -> str:
    """A float, rounded to a format that is none of Z3's.

    A power of two takes the format's least exponent to float32's. With 8 bits of exponent and the format's precision,
    Z3 then rounds as the format does, but for overflow. Each scaling is exact with 15 bits of exponent.
    """
    wide, shift = "(_ to_fp 15 53) RNE", 2.0 ** (FLOAT32.min_exponent - format.min_exponent)
    scale = f"({wide} {float_literal(shift, FLOAT64)})"
    nearest = f"((_ to_fp 8 {format.precision}) RNE (fp.mul RNE ({wide} {x}) {scale}))"
    largest, overflowed = (float_literal(value, format) for value in (format.largest, format.overflowed))
    held = f"((_ to_fp {widths(format)}) RNE (fp.div RNE ({wide} {nearest}) {scale}))"
    if not format.negative_zero:
        held = f"(fp.add RNE {held} {float_literal(0.0, format)})"
    return (
        f"(let ((r {held}))"
        f" (ite (fp.gt (fp.abs r) {largest}) (ite (fp.isNegative r) (fp.neg {overflowed}) {overflowed}) r))"
    )


def _correctly_rounded(enclose: Callable[..., tuple[Enclosure, bool]], odd: bool = False) -> FloatStep:
    """`enclose(binding, values, t, *operands)` gives an enclosure to round, and whether to negate the result.

    A function that is `odd` keeps a zero and its sign.
    """

    def step(t: Tape, binding: Binding, operands: Sequence[np.ndarray], results: list[str]) -> None:
        format = _format(binding)
        patterns = (tuple(map(float.hex, read)) for read in operands_by_element(binding, operands))  # the zeros differ
        for pattern, y in dict.fromkeys(zip(patterns, results, strict=True)):
            values = list(map(float.fromhex, pattern))
            if odd and values[0] == 0:
                t.require(f"(= {y} {float_literal(values[0], format)})")
            else:
                _rounds_to(t, partial(enclose, binding, values), format, values, y)

    return step


def _rounds_to(
    t: Tape, enclose: Callable[..., tuple[Enclosure, bool]], format: Format, values: list[float], y: str
) -> None:
    """Enclose the value, at the first precision at which both ends have one nearest float."""
    for bits in _BITS_FOR_ROUNDING:
        trial = Tape(t.deadline, bits, names=t.names)
        operands = [trial.read(x, float_literal(x, format), format) for x in values]
        if any(x.lo != x.hi for x in operands):  # every float is exact at 1,074 bits
            continue
        value, negated = enclose(trial, *operands)
        if witnesses.rounds_alike(trial.scale, value, format):
            break
    trial.require(f"(rounds-to.{format.name} {trial.scale_term} {value} {f'(fp.neg {y})' if negated else y})")
    t.goals.update(trial.goals)


def _function(binding: Binding, values: list[float], t: Tape, x: Enclosure) -> tuple[Enclosure, bool]:
    return TO_ROUND[binding.op](t, x), False


def _power(
    binding: Binding, values: list[float], t: Tape, base: Enclosure, exponent: Enclosure
) -> tuple[Enclosure, bool]:
    """The float power differs from the real one only in the signs of zeros and in the pole at 0 (C99 F.9.4.4)."""
    n = whole(t, exponent)
    negated = n is not None and n % 2 == 1 and math.copysign(1, values[0]) < 0
    if values[0] == 0 and exponent.kind == FINITE and exponent.hi < 0:
        return Enclosure(PLUS_INFINITY), negated
    return TO_ROUND["pow"](t, base if n is None else t.abs(base), exponent), negated


FLOAT_STEPS: dict[str, FloatStep] = {
    "literal": _correctly_rounded(lambda binding, values, t: (LITERALS[binding.params["name"]](t), False)),
    "select": _formula("(ite (= {0} 1) {1} {2})"),
    "cast": _equal_to(_cast),
    "neg": _formula("(fp.neg {0})"),
    "abs": _formula("(fp.abs {0})"),
    "floor": _formula("(fp.roundToIntegral RTN {0})"),
    "sqrt": _formula("(fp.sqrt RNE {0})"),
    **dict.fromkeys(("exp", "log", "sigmoid", "cos"), _correctly_rounded(_function)),
    **dict.fromkeys(("erf", "tanh", "sin"), _correctly_rounded(_function, odd=True)),
    "add": _formula("(fp.add RNE {0} {1})"),
    "sub": _formula("(fp.sub RNE {0} {1})"),
    "mul": _formula("(fp.mul RNE {0} {1})"),
    "div": _formula("(fp.div RNE {0} {1})"),
    "pow": _correctly_rounded(_power),
    "fma": _formula("(fp.fma RNE {0} {1} {2})"),
    "max": _formula("(maximum.{format} {0} {1})"),
    "min": _formula("(minimum.{format} {0} {1})"),
    "less": _formula("(bit (fp.lt {0} {1}))"),
    "equal": _formula("(bit (fp.eq {0} {1}))"),
    "is_nan": _formula("(bit (fp.isNaN {0}))"),
    "matmul": _equal_to(_sum, reread=True),
    "sum": _equal_to(_sum),
    "cumsum": _equal_to(_sum, reread=True),
    "reduce_max": _equal_to(_row_maximum),
    "argmax": _argmax,
}
