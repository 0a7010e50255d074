"""Shape arithmetic: small integer and boolean tensors are computed while the program is built.

ONNX passes shapes, axes and slice ends as tensors, and the typing rules need their values. Floats are never
folded, since they have a different value in each meaning; static_values.py follows a size that passes through them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from nnbounds.frontend.limits import size_problem
from nnbounds.frontend.static_values import NotStatic, both_meanings
from nnbounds.ir import dims
from nnbounds.ir.builder import Body, Builder
from nnbounds.ir.dims import Dim, NeedsSizes, Shape, Symbolic
from nnbounds.ir.primitives import PRIMITIVES, IllTyped, require
from nnbounds.ir.program import BOOL, INT64, Binding, Var
from nnbounds.semantics.formats import is_float

LARGEST_FOLDED = 1024
"""Elements. Larger results, such as masks, stay as bindings."""

Integers = Var | tuple[int, ...]
"""A list that is an attribute in older opsets and an input in newer ones."""


class FoldingBuilder(Builder):
    def __init__(self) -> None:
        super().__init__()
        self.known: dict[Var, np.ndarray] = {}
        """Constants and folded values. An array has type object only if it holds a symbolic size."""
        self._undecided: set[Var] = set()
        """Variables that might have been folded if the sizes were concrete."""
        self._definition: dict[Var, Binding] = {}

    def bind(self, op: str, *args: Var, **params: Any) -> Var:
        var = PRIMITIVES[op].typing(*args, **params)
        _require_within_limits(var)
        value = params["value"] if op == "constant" else self._fold(var, op, args, params)
        if value is not None:
            self.known[var] = value
            if value.dtype != object or var.dtype == INT64:  # a symbolic constant is always int64
                op, args, params = "constant", (), {"value": value}
        return self._append(var, op, args, params)

    def composite(self, body: Body, *args: Var, **params: Any) -> Var:
        inside = Builder()
        body(inside, *args, **params)
        for binding in inside.bindings:
            _require_within_limits(binding.var)
        return super().composite(body, *args, **params)

    def _append(self, var: Var, op: str, args: tuple[Var, ...], params: Mapping[str, Any]) -> Var:
        super()._append(var, op, args, params)
        self._definition[var] = self.bindings[-1]
        return var

    def vector(self, sizes: Shape) -> Var:
        """A constant int64 list of sizes."""
        return self.constant(_settled(np.array(sizes, object), INT64))

    def sizes(self, x: Integers, role: str) -> Shape:
        """The entries of a tensor that must be known now. `role` names it in errors."""
        if not isinstance(x, Var):
            return x
        if x.dtype.kind not in "iu" or x.rank > 1:
            raise IllTyped(f"{role} must be a list of integers, not {x}")
        return tuple(self._required(x, role).ravel().tolist())

    def truth(self, x: Var, role: str) -> bool:
        """A boolean that must be known now."""
        require(x.dtype == BOOL and math.prod(x.shape) == 1, f"{role} must be one boolean, not {x}")
        return bool(self._required(x, role).item())

    def static(self, x: Var) -> np.ndarray | None:
        """Integers of any size, if no float or input value goes into them."""
        try:
            return both_meanings(x, self._definition, _FOLDS, floats=False)[0]
        except NotStatic:
            return None

    def in_both_meanings(self, x: Var, role: str) -> tuple[np.ndarray, np.ndarray]:
        """The value as stored and the exact one, where both must be known now."""
        try:
            return both_meanings(x, self._definition, _FOLDS)
        except NotStatic:
            raise IllTyped(
                f"{role} must be computed from shapes and finite constants alone, by plain arithmetic"
            ) from None

    def _required(self, x: Var, role: str) -> np.ndarray:
        if x in self._undecided:
            raise NeedsSizes(role)
        if x in self.known:
            return self.known[x]
        stored, exact = self.in_both_meanings(x, role)
        require(np.array_equal(stored, exact), f"{role} would depend on how floats round")
        return stored

    def integers(self, x: Integers, role: str) -> tuple[int, ...]:
        """Like `sizes`, where a symbolic entry will not do."""
        return tuple(map(int, self.sizes(x, role)))

    def _fold(self, var: Var, op: str, args: tuple[Var, ...], params: dict[str, Any]) -> np.ndarray | None:
        if op not in _FOLDS or params.get("batch") or not all(x in self.known or x in self._undecided for x in args):
            return None
        if any(is_float(x.dtype) for x in (var, *args)):
            return None
        try:
            if not self._undecided.isdisjoint(args):
                raise NeedsSizes
            if math.prod(size or 1 for size in var.sizes) > LARGEST_FOLDED:
                return None
            return _settled(_FOLDS[op](*(self.known[x] for x in args), **params), var.dtype)
        except NeedsSizes:
            self._undecided.add(var)
            return None


def _require_within_limits(var: Var) -> None:
    if problem := size_problem(var.shape):
        raise IllTyped(problem)


def check_indices(indices: np.ndarray, length: Dim) -> None:
    if indices.size and indices.dtype != object and not isinstance(length, Symbolic):
        for index in (int(indices.min()), int(indices.max())):
            require(-length <= index < length, f"index {index} is out of range for {length} entries")


def _settled(result: Any, dtype: np.dtype) -> np.ndarray:
    """A read-only array of the variable's own type, unless a symbolic size is left in it."""
    value = np.asarray(result, object if isinstance(result, Symbolic) else None)
    if value.dtype != object:
        value = value.astype(dtype)
    elif not any(isinstance(entry, Symbolic) for entry in value.flat):
        wrapped = [int(entry) % 2**64 for entry in value.flat]
        value = np.array(wrapped, np.uint64).reshape(value.shape).astype(dtype)
    elif dtype.kind == "b":
        raise NeedsSizes
    value.flags.writeable = False
    return value


def _entrywise(function: Callable[[Dim, Dim], Any]) -> Callable[..., Any]:
    """A function of two sizes, applied to Python integers and symbols alike."""
    ufunc = np.frompyfunc(function, 2, 1)
    return lambda a, b: np.asarray(ufunc(a, b), object)


def _divide(a: Dim, b: Dim) -> Dim:
    """Integer division truncates. The symbolic quotient is exact, or is of sizes that are not negative."""
    require(b != 0, "an integer is divided by zero")
    if isinstance(a, Symbolic) or isinstance(b, Symbolic):
        return a // b
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _equal(a: Dim, b: Dim) -> bool:
    if a != b and dims.may_equal(a, b):
        raise NeedsSizes
    return a == b


def _gather(x: np.ndarray, indices: np.ndarray, *, axis: int, batch: int) -> Any:
    if indices.dtype == object:
        raise NeedsSizes
    if batch:
        raise NotStatic
    check_indices(indices, x.shape[axis])
    return x.take(indices.astype(np.intp), axis)


def _slice(x: np.ndarray, *, axis: int, start: Dim, step: int, size: Dim) -> np.ndarray:
    before = (slice(None),) * axis
    return x[(*before, slice(int(start), None, step))][(*before, slice(int(size)))]


_FOLDS: dict[str, Callable[..., Any]] = {
    "iota": lambda size: np.arange(size),
    "reshape": lambda x, shape: x.reshape(shape),
    "transpose": lambda x, perm: x.transpose(perm),
    "broadcast": lambda x, shape: np.broadcast_to(x, shape),
    "slice": _slice,
    "concat": lambda *parts, axis: np.concatenate(parts, axis),
    "gather": _gather,
    "select": np.where,
    "cast": lambda x, dtype: x,
    "neg": np.negative,
    "abs": np.abs,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _entrywise(_divide),
    "max": _entrywise(dims.maximum),
    "min": _entrywise(dims.minimum),
    "less": np.less,
    "equal": _entrywise(_equal),
    "not": np.logical_not,
    "and": np.logical_and,
    "or": np.logical_or,
    "sum": lambda x: x.sum(-1, keepdims=True),
    "cumsum": lambda x: x.cumsum(-1),
    "reduce_max": lambda x: x.max(-1, keepdims=True),
}
