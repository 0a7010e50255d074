"""How far a member of a profile may be from a step's exact result. An error is infinite where the step may overflow."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from nnbounds.ir.program import Binding
from nnbounds.proof.common.rounding import clamped, on_grid
from nnbounds.proof.linear.ends import LEAST, Ends, float_above, product_above, sum_above
from nnbounds.proof.linear.integers import Integers
from nnbounds.proof.linear.relaxations import NoRule, triangle
from nnbounds.proof.ranges.terms import flush_level
from nnbounds.semantics.formats import FLOAT32, FLOAT64, FORMATS, OPERAND_FORMATS, Format
from nnbounds.semantics.profiles import EXP_REACH, Profile

_EXPONENT_BITS = 0x7FF << 52


def underflow(format: Format, profile: Profile) -> float:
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
    """Half a place of the largest magnitude, in this format or a wider one. An underflow loses no more than x.

    What is just over a power of two moves no further than to that, and under it the places are half as large.
    """
    binade = _binade(x.mag)
    half = binade * format.unit_roundoff
    normal = np.minimum(half, np.maximum(half / 2, x.mag - binade))
    lost = np.minimum(x.mag, max(flush_level(format, profile), format.smallest_subnormal / 2))
    fits = x.mag < format.largest + format.largest_spacing / 2
    error = np.maximum(normal, np.where(x.mig < format.smallest_normal, lost, 0.0))
    return np.where(fits, np.maximum(error, np.minimum(x.mag, LEAST)), np.inf)


def _binade(size: np.ndarray) -> np.ndarray:
    """The power of two at or under a normal float64."""
    return (np.array(size, ndmin=1).view(np.int64) & _EXPONENT_BITS).view(np.float64).reshape(size.shape)


def of_sources(binding: Binding, x: Ends, profile: Profile) -> np.ndarray:
    """Of an input, a constant or a literal, whose real value is within x."""
    format = FORMATS[binding.var.dtype]
    if not binding.primitive.exact:
        return _nearest(x, format, profile)
    return sum_above(_flushing(x, format, profile), binding.params.get("spread", 0.0))


def of_function(op: str, format: Format, profile: Profile) -> tuple[float, float, float]:
    """(r, a, g): before any flushing, f(x) is off by at most (r + g × min(|x|, 128)) |f(x)| + a."""
    stated, unit = profile.functions.of(op), Fraction(format.unit_roundoff)
    absolute = Fraction(stated.ulps) * Fraction(format.smallest_subnormal) + _besides_ulps(op, format, profile)
    growth = Fraction(profile.exp_growth) / 2**23 if op == "exp" and format != FLOAT64 else Fraction(0)
    return float_above(2 * Fraction(stated.ulps) * unit), float_above(absolute), float_above(growth)


def _besides_ulps(op: str, format: Format, profile: Profile) -> Fraction:
    stated = profile.functions.of(op)
    in_units = Fraction(stated.units) * Fraction(format.unit_roundoff)
    return in_units + Fraction(stated.normals) * Fraction(format.smallest_normal)


def _of_library(binding: Binding, exact: Ends, operands: Sequence[Ends], profile: Profile) -> tuple[Ends, np.ndarray]:
    """The profile's own formula, and then flushing. If r ≤ 1, y ± (r |y| + a) never decreases with y."""
    op, format = binding.op, FORMATS[binding.var.dtype]
    relative, absolute, growth = of_function(op, format, profile)
    grown = product_above(np.minimum(operands[0].mag, EXP_REACH), growth)
    place = np.maximum(_binade(exact.mag) * (2 * format.unit_roundoff), format.smallest_subnormal)
    in_ulps = product_above(place, profile.functions.of(op).ulps)
    error = sum_above(in_ulps, product_above(exact.mag, grown), float_above(_besides_ulps(op, format, profile)))
    share = sum_above(relative, grown)
    own = (
        np.where(share <= 1, sum_above(product_above(np.abs(y), share), absolute), np.inf)
        for y in (exact.lower, exact.upper)
    )
    below, beyond = (np.minimum(error, x) for x in own)
    ends = Ends(-sum_above(-exact.lower, below), sum_above(exact.upper, beyond))
    error = np.where(ends.mag <= format.largest, sum_above(error, _flushing(ends, format, profile)), np.inf)
    y = operands[-1]
    even = (y.lower == y.upper) & (y.lower % 2 == 0) if op == "pow" else op in ("exp", "sqrt")
    return flushed(ends, format, profile).within(np.where(even, 0, -np.inf), np.inf), error


def _of_conversion(binding: Binding, x: Ends, format: Format, profile: Profile) -> np.ndarray:
    """No wider format takes a known number further than this one does. Clamping comes first, and never decreases."""
    moved = np.zeros(())
    if binding.params.get("clamp"):
        raised = np.where((x.mig < format.smallest_subnormal) & (x.mag > 0), format.smallest_subnormal, 0.0)
        moved = np.maximum(np.maximum(sum_above(x.mag, -format.largest), raised), 0)
        x = x.moved(lambda end: clamped(end, format))
    error = _nearest(x, format, profile)
    known = np.maximum(x.distance_from(on_grid(x.lower, format, np.rint)), _flushing(x, format, profile))
    return sum_above(np.where((x.lower == x.upper) & np.isfinite(error), known, error), moved)


def _unless_scaled(binding: Binding, error: np.ndarray, exact: Ends, operands: Sequence[Ends]) -> np.ndarray:
    """If each operand is a value of the format, a power of two scales it exactly, but for underflow."""
    format = FORMATS[binding.var.dtype]
    lost = np.where(exact.mig < format.smallest_normal, format.smallest_subnormal, 0.0)
    for x in operands if binding.op == "mul" else operands[1:] if binding.op == "div" else ():
        scales = (x.lower == x.upper) & (np.abs(np.frexp(x.lower)[0]) == 0.5) & np.isfinite(error)
        error = np.where(scales, np.minimum(error, lost), error)
    return error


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
    if primitive.library and not profile.rounds_as_written:
        return _of_library(binding, exact, operands, profile)
    if binding.op == "cast":
        error = _of_conversion(binding, exact, format, profile)
        ends = exact.widened(error) if binding.params.get("clamp") else _rounded_ends(exact, error, format, profile)
    elif binding.op == "div" and profile.reciprocal:  # x × (1/y + e) is within |x||e| of x/y, and is then rounded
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
        if profile.rounds_as_written:
            error = _unless_scaled(binding, error, exact, operands)
        ends = _rounded_ends(exact, error, format, profile)
    return ends.within(np.where(exact.lower >= 0, 0, -np.inf), np.where(exact.upper <= 0, 0, np.inf)), error


def _rounded_ends(exact: Ends, error: np.ndarray, format: Format, profile: Profile) -> Ends:
    """The largest float is one of a rounding's choices. So what is d beyond it moves by at most d."""
    ends = Ends(*(_rounded_end(y, side, error, format, profile) for y, side in ((exact.lower, -1), (exact.upper, 1))))
    if (ends.mag > format.largest).any():
        most = np.where(exact.mag > format.largest, sum_above(exact.mag, exact.mag - format.largest), format.largest)
        return ends.within(-most, most)
    return ends


def _rounded_end(end: np.ndarray, side: int, error: np.ndarray, format: Format, profile: Profile) -> np.ndarray:
    """y ± (u |y| + underflow) never decreases with y, so an end need only be charged its own error."""
    own = np.abs(end) * (format.unit_roundoff * (1 + 2.0**-50)) + 2 * underflow(format, profile)
    return np.where(error == 0, end, side * sum_above(side * end, np.minimum(own, error)))


def _after_roundings(
    size: np.ndarray, roundings: int, unit: float, terms: int, format: Format, profile: Profile
) -> np.ndarray:
    """γ Σ|terms| for γ = k u ÷ (1 − k u), and an underflow of each product and addition. No sum may overflow."""
    first_order = roundings * Fraction(unit)
    if first_order >= 1:
        raise NoRule("a sum is too long for its format")
    gamma = first_order / (1 - first_order)
    lost = 2 * terms * Fraction(underflow(format, profile)) * (1 + gamma)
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
        whole = binding.primitive.ordered
        size = integers.total_above(sizes[0], (-1,)) if whole else integers.matrix_above(sizes[0], triangle(binding))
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
