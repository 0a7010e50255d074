"""The primitives, each a name and a typing rule. Their meanings are the backends' rule tables.

Operands of elementwise primitives and of `matmul` have equal ranks, and an axis of size 1 broadcasts.
Reductions work on the last axis and leave it with size 1. Axes in parameters are never negative.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from nnbounds.ir.dims import Dim, Shape, Symbolic, may_equal
from nnbounds.ir.program import BOOL, INT64, Var
from nnbounds.semantics.formats import is_float

MOVEMENT = frozenset({"reshape", "transpose", "broadcast", "slice", "concat", "gather"})
FUNCTIONS = frozenset({"sqrt", "exp", "log", "erf", "tanh", "sigmoid", "sin", "cos"})
ACCUMULATING = frozenset({"matmul", "sum", "cumsum"})
LITERALS = frozenset({"sqrt(2)", "sqrt(2/pi)", "0.044715"})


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
        fixed = {size for size in stretched if not isinstance(size, Symbolic)}
        if len(fixed) > 1:
            raise IllTyped(f"shapes {' and '.join(str(list(shape)) for shape in shapes)} do not broadcast")
        result.append(fixed.pop() if fixed else min(stretched, key=lambda size: len(str(size))))
    return tuple(result)


def _common_dtype(operands: Sequence[Var]) -> np.dtype:
    if len({x.dtype for x in operands}) > 1:
        raise IllTyped(f"operands have different types: {' and '.join(map(str, operands))}")
    return operands[0].dtype


def _common_shape(operands: Sequence[Var]) -> Shape:
    require(len({x.rank for x in operands}) == 1, "operands have different ranks")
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


def _reshape(x: Var, *, shape: Shape) -> Var:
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


def _matmul(a: Var, b: Var) -> Var:
    _expect("numbers", a)
    if a.rank != b.rank or a.rank < 2 or not may_equal(a.shape[-1], b.shape[-2]):
        raise IllTyped(f"cannot multiply {a} by {b}")
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return Var(_common_dtype((a, b)), (*batch, a.shape[-2], b.shape[-1]))


def _cumsum(x: Var) -> Var:
    """Every partial sum along the last axis."""
    _expect("numbers", x)
    require(x.rank > 0, "a scalar has no axis to reduce")
    return Var(x.dtype, x.shape)


def _sum(x: Var) -> Var:
    return Var(x.dtype, (*_cumsum(x).shape[:-1], 1))


def _reduce_max(x: Var) -> Var:
    result = _sum(x)
    require(x.shape[-1] != 0, "an empty axis has no maximum")
    return result


def _argmax(x: Var) -> Var:
    """The first index of the maximum. A NaN counts as the greatest value, and −0 equals +0."""
    return Var(INT64, _reduce_max(x).shape)


PRIMITIVES: dict[str, Callable[..., Any]] = {
    "input": _input,
    "constant": _constant,
    "literal": _literal,
    "iota": _iota,
    "reshape": _reshape,
    "transpose": _transpose,
    "broadcast": _broadcast,
    "slice": _slice,
    "concat": _concat,
    "gather": _gather,
    "select": _select,
    "cast": _cast,
    **dict.fromkeys(("neg", "abs"), partial(_elementwise, 1, "numbers", None)),
    **dict.fromkeys(("floor", *sorted(FUNCTIONS)), partial(_elementwise, 1, "floats", None)),
    # Integers wrap round, and their division truncates.
    **dict.fromkeys(("add", "sub", "mul", "div", "pow", "max", "min"), partial(_elementwise, 2, "numbers", None)),
    "less": partial(_elementwise, 2, "numbers", BOOL),
    "equal": partial(_elementwise, 2, "anything", BOOL),
    "is_nan": partial(_elementwise, 1, "floats", BOOL),
    "not": partial(_elementwise, 1, "booleans", None),
    **dict.fromkeys(("and", "or"), partial(_elementwise, 2, "booleans", None)),
    "matmul": _matmul,
    "sum": _sum,
    "cumsum": _cumsum,
    "reduce_max": _reduce_max,
    "argmax": _argmax,
}
