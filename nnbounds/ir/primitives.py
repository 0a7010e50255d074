"""The primitives, each a record of its typing rule and its traits. Their meanings are the backends' rule tables.

Operands of elementwise primitives and of `matmul` have equal ranks, and an axis of size 1 broadcasts.
Reductions work on the last axis and leave it with size 1. Axes in parameters are never negative.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from nnbounds.ir.dims import Dim, Shape, Symbolic, may_equal
from nnbounds.semantics.formats import is_float
from nnbounds.semantics.order import CHAIN, Order
from nnbounds.semantics.tensor_cores import TensorCore

BOOL = np.dtype(np.bool_)
INT64 = np.dtype(np.int64)
LITERALS = frozenset({"sqrt(2)", "sqrt(2/pi)", "0.044715"})


@dataclass(frozen=True, eq=False, slots=True)
class Var:
    """A typed tensor. Two variables are the same only if they are the same object."""

    dtype: np.dtype
    shape: Shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def sizes(self) -> tuple[int, ...]:
        """The shape of a variable that has no symbolic dimension."""
        return tuple(map(int, self.shape))

    def __repr__(self) -> str:
        return f"{self.dtype.name}[{', '.join(map(str, self.shape))}]"


@dataclass(frozen=True, slots=True)
class Primitive:
    """Every class of primitive is a trait here. Code asks `binding.primitive` for one, and keeps no set of names."""

    typing: Callable[..., Var]
    """`typing(*operands, **params)` is the result's type. It raises `IllTyped`."""

    # How the result is wired to the operands. Each primitive has exactly one of these four.
    source: bool = False
    """It has no operands."""
    movement: bool = False
    """It only rearranges the elements of its operands."""
    elementwise: bool = False
    """Each element comes from the operands' elements at the same position."""
    row_wise: bool = False
    """Each element comes from a row: the last axis of the first operand."""

    exact: bool = False
    """It never rounds a float."""
    accumulating: bool = False
    """It adds up the terms of a row, and rounds as it goes."""
    ordered: bool = False
    """It takes the parameter `order`, which says how a float run adds its terms. The real meaning ignores that."""
    library: bool = False
    """A runtime takes it from a maths library, so a profile states its error."""
    selecting: bool = False
    """It chooses one of its operands' elements by a condition or by their order."""
    comparing: bool = False
    """It gives a boolean or an index that says how its operands compare."""
    logical: bool = False
    """It takes booleans and gives booleans."""
    stepwise: bool = False
    """Its real meaning is constant between jumps, so its slope is 0 wherever it has one."""
    linear: bool = False
    """Where it takes floats to floats, its real meaning is linear in them, all together."""
    multiplying: bool = False
    """It multiplies its first two operands, and is linear if either is held fixed."""
    singular: bool = False
    """Its real meaning is undefined or infinite at some finite operands."""
    wrapping: bool = False
    """Where it gives integers, its true result may lie outside their type."""
    on_floats: bool = True
    """A float can go into it or come out of it."""
    on_integers: bool = True
    """It can work on integers or booleans alone."""
    may_fault: bool = True
    """Its result or its operands can be a fault. Otherwise it only holds, passes on or tests what is there."""


class IllTyped(Exception):
    """A primitive was given operands that it cannot take. The importer adds the node's name."""


def require(condition: bool, message: str) -> None:
    if not condition:
        raise IllTyped(message)


def broadcast_shapes(*shapes: Shape) -> Shape:
    """The common shape under NumPy's rule."""
    rank = max(map(len, shapes))
    result: list[Dim] = []
    for sizes in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
        stretched = [size for size in sizes if size != 1] or [1]
        fixed = [size for size in stretched if not isinstance(size, Symbolic)]
        if any(size != fixed[0] for size in fixed):
            raise IllTyped(f"shapes {' and '.join(str(list(shape)) for shape in shapes)} do not broadcast")
        result.append(fixed[0] if fixed else min(stretched, key=lambda size: len(str(size))))
    return tuple(result)


def _common_dtype(operands: Sequence[Var]) -> np.dtype:
    if len({x.dtype for x in operands}) > 1:
        raise IllTyped(f"operands have different types: {' and '.join(map(str, operands))}")
    return operands[0].dtype


def _common_shape(operands: Sequence[Var]) -> Shape:
    require(len({x.rank for x in operands}) == 1, "operands have different ranks")
    first = operands[0].shape
    if all(x.shape == first or x.shape.count(1) == x.rank for x in operands[1:]):  # by far the most usual
        return first
    return broadcast_shapes(*(x.shape for x in operands))


_KINDS: dict[str, Callable[[np.dtype], bool]] = {
    "floats": is_float,
    "numbers": lambda dtype: dtype != BOOL,
    "integers": lambda dtype: dtype.kind in "iu",
    "booleans": lambda dtype: dtype == BOOL,
    "anything": lambda dtype: True,
}


def _expect(kind: str, x: Var) -> None:
    if not _KINDS[kind](x.dtype):
        raise IllTyped(f"expected {kind}, got {x}")


def _elementwise(arity: int, kind: str, result: np.dtype | None, *operands: Var) -> Var:
    require(len(operands) == arity, f"expected {arity} operands, got {len(operands)}")
    dtype = _common_dtype(operands)
    _expect(kind, operands[0])
    return Var(dtype if result is None else result, _common_shape(operands))


def _input(*, name: str, dtype: np.dtype, shape: Shape) -> Var:
    return Var(dtype, shape)


def _constant(*, value: np.ndarray) -> Var:
    """A stored tensor. An array of objects holds symbolic sizes."""
    return Var(INT64 if value.dtype == object else value.dtype, value.shape)


def _literal(*, name: str, dtype: np.dtype) -> Var:
    """A real number from an operator's definition: exact in the real meaning, rounded in the pinned one."""
    require(name in LITERALS and is_float(dtype), f"no literal {name} of type {dtype}")
    return Var(dtype, ())


def _iota(*, size: Dim) -> Var:
    """0, 1, ..., size − 1."""
    return Var(INT64, (size,))


def _reshape(x: Var, *, shape: Shape, integers: np.dtype | None = None, beyond: str = "", leeway: float = 0.0) -> Var:
    """`integers` marks floats that stand for a quantised tensor of that type: see ir/unrounded.py.

    `beyond` says why no profile holds what runtimes may give for these values, and `leeway` how much further off
    a member may have them.
    """
    if not may_equal(math.prod(x.shape), math.prod(shape)) or any(_negative(size) for size in shape):
        raise IllTyped(f"cannot reshape {x} to {list(shape)}")
    return Var(x.dtype, shape)


def _negative(size: Dim) -> bool:
    return not isinstance(size, Symbolic) and size < 0


def _transpose(x: Var, *, perm: tuple[int, ...]) -> Var:
    if sorted(perm) != list(range(x.rank)):
        raise IllTyped(f"{list(perm)} is not a permutation of the axes of {x}")
    return Var(x.dtype, tuple(x.shape[axis] for axis in perm))


def _broadcast(x: Var, *, shape: Shape) -> Var:
    fits = x.rank == len(shape) and all(
        isinstance(old, Symbolic) or old == 1 or may_equal(old, new) for old, new in zip(x.shape, shape, strict=True)
    )
    if not fits or any(_negative(size) for size in shape):
        raise IllTyped(f"cannot broadcast {x} to {list(shape)}")
    return Var(x.dtype, shape)


def _slice(x: Var, *, axis: int, start: Dim, step: int, size: Dim) -> Var:
    """The `size` entries at start, start + step, ... along `axis`."""
    require(0 <= axis < x.rank and step != 0 and not _negative(size), "bad axis, step or size for a slice")
    length = x.shape[axis]
    if size != 0 and not any(isinstance(dim, Symbolic) for dim in (start, size, length)):
        inside = all(0 <= end < length for end in (start, start + (size - 1) * step))
        require(inside, f"a slice of {size} from {start} leaves axis {axis} of {x}")
    return Var(x.dtype, (*x.shape[:axis], size, *x.shape[axis + 1 :]))


def _concat(*parts: Var, axis: int) -> Var:
    first = parts[0]
    require(0 <= axis < first.rank, f"{first} has no axis {axis}")
    for part in parts[1:]:
        if part.rank != first.rank or not all(
            at == axis or may_equal(part.shape[at], first.shape[at]) for at in range(first.rank)
        ):
            raise IllTyped(f"cannot join {first} and {part} along axis {axis}")
    length = sum(part.shape[axis] for part in parts)
    return Var(_common_dtype(parts), (*first.shape[:axis], length, *first.shape[axis + 1 :]))


def _gather(x: Var, indices: Var, *, axis: int, batch: int) -> Var:
    """Entries of `x` along `axis`; a negative index counts from the end.

    The first `batch` axes of both operands broadcast, and each batch entry has its own indices.
    """
    require(0 <= batch <= axis < x.rank and batch <= indices.rank, f"{x} has no axis {axis}")
    _expect("integers", indices)
    shared = broadcast_shapes(x.shape[:batch], indices.shape[:batch])
    return Var(x.dtype, shared + x.shape[batch:axis] + indices.shape[batch:] + x.shape[axis + 1 :])


def _select(condition: Var, chosen: Var, otherwise: Var) -> Var:
    _expect("booleans", condition)
    return Var(_common_dtype((chosen, otherwise)), _common_shape((condition, chosen, otherwise)))


def _cast(x: Var, *, dtype: np.dtype, clamp: bool = False) -> Var:
    """With `clamp`, rounding takes finite nonzero magnitudes into the float format's range."""
    return Var(dtype, x.shape)


def _matmul(a: Var, b: Var, *, order: Order = CHAIN, tensor_core: TensorCore | None = None) -> Var:
    _expect("numbers", a)
    require(not tensor_core or (a.dtype, order) == (np.float32, CHAIN), "a tensor core takes float32, and no order")
    require(isinstance(order, Order), f"{order!r} is not a summation order")
    if a.rank != b.rank or a.rank < 2 or not may_equal(a.shape[-1], b.shape[-2]):
        raise IllTyped(f"cannot multiply {a} by {b}")
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return Var(_common_dtype((a, b)), (*batch, a.shape[-2], b.shape[-1]))


def _cumsum(x: Var) -> Var:
    """Every partial sum along the last axis."""
    _expect("numbers", x)
    require(x.rank > 0, "a scalar has no axis to reduce")
    return Var(x.dtype, x.shape)


def _sum(x: Var, *, order: Order = CHAIN) -> Var:
    require(isinstance(order, Order), f"{order!r} is not a summation order")
    return Var(x.dtype, (*_cumsum(x).shape[:-1], 1))


def _reduce_max(x: Var) -> Var:
    result = _sum(x)
    require(x.shape[-1] != 0, "an empty axis has no maximum")
    return result


def _argmax(x: Var) -> Var:
    """The first index of the maximum. A NaN counts as the greatest value, and −0 equals +0."""
    return Var(INT64, _reduce_max(x).shape)


def _mover(typing: Callable[..., Var]) -> Primitive:
    return Primitive(typing, movement=True, exact=True, linear=True, may_fault=False)


def _on_elements(arity: int, kind: str, result: np.dtype | None = None, **traits: bool) -> Primitive:
    typing = partial(_elementwise, arity, kind, result)
    return Primitive(typing, elementwise=True, on_floats=kind != "booleans", on_integers=kind != "floats", **traits)


PRIMITIVES: dict[str, Primitive] = {
    "input": Primitive(_input, source=True, exact=True),
    "constant": Primitive(_constant, source=True, exact=True, may_fault=False),
    "literal": Primitive(_literal, source=True, on_integers=False),
    "iota": Primitive(_iota, source=True, exact=True, on_floats=False),
    "reshape": _mover(_reshape),
    "transpose": _mover(_transpose),
    "broadcast": _mover(_broadcast),
    "slice": _mover(_slice),
    "concat": _mover(_concat),
    "gather": _mover(_gather),
    "select": Primitive(_select, elementwise=True, exact=True, selecting=True, linear=True, may_fault=False),
    "cast": Primitive(_cast, elementwise=True, linear=True, wrapping=True),
    "neg": _on_elements(1, "numbers", exact=True, linear=True, wrapping=True),
    "abs": _on_elements(1, "numbers", exact=True, wrapping=True),
    "floor": _on_elements(1, "floats", exact=True, stepwise=True),
    "sqrt": _on_elements(1, "floats", library=True, singular=True),
    "exp": _on_elements(1, "floats", library=True),
    "log": _on_elements(1, "floats", library=True, singular=True),
    "erf": _on_elements(1, "floats", library=True),
    "tanh": _on_elements(1, "floats", library=True),
    "sigmoid": _on_elements(1, "floats", library=True),
    "sin": _on_elements(1, "floats", library=True),
    "cos": _on_elements(1, "floats", library=True),
    # The division of integers truncates.
    "add": _on_elements(2, "numbers", linear=True, wrapping=True),
    "sub": _on_elements(2, "numbers", linear=True, wrapping=True),
    "mul": _on_elements(2, "numbers", multiplying=True, wrapping=True),
    "div": _on_elements(2, "numbers", singular=True, wrapping=True),
    "pow": _on_elements(2, "numbers", library=True, singular=True, wrapping=True),
    "fma": _on_elements(3, "floats", multiplying=True),  # a × b + c, rounded once
    "max": _on_elements(2, "numbers", exact=True, selecting=True),
    "min": _on_elements(2, "numbers", exact=True, selecting=True),
    "less": _on_elements(2, "numbers", BOOL, exact=True, comparing=True, stepwise=True),
    "equal": _on_elements(2, "anything", BOOL, exact=True, comparing=True, stepwise=True),
    "is_nan": _on_elements(1, "floats", BOOL, exact=True, comparing=True, stepwise=True, may_fault=False),
    "not": _on_elements(1, "booleans", exact=True, logical=True, stepwise=True),
    "and": _on_elements(2, "booleans", exact=True, logical=True, stepwise=True),
    "or": _on_elements(2, "booleans", exact=True, logical=True, stepwise=True),
    "matmul": Primitive(_matmul, row_wise=True, accumulating=True, ordered=True, multiplying=True, wrapping=True),
    "sum": Primitive(_sum, row_wise=True, accumulating=True, ordered=True, linear=True, wrapping=True),
    "cumsum": Primitive(_cumsum, row_wise=True, accumulating=True, linear=True, wrapping=True),
    "reduce_max": Primitive(_reduce_max, row_wise=True, exact=True, selecting=True),
    "argmax": Primitive(_argmax, row_wise=True, exact=True, comparing=True, stepwise=True),
}


def _composite(*operands: Var) -> Var:
    raise IllTyped("a composite is typed by its body")


COMPOSITE = Primitive(_composite)
"""Stands for a composite in a program that is not yet lowered. Nothing is known of it, and it may fault."""


def primitives_with(*traits: str) -> tuple[str, ...]:
    """The names of the primitives that have all these traits, for a table that gives them one rule."""
    return tuple(op for op, primitive in PRIMITIVES.items() if all(getattr(primitive, trait) for trait in traits))


MOVEMENT = frozenset(primitives_with("movement"))
ACCUMULATING = frozenset(primitives_with("accumulating"))
FUNCTIONS = frozenset(primitives_with("library")) - {"pow"}
"""The library functions of one operand."""
