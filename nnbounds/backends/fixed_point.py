"""The real meaning, quickly: large tensors are in fixed point, and every other step is the real backend's.

Enclosures are as sound as that backend's. They are wider where a tensor's elements differ greatly in size, and are
seldom exact, so whatever they leave open is asked again of the real backend.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np

from nnbounds.arith import floats, reals
from nnbounds.arith.balls.tensor import DIGITS, LIMB_BITS, MAX_LIMBS, choosing, limbs_for
from nnbounds.arith.correct_rounding import small_integer
from nnbounds.arith.fixed import algebra, products
from nnbounds.arith.fixed.chains import Operand, Pending, evaluated
from nnbounds.arith.fixed.functions import FUNCTIONS
from nnbounds.arith.fixed.tensor import Fixed, OutOfReach
from nnbounds.arith.fixed.weights import grid_of
from nnbounds.arith.reals import Reals
from nnbounds.backends.chaining import ChainBroken, Chaining
from nnbounds.backends.decided import DECIDED, Decided, usable_indices
from nnbounds.backends.discrete import by_type
from nnbounds.backends.movement import MOVES
from nnbounds.backends.real import ON_FLOATS, Floats, enclosed
from nnbounds.constant_cache import cached, is_constant
from nnbounds.ir.evaluate import Rule
from nnbounds.ir.program import Binding
from nnbounds.memory import piece_bytes
from nnbounds.semantics.formats import is_float

LEAST_ELEMENTS = 1024
"""A step with a result of this size takes its operands into fixed point. Later steps keep them there."""


@dataclass(frozen=True, eq=False)
class _Passed:
    """A step that is left to its one reader: see `Chaining.passed`."""

    binding: Binding
    operands: tuple[Any, ...]


Value = Operand | Floats | _Passed
_OWN_TYPES = frozenset((Fixed, Pending, _Passed))


def _operand(x: Value) -> Operand:
    return x if isinstance(x, Pending) else _fixed(x)


def _fixed(x: Value) -> Fixed:
    if isinstance(x, Operand):
        return evaluated(x)
    if isinstance(x, _Passed):
        raise OutOfReach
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
        limbs_for(int(max(x.size - x.doubt, 0))) + 1 for x in operands if isinstance(x, Operand) and x.doubt > -math.inf
    ]
    good += [x.balls.limbs for x in operands if isinstance(x, Reals) and not x.balls.is_exact()]
    return min(max(good, default=MAX_LIMBS), limbs_for(bits + LIMB_BITS // 2))


def _aligned(binding: Binding, bits: int, a: Value, b: Value) -> Operand:
    left, right = _operand(a), _operand(b)
    is_short = isinstance(right, Fixed) and right.doubt == -math.inf and right.last == right.top
    if is_short and binding.op == "add" and left.shape == binding.var.sizes and not _fixed(right).planes.any():
        return left  # as with the mask of an input that has no padding
    return algebra.aligned(binding.op, left, right)


def _reciprocal(x: Value, bits: int, limbs: int) -> Operand:
    if isinstance(x, _Passed):
        return algebra.inverse(_operand(x.operands[0]), bits, root=True)
    if isinstance(x, Operand):
        with suppress(OutOfReach):
            return algebra.inverse(x, bits)
        x = enclosed(evaluated(x))
    if isinstance(x, np.ndarray) and x.size == 1:
        return _reciprocal_of_number(float(x.flat[0]), limbs).with_rank(x.ndim)
    return _fixed(reals.unary("reciprocal", enclosed(x), limbs))


@lru_cache(maxsize=256)
def _reciprocal_of_number(value: float, limbs: int) -> Fixed:
    return _fixed(reals.unary("reciprocal", Reals.exactly(np.array(value)), limbs))


def _multiply(binding: Binding, bits: int, a: Value, b: Value) -> Operand:
    if isinstance(a, _Passed):  # (x @ y) × b = (x × b) @ y, as b is one number
        x, y = a.operands
        return _matmul(a.binding, bits, evaluated(algebra.mul(_operand(x), _operand(b), bits)), y)
    return algebra.mul(_operand(a), _operand(b), bits)


def _divide(binding: Binding, bits: int, a: Value, b: Value) -> Operand:
    known = (own for x in (a, b) for own in (x.operands if isinstance(x, _Passed) else (x,)))
    return _multiply(binding, bits, a, _reciprocal(b, bits, _limbs(bits, *known)))


def _power(binding: Binding, bits: int, x: Value, y: Value) -> Operand:
    n = small_integer(y) if isinstance(y, np.ndarray) else None
    if n not in (2, 3) or (base := _operand(x)).shape != binding.var.sizes:
        raise OutOfReach
    square = algebra.mul(base, base, bits)
    return square if n == 2 else algebra.mul(square, base, bits)


def _cast(binding: Binding, bits: int, x: Value) -> Operand:
    if not (isinstance(x, Operand) and is_float(binding.var.dtype)):
        raise OutOfReach
    return x


def _matmul(binding: Binding, bits: int, a: Value, b: Value) -> Operand:
    if isinstance(a, Pending) and a.op == "mul" and a.operands[1].shape[-1:] == (1,):  # (x × r) @ y = (x @ y) × r
        return algebra.mul(_matmul(binding, bits, evaluated(a.operands[0]), b), a.operands[1], bits)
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
    fixed = [_fixed(x) for x in operands]
    first, *rest = algebra.in_common_places(fixed) if len(fixed) > 1 else fixed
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
    "neg": lambda binding, bits, x: algebra.aligned("sub", _number(0.0), _operand(x)),
    "cast": _cast,
    "mul": _multiply,
    "div": _divide,
    "pow": _power,
    **dict.fromkeys(FUNCTIONS, lambda binding, bits, x: FUNCTIONS[binding.op](_operand(x), bits)),
    "matmul": _matmul,
    "sum": lambda binding, bits, x: algebra.reduce("add", _fixed(x)),
    "reduce_max": lambda binding, bits, x: algebra.reduce("max", _fixed(x)),
}


def most_limbs(bits: int) -> int:
    """No value takes more room than balls of this length. That leaves room for float32's lowest value, as a mask."""
    return limbs_for(bits) + 6


def fixed_point_rules(bits: int, chains: Chaining = Chaining()) -> dict[str, Rule]:  # noqa: B008
    """`bits` is the precision at the start. From there on, it follows the radii.

    With `chains`, some steps give values that only later rules can read, and a rule may raise `ChainBroken`.
    """
    longest = DIGITS + most_limbs(bits) - 2

    def rule(binding: Binding, *operands: Any) -> Any:
        var, has_own = binding.var, not _OWN_TYPES.isdisjoint(map(type, operands))
        if has_own and var in chains.passed:
            return _Passed(binding, operands)
        if var in chains.shifts and isinstance(operands[0], Fixed):
            with suppress(OutOfReach):
                return algebra.near_maximum(operands[0])
        return step(binding, operands, has_own, var in chains.waiting)

    def step(binding: Binding, operands: tuple[Any, ...], has_own: bool, may_wait: bool) -> Any:
        elements = math.prod(binding.var.sizes)
        if binding.op in _IN_FIXED_POINT and elements and (has_own or elements >= LEAST_ELEMENTS):
            try:
                result = _IN_FIXED_POINT[binding.op](binding, bits, *operands)
                if not (may_wait and result.top - result.last <= longest):
                    result = evaluated(result)
                if result.top - result.last <= longest:
                    return result
            except OutOfReach:
                pass
        if any(isinstance(x, Pending | _Passed) for x in operands):
            return step(binding, tuple(map(done, operands)), True, may_wait)
        limbs = _limbs(bits, *operands)
        if has_own:
            operands = tuple(enclosed(x) if isinstance(x, Fixed) else x for x in operands)
        return ON_FLOATS[binding.op](binding, limbs, *operands)

    def done(x: Any) -> Any:
        """No observer sees this result, so it must have no special element."""
        if isinstance(x, _Passed):
            x = step(x.binding, x.operands, True, False)
            if isinstance(x, Reals) and x.special is not None:
                raise ChainBroken
        try:
            return evaluated(x) if isinstance(x, Pending) else x
        except OutOfReach:
            raise ChainBroken from None

    return by_type(dict.fromkeys(ON_FLOATS, rule), DECIDED)
