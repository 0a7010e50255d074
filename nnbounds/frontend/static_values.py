"""Computing the values that the importer needs: integers, which may be symbolic, and sizes that pass through floats.

Floats are followed twice, as stored and as exact rationals. A caller uses a result only if the two agree, so
the program's shapes are right in both meanings.
"""

import math
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any

import numpy as np

from nnbounds.ir import dims
from nnbounds.ir.compact import sliced
from nnbounds.ir.dims import Dim, NeedsSizes, Symbolic
from nnbounds.ir.primitives import ACCUMULATING, COMPOSITE, FUNCTIONS, MOVEMENT, require
from nnbounds.ir.program import BOOL, Binding, Var
from nnbounds.semantics.formats import is_float

_MOST_INTEGERS = 1 << 24
_MOST_FLOATS = 1024
_MOST_BITS = 4096
"""Of a rational's denominator, which repeated squaring doubles each time."""

Rules = Mapping[str, Callable[..., Any] | None]
"""`rule(*arrays, **params)` for each primitive, or None if it is not followed."""


class NotStatic(Exception):
    """The value depends on the inputs, or on a step that cannot be followed exactly."""


def both_meanings(x: Var, definition: Mapping[Var, Binding], floats: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """The value as stored, and the exact one, in which floats are Fractions."""
    stored: dict[Var, np.ndarray] = {}
    exact: dict[Var, np.ndarray] = {}
    for binding in _ancestors(x, definition):
        var = binding.var
        if (is_float(var.dtype) and not floats) or math.prod(var.sizes) > (
            _MOST_FLOATS if is_float(var.dtype) else _MOST_INTEGERS
        ):
            raise NotStatic
        try:
            with np.errstate(all="raise"):
                stored[var] = _as_stored(binding, [stored[arg] for arg in binding.args])
                exact[var] = _exactly(binding, [exact[arg] for arg in binding.args])
        except (ArithmeticError, ValueError):  # an infinity, a NaN, or an integer that does not fit
            raise NotStatic from None
    return stored[x], exact[x]


def wraps(binding: Binding, definition: Mapping[Var, Binding]) -> bool:
    """Whether this is a step on integers whose true result does not fit its type."""
    on_integers = all(var.dtype.kind in "iu" for var in (binding.var, *binding.args))
    if not (on_integers and binding.primitive.wrapping):
        return False
    operands = [both_meanings(arg, definition)[0].astype(object) for arg in binding.args]
    return not np.array_equal(
        _applied(binding, operands, ON_INTEGERS), both_meanings(binding.var, definition)[0].astype(object)
    )


def _ancestors(x: Var, definition: Mapping[Var, Binding]) -> list[Binding]:
    """Each after its operands."""
    ordered: dict[Var, Binding] = {}
    pending = [x]
    while pending:
        binding = definition[pending[-1]]
        if binding.op == "input":
            raise NotStatic
        missing = [arg for arg in binding.args if arg not in ordered]
        if not missing:
            ordered[pending.pop()] = binding
        pending += missing
    return list(ordered.values())


def _as_stored(binding: Binding, operands: list[np.ndarray]) -> np.ndarray:
    if binding.op == "constant":
        if binding.params["value"].dtype == object:
            raise NeedsSizes("a value that is computed from sizes")
        return binding.params["value"]
    on_floats = any(is_float(var.dtype) for var in (binding.var, *binding.args))
    return _applied(binding, operands, _STORED if on_floats else ON_INTEGERS).astype(binding.var.dtype)


def _exactly(binding: Binding, operands: list[np.ndarray]) -> np.ndarray:
    dtype = binding.var.dtype
    if not any(is_float(arg.dtype) for arg in binding.args):
        if not is_float(dtype):
            return _as_stored(binding, operands)
        return _each(Fraction)(operands[0] if operands else binding.params["value"].astype(np.float64))
    result = _applied(binding, operands, _EXACT)
    if not is_float(dtype):
        return result.astype(dtype) if dtype == BOOL else _each(math.trunc)(result).astype(dtype)
    if any(entry.denominator.bit_length() > _MOST_BITS for entry in result.flat):
        raise NotStatic
    return result


def _applied(binding: Binding, operands: list[np.ndarray], rules: Rules) -> np.ndarray:
    if binding.primitive is COMPOSITE or (rule := rules[binding.op]) is None:
        raise NotStatic
    return np.asarray(rule(*operands, **binding.params))


def _each(function: Callable[..., Any], arity: int = 1) -> Callable[..., np.ndarray]:
    """Applied entry by entry, to Python's own numbers and to symbols alike."""
    ufunc = np.frompyfunc(function, arity, 1)
    return lambda *operands: np.asarray(ufunc(*(x.astype(object) for x in operands)), object)


def _root(x: Fraction) -> Fraction:
    root = Fraction(math.isqrt(x.numerator), math.isqrt(x.denominator))
    if root * root != x:
        raise NotStatic
    return root


def _square_or_root(x: Fraction, exponent: Fraction) -> Fraction:
    if exponent not in (2, Fraction(1, 2)):
        raise NotStatic
    return x * x if exponent == 2 else _root(x)


def _stored_power(x: np.ndarray, exponent: np.ndarray) -> np.ndarray:
    """NumPy rounds these two correctly, and not `power`. The exact meaning refuses other exponents."""
    return x * x if np.all(exponent == 2) else np.where(exponent == 2, x * x, np.sqrt(x))


def check_indices(indices: np.ndarray, length: Dim) -> None:
    if indices.size and indices.dtype != object and not isinstance(length, Symbolic):
        for index in (int(indices.min()), int(indices.max())):
            require(-length <= index < length, f"index {index} is out of range for {length} entries")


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


ON_INTEGERS: Rules = {
    **dict.fromkeys(("input", "constant", "pow", "matmul", "argmax"), None),
    "iota": lambda size: np.arange(size),
    "reshape": lambda x, shape: x.reshape(shape),
    "transpose": lambda x, perm: x.transpose(perm),
    "broadcast": lambda x, shape: np.broadcast_to(x, shape),
    "slice": sliced,
    "concat": lambda *parts, axis: np.concatenate(parts, axis),
    "gather": _gather,
    "select": np.where,
    "cast": lambda x, dtype, clamp=False: x,
    "neg": np.negative,
    "abs": np.abs,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _each(_divide, 2),
    "max": _each(dims.maximum, 2),
    "min": _each(dims.minimum, 2),
    "less": np.less,
    "equal": _each(_equal, 2),
    "not": np.logical_not,
    "and": np.logical_and,
    "or": np.logical_or,
    "sum": lambda x: x.sum(-1, keepdims=True),
    "cumsum": lambda x: x.cumsum(-1),
    "reduce_max": lambda x: x.max(-1, keepdims=True),
}
_ALIKE: Rules = {
    **{op: ON_INTEGERS[op] for op in (*MOVEMENT, "select", "cast", "neg", "abs", "add", "sub", "mul", "less")},
    "reduce_max": ON_INTEGERS["reduce_max"],
    "max": np.maximum,
    "min": np.minimum,
    "equal": np.equal,
    "div": np.divide,
    "fma": None,
    **dict.fromkeys(("input", "constant", "literal", "is_nan", "argmax", *ACCUMULATING, *FUNCTIONS - {"sqrt"}), None),
}
_STORED: Rules = {**_ALIKE, "floor": np.floor, "sqrt": np.sqrt, "pow": _stored_power}
_EXACT: Rules = {
    **_ALIKE,
    "floor": _each(lambda x: Fraction(math.floor(x))),
    "sqrt": _each(_root),
    "pow": _each(_square_or_root, 2),
}
