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
from nnbounds.arith.fixed import algebra, ellipsoids, products
from nnbounds.arith.fixed.chains import Operand, Pending, evaluated
from nnbounds.arith.fixed.ellipsoids import Ellipsoids
from nnbounds.arith.fixed.functions import FUNCTIONS
from nnbounds.arith.fixed.tensor import Fixed, OutOfReach
from nnbounds.arith.fixed.weights import grid_of, stretch_of
from nnbounds.arith.reals import Reals
from nnbounds.backends.chaining import ChainBroken, Chaining
from nnbounds.backends.decided import DECIDED, Decided, usable_indices
from nnbounds.backends.discrete import by_type
from nnbounds.backends.movement import MOVES
from nnbounds.backends.real import ON_FLOATS, Floats, enclosed
from nnbounds.constant_cache import cached, is_constant
from nnbounds.ir.evaluate import Rule
from nnbounds.ir.patterns import RmsNorm
from nnbounds.ir.program import Binding, Var
from nnbounds.memory import piece_bytes
from nnbounds.semantics.formats import is_float

LEAST_ELEMENTS = 1024
"""A step with a result of this size takes its operands into fixed point. Later steps keep them there."""


@dataclass(frozen=True, eq=False)
class _Passed:
    """A step that is left to its one reader: see `Chaining.passed`."""

    binding: Binding
    operands: tuple[Any, ...]

    def value_of(self, var: Var) -> Any:
        """That of a variable which this step or a passed one before it reads, or None."""
        for arg, x in zip(self.binding.args, self.operands, strict=True):
            if (found := x if arg is var else x.value_of(var) if isinstance(x, _Passed) else None) is not None:
                return found
        return None


Value = Operand | Floats | _Passed
_OWN_TYPES = frozenset((Fixed, Pending, Ellipsoids, _Passed))


def _operand(x: Value) -> Operand:
    return x if isinstance(x, Pending) else _fixed(x)


def _fixed(x: Value) -> Fixed:
    if isinstance(x, Operand):
        return evaluated(x)
    if isinstance(x, _Passed | Ellipsoids):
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
        if x.binding.op != "sqrt":
            raise OutOfReach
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
    if isinstance(a, _Passed) and a.binding.op == "matmul":  # (x @ y) × b = (x × b) @ y, as b is one number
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
    return _times_weights(bits, a, b) if _is_weights(b) else products.matmul(_fixed(a), _fixed(b), bits)


def _is_weights(x: Value) -> bool:
    return isinstance(x, np.ndarray) and is_constant(x) and all(size == 1 for size in x.shape[:-2])


def _times_weights(bits: int, a: Value | Ellipsoids, b: Any, is_before_norm: bool = False) -> Any:
    if not _is_weights(b) or (b.itemsize < 4 and b.size > piece_bytes()):  # too large to widen in one go
        raise OutOfReach
    weights, stretch = floats.widened(b.reshape(b.shape[-2:])), None
    if not (grid := cached(b, "grid", lambda: grid_of(weights))):
        raise OutOfReach
    if is_before_norm and weights.nbytes <= min(piece_bytes(), 2**24):
        stretch = cached(b, "stretch", lambda: stretch_of(weights, grid))
    return products.times_weights(a if isinstance(a, Ellipsoids) else _operand(a), weights, grid, bits, stretch)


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


def _norm(binding: Binding, bits: int, norm: RmsNorm, operands: tuple[Any, ...]) -> Ellipsoids | Operand:
    x = _Passed(binding, operands).value_of(norm.x)
    if not isinstance(x, Ellipsoids | Operand):
        raise OutOfReach
    return ellipsoids.normalised(x, norm.centred, norm.epsilon, bits)


def _on_ellipsoids(binding: Binding, bits: int, *operands: Any) -> Ellipsoids | Operand:
    """For a step with such an operand, if it is linear and leaves whole rows in their order."""
    op, shape = binding.op, binding.var.sizes
    rows = [x for x in operands if isinstance(x, Ellipsoids)]
    x, other = rows[0], operands[-1] if operands[0] is rows[0] else operands[0]
    if not is_float(binding.var.dtype) or any(own.shape[-1:] != shape[-1:] for own in rows):
        raise OutOfReach
    if op == "reshape" or (op in ("slice", "concat") and binding.params["axis"] < len(shape) - 1):
        if len(rows) == len(operands) and 0 not in shape:
            move = partial(MOVES[op], binding)
            core = _jointly(move, *(evaluated(own.core) for own in rows))
            return ellipsoids.rows_moved(partial(_lengths_moved, binding), core, rows)
    elif all(own.shape == shape for own in rows):
        if op == "cast":
            return x
        if op == "add":
            return ellipsoids.add(x, other if isinstance(other, Ellipsoids) else _operand(other))
        if op == "mul" and isinstance(other, np.ndarray) and other.size == other.shape[-1]:
            return ellipsoids.scaled(x, other, _fixed(other), bits)
    raise OutOfReach


def _lengths_moved(binding: Binding, *lengths: np.ndarray) -> np.ndarray:
    if binding.op == "reshape":
        return lengths[0].reshape(*binding.var.sizes[:-1], 1)
    return MOVES[binding.op](binding, *lengths)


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
        if has_own and (result := by_rows(binding, operands)) is not None:
            return result
        if var in chains.shifts and isinstance(operands[0], Fixed):
            with suppress(OutOfReach):
                return algebra.near_maximum(operands[0])
        return step(binding, operands, has_own, var in chains.waiting)

    def by_rows(binding: Binding, operands: tuple[Any, ...]) -> Any:
        """The result of a step that reads or gives ellipsoids. None for any other, or if it is out of their reach."""
        var, is_product = binding.var, binding.op == "matmul"
        with suppress(OutOfReach):
            if var in chains.norms:
                result = _norm(binding, bits, chains.norms[var], operands)
            elif is_product and (binding.source in chains.before_norms or isinstance(operands[0], Ellipsoids)):
                result = _times_weights(bits, operands[0], operands[1], binding.source in chains.before_norms)
            elif Ellipsoids in map(type, operands) and not is_product:
                result = _on_ellipsoids(binding, bits, *operands)
            else:
                return None
            if isinstance(result, Ellipsoids):
                return result.with_core(kept(result.core, var in chains.waiting))
            return kept(result, var in chains.waiting)
        return None

    def kept(x: Operand, may_wait: bool) -> Operand:
        x = x if may_wait and x.top - x.last <= longest else evaluated(x)
        if x.top - x.last > longest:
            raise OutOfReach
        return x

    def step(binding: Binding, operands: tuple[Any, ...], has_own: bool, may_wait: bool) -> Any:
        elements = math.prod(binding.var.sizes)
        if binding.op in _IN_FIXED_POINT and elements and (has_own or elements >= LEAST_ELEMENTS):
            with suppress(OutOfReach):
                return kept(_IN_FIXED_POINT[binding.op](binding, bits, *operands), may_wait)
        if any(isinstance(x, Pending | Ellipsoids | _Passed) for x in operands):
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
            return evaluated(x) if isinstance(x, Pending) else x.as_fixed() if isinstance(x, Ellipsoids) else x
        except OutOfReach:
            raise ChainBroken from None

    return by_type(dict.fromkeys(ON_FLOATS, rule), DECIDED)
