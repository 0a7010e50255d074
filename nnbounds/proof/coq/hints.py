"""The values that cross the cuts of a run. They are only hints: each segment proves that it reaches them."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from flint import arb

from nnbounds.ir.program import Binding, Program, Var
from nnbounds.proof.arb.tensors import ENCLOSE, each, enclosed_outputs, reals
from nnbounds.proof.common.deadline import Deadline
from nnbounds.proof.common.functions import working_precision
from nnbounds.proof.common.replay import replay
from nnbounds.proof.coq import matrices
from nnbounds.proof.coq.notation import as_rows, listed

_SLACK_BITS = 5
"""By so many a hint is wider than Arb's ball, so that Coq's interval lies inside it."""
_CUT_BITS = 8
"""What a cut costs in all, since a hint also has one radius for all its elements."""
_GUARD_BITS = 12
"""Arb keeps so many more than the hints have, and Coq so many more again."""
_LEAST_BITS = 64
_DIGIT_BITS = 62
"""As `with_digits` of theory/Segments.v has it."""


@dataclass(frozen=True)
class Hints:
    terms: Mapping[Var, str]
    """Each is an `enclosure` of theory/Segments.v."""
    bits: Mapping[Var, int]
    """The precision with which Arb computed each step."""
    last_bits: int = 0

    def precision(self, products: Iterable[Var]) -> int:
        """With which Coq should compute the segment of a real run that has these products."""
        return max([self.last_bits, *(self.bits.get(var, 0) for var in products)]) + _GUARD_BITS


def of_float_run(
    program: Program, feeds: Mapping[str, np.ndarray], wanted: Collection[Var], deadline: Deadline
) -> Hints | None:
    """None if a value is not finite."""
    names = {str(n): var for n, var in enumerate(wanted)}
    values = replay(program.returning(names), feeds, lambda *step: deadline.require_time())
    if not all(np.isfinite(x).all() for x in values.values()):
        return None
    return Hints({var: f"exact_hint {matrices.term(as_rows(values[name]))}" for name, var in names.items()}, {})


def of_real_run(
    program: Program, feeds: Mapping[str, np.ndarray], wanted: Collection[Var], bits: int, deadline: Deadline
) -> Hints | None:
    """Arb runs the program as Coq will, from each hint to the next. None if a value is not finite, or is undecided.

    Balls only widen, so each cut lowers the precision to what is left of them.
    """
    terms, precisions = dict[Var, str](), dict[Var, int]()
    bits += _CUT_BITS * len(wanted)

    def rule(binding: Binding, *operands: np.ndarray) -> np.ndarray:
        nonlocal bits
        precisions[binding.var] = bits
        with working_precision(bits):
            if binding.op == "matmul" and binding.args[1] not in program.varying:
                operands = (_one_radius_in_each_row(operands[0]), operands[1])
            result = np.asarray(ENCLOSE[binding.op](binding, *operands))
            if binding.op == "erf" and _is_finite(reals(operands[0])):
                result = each(_as_wide_as_a_series, reals(operands[0]), reals(result))
            if binding.var in wanted and _is_finite(reals(result)):
                result, terms[binding.var], left = _widened(reals(result), bits)
                bits = min(bits, max(left + _GUARD_BITS, _LEAST_BITS))
        return result

    if wanted:
        with working_precision(bits):
            enclosed_outputs(program, feeds, deadline, dict.fromkeys(ENCLOSE, rule))
    return Hints(terms, precisions, bits) if len(terms) == len(wanted) else None


def _is_finite(x: np.ndarray) -> bool:
    return x.dtype == object and all(isinstance(entry, arb) and entry.is_finite() for entry in x.flat)


def _one_radius_in_each_row(x: np.ndarray) -> np.ndarray:
    """As theory/Products.v takes a row."""
    if not (x.size and _is_finite(x)):
        return x
    return each(arb, each(arb.mid, x), each(arb.rad, x).max(-1, keepdims=True))


def _as_wide_as_a_series(x: arb, erf: arb) -> arb:
    """theory/Functions.v divides one function of x² by another, so it does not see erf flatten."""
    return erf + arb(0, ((4 * abs(x) + 1) * x.rad()).upper())


def _exponent(x: arb) -> int:
    """Of a power of two above an exact number."""
    mantissa, exponent = x.man_exp()
    return int(exponent) + int(mantissa).bit_length()


def _widened(x: np.ndarray, bits: int) -> tuple[np.ndarray, str, int]:
    """Balls with one radius, in fixed point; their term; and how many bits of the greatest they tell."""
    top = _exponent(each(arb.abs_upper, x).max())
    radius = each(arb.rad, x).max()
    unit = max(_exponent(radius), top - bits) if radius > 0 else top - bits
    offset = 1 << max(top - unit, 0)
    whole = each(lambda ball: int((ball.mid() * arb((1, -unit))).floor().unique_fmpz()), x)
    places = range(0, (2 * offset).bit_length(), _DIGIT_BITS)
    rows = as_rows(whole + offset)
    digits = listed(
        (listed(matrices.words(((row >> at) % 2**_DIGIT_BITS).astype(np.int64)) for at in places) for row in rows),
        ";\n",
    )
    term = f"ball_hint {rows.shape[1]} ({-unit}) {hex(offset)} {2**_SLACK_BITS} {digits}%uint63"
    return each(lambda m: arb((m, unit), (1, unit + _SLACK_BITS)), whole), term, top - unit - _SLACK_BITS
