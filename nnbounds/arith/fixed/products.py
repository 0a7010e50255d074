"""Matrix products in fixed point: see kernels/fixed_products.hpp.

Each operand x is rounded to x̃, a multiple of a power of two a little below its radii, and x̃ ỹ is computed exactly.
Let e ≥ |real x − x̃| and f ≥ |real x|, |x̃| for each element. An entry of the product is then off by at most
Σ e(x) f(y) + Σ f(x) e(y), and Hölder's inequality bounds each sum by norms of a row and a column. Weights are exact.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from nnbounds import _kernels
from nnbounds.arith import floats
from nnbounds.arith.balls.tensor import LIMB_BITS
from nnbounds.arith.fixed import moduli
from nnbounds.arith.fixed.algebra import LONGEST_ROW
from nnbounds.arith.fixed.chains import Operand, evaluated
from nnbounds.arith.fixed.ellipsoids import Ellipsoids, added, around
from nnbounds.arith.fixed.tensor import SLACK, Fixed, OutOfReach, computed, last_place, times_two_to, top_place
from nnbounds.arith.fixed.weights import Grid, scaled_norms
from nnbounds.arith.native import empty
from nnbounds.semantics.formats import FLOAT32

_BITS_BELOW_RADII = 2
_BITS_SAVED = 4
"""About how far ellipsoids lie below the largest radius that they stand for."""
_NO_STRAYS = np.zeros((0, 4), np.int32), np.zeros(0, np.int32)
_NO_SPREAD = np.zeros(0, np.float32)


def _float_factor(exponent: int) -> np.float32:
    """At least 2^exponent, for an exponent under 100, and large enough that no radius underflows under it."""
    return np.float32(2.0 ** max(exponent, -60))


def _integer_above(x: float, exponent: int) -> int:
    """At least x × 2^exponent, for a norm as the kernels round it."""
    numerator, denominator = (x * SLACK).as_integer_ratio()
    return (numerator << max(exponent, 0)) // (denominator << max(-exponent, 0)) + 1


class _Lines:
    """The rows of [..., line, depth], and the power of two, `unit`, to whose multiples they are to be rounded."""

    def __init__(self, x: Fixed, bits: int, aside: float = -math.inf) -> None:
        """`aside` is the doubt of an error that the radii do not hold."""
        depth = x.shape[-1]
        if depth > LONGEST_ROW:
            raise OutOfReach
        norms = x.norms()
        self.x, self.depth, self._sizes, self._radii = x, depth, norms[:3], norms[3:]
        self._longest, widest = norms[1::3].max(axis=1).tolist()
        self.size = math.log2(self._longest) + LIMB_BITS * x.top
        doubt = math.log2(widest) + LIMB_BITS * x.last if widest else -math.inf
        # More than `bits` would hide from the caller how many of them were needed.
        self._finest = max(math.floor(self.size - bits - math.log2(depth) / 2) - _BITS_BELOW_RADII, LIMB_BITS * x.last)
        unit = max(max(doubt - math.log2(depth) / 2, aside) - _BITS_BELOW_RADII, self._finest)
        self.unit = min(math.floor(unit), LIMB_BITS * (x.top + 1) - 1)

    def keep(self, bits: float) -> int:
        """Keeps up to so many more bits, and says how many."""
        more = max(0, min(math.floor(bits), self.unit - self._finest))
        self.unit -= more
        return more

    def longest(self) -> int:
        """At least the 2-norm of each line's integers. Rounding moves each by less than 1."""
        return _integer_above(self._longest, LIMB_BITS * self.x.top - self.unit) + math.isqrt(self.depth) + 1

    @property
    def _rounding(self) -> float:
        """In units of 2^unit: half of one and the digits below, which are then at most a quarter, or those alone."""
        return 0.76 if self.unit > LIMB_BITS * self.x.last else 0.0

    def each(self, transposed: bool = False) -> np.ndarray:
        """Each e and f, in the units of their norms, and but for what two roundings to float32 could take off."""
        x = self.x.moved(lambda planes: planes.swapaxes(-1, -2)) if transposed else self.x
        to_errors, to_sizes = (
            _float_factor(LIMB_BITS * x.last - self.unit),
            _float_factor(self.unit - LIMB_BITS * x.top),
        )
        both = empty((2, *x.shape), np.float32)
        _kernels.fixed_sizes(x.parts, float(to_errors), self._rounding, float(to_sizes), both)
        return both

    def errors(self) -> np.ndarray:
        """The norms of e, in units of 2^unit."""
        rounding = self._rounding
        of_ones = np.array([[self.depth * rounding], [math.sqrt(self.depth) * rounding], [rounding]])
        return np.asarray(times_two_to(self._radii, LIMB_BITS * self.x.last - self.unit) + of_ones)

    def sizes(self, errors: np.ndarray) -> np.ndarray:
        """The norms of f, in units of the top place."""
        return np.asarray(self._sizes + times_two_to(errors, self.unit - LIMB_BITS * self.x.top))

    def rounded(self, count: int, is_left: bool) -> tuple[Any, ...]:
        place, dropped = divmod(self.unit, LIMB_BITS)
        values = moduli.place_values(count, self.x.top - place + 1, dropped, is_left)
        return self.x.parts, place - self.x.last, 2.0**-dropped, values


@dataclass(frozen=True, eq=False)
class _Term:
    """One of the sums that make the radius: at most 2^exponent × a row's norm × a column's."""

    rows: np.ndarray
    columns: np.ndarray
    exponent: int

    @property
    def doubt(self) -> float:
        rows, columns = self.rows.max(axis=1).tolist(), self.columns.max(axis=1).tolist()
        largest = min(row * column for row, column in zip(rows, reversed(columns), strict=True))
        return math.log2(largest) + self.exponent if largest else -math.inf


def times_weights(
    x: Ellipsoids | Operand, weights: np.ndarray, grid: Grid, bits: int, stretch: float | None = None
) -> Ellipsoids | Operand:
    """[..., depth] by [depth, columns].

    Ellipsoids move an entry by at most their length times the 2-norm of axes × its column. Given the weights'
    `stretch`, the result's radii hold only the kernel's own roundings, and all the rest is in its ellipsoids.
    """
    a, aside = (evaluated(x.core), x.doubt) if isinstance(x, Ellipsoids) else (evaluated(x), -math.inf)
    depth, columns = weights.shape
    left = _Lines(a.moved(lambda planes: planes.reshape(len(planes), -1, depth)), bits, aside)
    longest = _integer_above(float(grid.norms[1].max()), 0)
    count = moduli.count_for(left.longest() * longest)
    left.keep(moduli.capacity_bits(count) - math.log2(left.longest() * longest) - 0.01)
    count = moduli.count_for(largest := left.longest() * longest)
    right = (weights.T, 0), 0, 2.0**-grid.exponent, np.empty((count, 0))
    unit, errors = left.unit + grid.exponent, left.errors()
    least_top = a.top + int(grid.strays[:, 2].max()) if len(grid.strays) else a.top + grid.exponent // LIMB_BITS
    terms = [_Term(errors, grid.norms, unit)]
    if isinstance(x, Ellipsoids):
        from_length = np.array([[depth], [1], [1]])  # at least the 1-, 2- and ∞-norms of a vector of length 1
        scaled = scaled_norms(weights, grid, x.axes)
        terms.append(_Term(from_length * x.lengths.ravel(), from_length * scaled, x.exponent + grid.exponent))
    doubt = max(term.doubt for term in terms) - 1
    if stretch is not None:
        terms, doubt = [_Term(np.zeros_like(errors), grid.norms, unit)], doubt - _BITS_SAVED
    result = _product(left, right, columns, largest, unit, terms, doubt, (grid.strays, grid.first_stray), least_top)
    result = result.moved(lambda planes: planes.reshape(len(planes), *a.shape[:-1], -1))
    if stretch is None:
        return result
    reach = errors[1].reshape(*a.shape[:-1], 1), left.unit
    lengths, exponent = added(reach, x.reach) if isinstance(x, Ellipsoids) else reach
    return around(result, (lengths * stretch, exponent + grid.exponent))


def matmul(a: Fixed, b: Fixed, bits: int) -> Fixed:
    """As NumPy's, for operands of equal rank."""
    if len(b.shape) > 2 and math.prod(b.shape[:-2]) == 1:
        rows, one = (x.moved(lambda planes: planes.reshape(len(planes), -1, planes.shape[-1])) for x in (a, b))
        return matmul(rows, one, bits).moved(lambda planes: planes.reshape(len(planes), *a.shape[:-1], -1))
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])

    def lines(planes: np.ndarray) -> np.ndarray:
        return np.broadcast_to(planes, (len(planes), *batch, *planes.shape[-2:]))

    left, right = _Lines(a.moved(lines), bits), _Lines(b.moved(lambda planes: lines(planes.swapaxes(-1, -2))), bits)
    largest = left.longest() * right.longest()
    spare = moduli.capacity_bits(moduli.count_for(largest)) - math.log2(largest) - 0.01
    right.keep(spare - left.keep(spare / 2))
    largest, of_left, of_right = left.longest() * right.longest(), left.errors(), right.errors()
    terms = [
        _Term(of_left, right.sizes(of_right), left.unit + LIMB_BITS * b.top),
        _Term(left.sizes(of_left), of_right, LIMB_BITS * a.top + right.unit),
    ]
    rounded = right.rounded(moduli.count_for(largest), False)
    spread, doubt = partial(_spread, left, right, terms), max(term.doubt for term in terms) - 2
    return _product(left, rounded, b.shape[-1], largest, left.unit + right.unit, terms, doubt, _NO_STRAYS, None, spread)


def _spread(left: _Lines, right: _Lines, terms: list[_Term], last: int) -> np.ndarray:
    """Both sums themselves, in units of the last place. Norms lose some bits where a few terms outweigh the rest, as
    attention's weights do, but this is worth its cost only where the result is not much larger than the operands.

    A float dot product of n terms that are not negative is short by a factor of at most (1 − 2^-24)^n. What underflows
    in it is under n × 2^-149 × 2^100, far below the third of a unit that the kernel has to spare.
    """
    exponents = [term.exponent - LIMB_BITS * last for term in terms]
    is_worthwhile = right.x.shape[-2] < 3 * left.depth and right.x.doubt > -math.inf
    if not (is_worthwhile and max(exponents) < 100 and left.depth < 2**18):
        return _NO_SPREAD
    with np.errstate(over="ignore", invalid="ignore"):
        (errors, sizes), of_columns = left.each(), right.each(transposed=True)
        first = floats.matmul(FLOAT32, errors, of_columns[1]) * _float_factor(exponents[0])
        second = floats.matmul(FLOAT32, sizes, of_columns[0]) * _float_factor(exponents[1])
        return ((first + second) * np.float32(1 + (left.depth + 16) * 2.0**-23)).ravel()


def _product(
    left: _Lines,
    right: tuple[Any, ...],
    columns: int,
    largest: int,
    unit: int,
    terms: list[_Term],
    doubt: float,
    strays: tuple[np.ndarray, np.ndarray],
    least_top: int | None,
    spread: Callable[[int], np.ndarray] = lambda last: _NO_SPREAD,
) -> Fixed:
    """The integers' product is at most `largest`, in units of 2^unit. As the top place can hold that, the top digit of
    the moduli's product is under 2^36."""
    count, size = moduli.count_for(largest), math.log2(largest) + unit
    last = last_place(doubt if doubt > -math.inf else unit)
    top = max(top_place(size), last, last if least_top is None else least_top)
    kernel = partial(
        _kernels.fixed_product,
        left.rounded(count, True),
        right,
        moduli.constants(count),
        moduli.cofactors(count, unit - LIMB_BITS * (last - 1), top - last + 2),
        np.concatenate([times_two_to(term.rows, term.exponent - LIMB_BITS * last) for term in terms]),
        np.concatenate([term.columns for term in terms]),
        spread(last),
        *strays,
    )
    return computed((*left.x.shape[:-1], columns), last, top, kernel)
