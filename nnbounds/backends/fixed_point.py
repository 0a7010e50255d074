"""The real meaning, quickly: large tensors are in fixed point, and every other step is the real backend's.

Enclosures are as sound as that backend's. They are wider where a tensor's elements differ greatly in size, and are
seldom exact, so whatever they leave open is asked again of the real backend.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import numpy as np

from nnbounds.arith import floats, reals
from nnbounds.arith.balls.tensor import DIGITS, LIMB_BITS, MAX_LIMBS, choosing, limbs_for
from nnbounds.arith.correct_rounding import small_integer
from nnbounds.arith.fixed import algebra, products
from nnbounds.arith.fixed.functions import FUNCTIONS
from nnbounds.arith.fixed.tensor import Fixed, OutOfReach, in_common_places
from nnbounds.arith.fixed.weights import grid_of
from nnbounds.arith.reals import Reals
from nnbounds.backends.decided import DECIDED, Decided, usable_indices
from nnbounds.backends.discrete import by_type
from nnbounds.backends.movement import MOVES
from nnbounds.backends.real import ON_FLOATS, Floats, enclosed
from nnbounds.constant_cache import cached, is_constant
from nnbounds.ir.evaluate import Rule
from nnbounds.ir.program import Binding
from nnbounds.memory import piece_bytes

LEAST_ELEMENTS = 1024
"""A step with a result of this size takes its operands into fixed point. Later steps keep them there."""

Value = Fixed | Floats


def _fixed(x: Value) -> Fixed:
    if isinstance(x, Fixed):
        return x
    if isinstance(x, Reals):
        if x.special is not None:
            raise OutOfReach
        return Fixed.of(x.balls)
    if x.size == 1:
        return _number(float(x.flat[0])).with_rank(x.ndim)
    return cached(x, "fixed", lambda: _of_floats(x)) if x.size <= 2**16 else _of_floats(x)


def _of_floats(x: np.ndarray) -> Fixed:
    return _fixed(Reals.exactly(x))


@lru_cache(maxsize=256)
def _number(value: float) -> Fixed:
    return _of_floats(np.array(value))


def _limbs(bits: int, *operands: Any) -> int:
    """For a step on balls: a digit more than the operands' radii leave good, or `bits` if they have none."""
    good = [
        limbs_for(int(max(x.size - x.doubt, 0))) + 1 for x in operands if isinstance(x, Fixed) and x.doubt > -math.inf
    ]
    good += [x.balls.limbs for x in operands if isinstance(x, Reals) and not x.balls.is_exact()]
    return min(max(good, default=MAX_LIMBS), limbs_for(bits + LIMB_BITS // 2))


def _aligned(binding: Binding, bits: int, a: Value, b: Value) -> Fixed:
    left, right = _fixed(a), _fixed(b)
    is_zero = right.doubt == -math.inf and len(right.planes) == 2 and not right.planes.any()
    if is_zero and binding.op == "add" and left.shape == binding.var.sizes:  # as a mask with no padding is
        return left
    return algebra.aligned(binding.op, left, right)


def _reciprocal(x: Value, limbs: int) -> Fixed:
    if isinstance(x, np.ndarray) and x.size == 1:
        return _reciprocal_of_number(float(x.flat[0]), limbs).with_rank(x.ndim)
    return _fixed(reals.unary("reciprocal", enclosed(x), limbs))


@lru_cache(maxsize=256)
def _reciprocal_of_number(value: float, limbs: int) -> Fixed:
    return _reciprocal(Reals.exactly(np.array(value)), limbs)


def _divide(binding: Binding, bits: int, a: Value, b: Value) -> Fixed:
    return algebra.mul(_fixed(a), _reciprocal(b, _limbs(bits, a, b)), bits)


def _power(binding: Binding, bits: int, x: Value, y: Value) -> Fixed:
    n = small_integer(y) if isinstance(y, np.ndarray) else None
    if n not in (2, 3) or (base := _fixed(x)).shape != binding.var.sizes:
        raise OutOfReach
    square = algebra.mul(base, base, bits)
    return square if n == 2 else algebra.mul(square, base, bits)


def _matmul(binding: Binding, bits: int, a: Value, b: Value) -> Fixed:
    if isinstance(b, np.ndarray) and is_constant(b) and all(size == 1 for size in b.shape[:-2]):
        if b.itemsize < 4 and b.size > piece_bytes():  # too large to widen in one go
            raise OutOfReach
        weights = floats.widened(b.reshape(b.shape[-2:]))
        if grid := cached(b, "grid", lambda: grid_of(weights)):
            return products.times_weights(_fixed(a), weights, grid, bits)
        raise OutOfReach
    return products.matmul(_fixed(a), _fixed(b), bits)


def _jointly(move: Callable[..., np.ndarray], *operands: Value) -> Fixed:
    if not any(isinstance(x, Fixed) for x in operands):
        raise OutOfReach
    first, *rest = in_common_places([_fixed(x) for x in operands]) if len(operands) > 1 else [_fixed(operands[0])]
    return first.moved(lambda planes: move(planes, *(x.planes for x in rest)))


def _gather(binding: Binding, bits: int, x: Value, indices: Decided) -> Fixed:
    if not isinstance(x, Fixed) or (indices := usable_indices(binding, indices)).undecided is not None:
        raise OutOfReach
    return x.moved(partial(MOVES["gather"], binding, indices=indices.values))


def _select(binding: Binding, bits: int, condition: Decided, chosen: Value, otherwise: Value) -> Fixed:
    if condition.undecided is not None:
        raise OutOfReach
    return _jointly(choosing(condition.values), chosen, otherwise)


_IN_FIXED_POINT: dict[str, Rule] = {
    **dict.fromkeys(MOVES, lambda binding, bits, *operands: _jointly(partial(MOVES[binding.op], binding), *operands)),
    "gather": _gather,
    "select": _select,
    **dict.fromkeys(("add", "sub", "max", "min"), _aligned),
    "neg": lambda binding, bits, x: algebra.aligned("sub", _number(0.0), _fixed(x)),
    "mul": lambda binding, bits, a, b: algebra.mul(_fixed(a), _fixed(b), bits),
    "div": _divide,
    "pow": _power,
    **dict.fromkeys(FUNCTIONS, lambda binding, bits, x: FUNCTIONS[binding.op](_fixed(x), bits)),
    "matmul": _matmul,
    "sum": lambda binding, bits, x: algebra.reduce("add", _fixed(x)),
    "reduce_max": lambda binding, bits, x: algebra.reduce("max", _fixed(x)),
}


def most_limbs(bits: int) -> int:
    """No value takes more room than balls of this length. That leaves room for float32's lowest value, as a mask."""
    return limbs_for(bits) + 6


def fixed_point_rules(bits: int) -> dict[str, Rule]:
    """`bits` is the precision at the start. From there on, it follows the radii."""

    def rule(binding: Binding, *operands: Any) -> Any:
        elements, has_fixed = math.prod(binding.var.sizes), Fixed in map(type, operands)
        if binding.op in _IN_FIXED_POINT and elements and (has_fixed or elements >= LEAST_ELEMENTS):
            with suppress(OutOfReach):
                result = _IN_FIXED_POINT[binding.op](binding, bits, *operands)
                if len(result.planes) <= DIGITS + most_limbs(bits):
                    return result
        limbs = _limbs(bits, *operands)
        if has_fixed and binding.op != "cast":  # which passes a float on as it is
            operands = tuple(enclosed(x) if isinstance(x, Fixed) else x for x in operands)
        return ON_FLOATS[binding.op](binding, limbs, *operands)

    return by_type(dict.fromkeys(ON_FLOATS, rule), DECIDED)
