"""How far a member of a profile may be from a step's exact result. An error is infinite where the step may overflow."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from nnbounds.ir.program import Binding
from nnbounds.proof.linear.ends import Ends, float_above, product_above, sum_above
from nnbounds.proof.linear.integers import Integers
from nnbounds.proof.linear.relaxations import NoRule
from nnbounds.proof.ranges.terms import flush_level
from nnbounds.semantics.formats import FLOAT32, FORMATS, OPERAND_FORMATS, Format
from nnbounds.semantics.profiles import Profile

_EXPONENT_BITS = 0x7FF << 52


def _underflow(format: Format, profile: Profile) -> float:
    return max(flush_level(format, profile), format.smallest_subnormal)


def _flushing(x: Ends, format: Format, profile: Profile) -> np.ndarray:
    level = flush_level(format, profile)
    return np.where(x.mig < level, np.minimum(x.mag, level), 0.0)


def flushed(x: Ends, format: Format, profile: Profile) -> Ends:
    """Holds the values of x, flushed or not."""
    level = flush_level(format, profile)
    lower, upper = np.where(x.lower < level, np.minimum(x.lower, 0), x.lower), x.upper
    return Ends(lower, np.where(upper > -level, np.maximum(upper, 0), upper)) if level else x


def _nearest(x: Ends, format: Format, profile: Profile) -> np.ndarray:
    """Half a place of the largest magnitude, in this format or a wider one. An underflow loses no more than x."""
    binade = (np.array(x.mag, ndmin=1).view(np.int64) & _EXPONENT_BITS).view(np.float64).reshape(x.mag.shape)
    small = np.where(x.mig < format.smallest_normal, np.minimum(x.mag, _underflow(format, profile)), 0.0)
    fits = x.mag < format.largest + format.largest_spacing / 2
    return np.where(fits, np.maximum(binade * format.unit_roundoff, small), np.inf)


def _is_held(x: Ends, format: Format, profile: Profile) -> np.ndarray:
    """Where x is one number that no rounding or flushing changes."""
    if not (point := np.asarray(x.lower == x.upper)).any():
        return point
    kept = x.lower.astype(format.dtype).astype(np.float64) == x.lower
    return np.asarray(point & kept & (_flushing(x, format, profile) == 0))


def of_elements(binding: Binding, exact: Ends, operands: Sequence[Ends], profile: Profile) -> tuple[Ends, np.ndarray]:
    """For a step that adds up no row: the ends of a member's result, and its error. Rounding keeps the sign."""
    format, primitive = FORMATS[binding.var.dtype], binding.primitive
    source = FORMATS.get(binding.args[0].dtype) if binding.op == "cast" else None
    if not primitive.may_fault or (source and format.holds(source)):
        return exact, np.zeros(())
    if primitive.exact:
        return flushed(exact, format, profile), _flushing(exact, format, profile)
    if primitive.library or binding.params.get("clamp"):
        raise NoRule(f"the error of {binding.op} has no rule")
    if binding.op == "div" and profile.reciprocal:  # x × (1/y + e) is within |x||e| of x/y, and is then rounded
        carried = product_above(operands[0].mag, _nearest(operands[1].inverse(), format, profile))
        error = sum_above(carried, _nearest(exact.widened(carried), format, profile))
        ends = exact.widened(error)
    else:
        error = np.where(_is_held(exact, format, profile), 0.0, _nearest(exact, format, profile))
        if primitive.linear and len(operands) == 2:  # the float nearest a ± b is no further from it than a float b is
            for a, b in (operands, operands[::-1]):
                if (held := _is_held(b, format, profile) & np.isfinite(error)).any():
                    error = np.where(
                        held, np.minimum(error, sum_above(a.mag, _flushing(exact, format, profile))), error
                    )
        ends = Ends(
            *(_rounded_end(end, side, error, format, profile) for end, side in ((exact.lower, -1), (exact.upper, 1)))
        )
    return ends.within(np.where(exact.lower >= 0, 0, -np.inf), np.where(exact.upper <= 0, 0, np.inf)), error


def _rounded_end(end: np.ndarray, side: int, error: np.ndarray, format: Format, profile: Profile) -> np.ndarray:
    """y ± (u |y| + underflow) never decreases with y, so an end need only be charged its own error."""
    own = np.abs(end) * (format.unit_roundoff * (1 + 2.0**-50)) + 2 * _underflow(format, profile)
    return side * sum_above(side * end, np.minimum(own, error))


def _after_roundings(
    size: np.ndarray, roundings: int, unit: float, terms: int, format: Format, profile: Profile
) -> np.ndarray:
    """γ Σ|terms| for γ = k u ÷ (1 − k u), and an underflow of each product and addition. No sum may overflow."""
    first_order = roundings * Fraction(unit)
    if first_order >= 1:
        raise NoRule("a sum is too long for its format")
    gamma = first_order / (1 - first_order)
    lost = 2 * terms * Fraction(_underflow(format, profile)) * (1 + gamma)
    error = sum_above(product_above(size, float_above(gamma)), float_above(lost))
    return np.where(sum_above(size, error) <= format.largest, error, np.inf)


def of_sums(
    binding: Binding, operands: Sequence[Ends], bias: np.ndarray | None, profile: Profile, integers: Integers
) -> np.ndarray:
    """For a sum or a matrix product in any tree, with a bias of at most this magnitude as one more term.

    A product may first narrow its operands, and may add the parts of a split sum in a half format.
    """
    format, sizes, narrowing = FORMATS[binding.var.dtype], [x.mag for x in operands], None
    if not binding.primitive.multiplying:
        size = integers.total_above(sizes[0], (-1,))
    elif profile.operands and format == FLOAT32:
        narrow = OPERAND_FORMATS[profile.operands]
        offs = [_narrowing(x, narrow) for x in operands]
        grown = [sum_above(*pair) for pair in zip(sizes, offs, strict=True)]
        size = integers.matrix_above(*grown)
        narrowing = sum_above(integers.matrix_above(offs[0], grown[1]), integers.matrix_above(sizes[0], offs[1]))
        for own in sizes:
            narrowing = np.where(own.max(tuple(range(1, own.ndim)), keepdims=True) <= narrow.largest, narrowing, np.inf)
    else:
        size = integers.matrix_above(*sizes)
    size, terms = (size, binding.terms) if bias is None else (sum_above(size, bias), binding.terms + 1)
    unit = format.unit_roundoff * (2 if profile.truncate else 1)
    error = _after_roundings(size, profile.additions(terms) + 1, unit, terms, format, profile)
    if split := binding.params.get("split"):
        parts, half = profile.parts(binding.terms) + split.biased, split.format
        error = sum_above(
            error, _after_roundings(sum_above(size, error), parts, half.unit_roundoff, parts, half, profile)
        )
    return error if narrowing is None else sum_above(error, narrowing)


def _narrowing(x: Ends, format: Format) -> np.ndarray:
    """Truncation loses under one place, and an underflow no more than x or the smallest normal."""
    small = np.where(x.mig < format.smallest_normal, np.minimum(x.mag, format.smallest_normal), 0.0)
    return np.asarray(np.maximum(product_above(x.mag, 2 * format.unit_roundoff), small))
