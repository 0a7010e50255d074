"""Values that the importer needs and folding has not kept: large index tables, and sizes that pass through floats.

Floats are followed twice, as stored and as exact rationals. A caller uses a result only if the two agree, so
the program's shapes are right in both meanings.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any

import numpy as np

from nnbounds.ir.dims import NeedsSizes
from nnbounds.ir.program import BOOL, Binding, Var
from nnbounds.semantics.formats import is_float

_MOST_INTEGERS = 1 << 24
_MOST_FLOATS = 1024
_MOST_BITS = 4096
"""Of a rational's denominator, which repeated squaring doubles each time."""

Rules = Mapping[str, Callable[..., Any]]


class NotStatic(Exception):
    """The value depends on the inputs, or on a step that cannot be followed exactly."""


def both_meanings(
    x: Var, definition: Mapping[Var, Binding], rules: Rules, floats: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """The value as stored, and the exact one, in which floats are Fractions. `rules` are those for integers."""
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
                stored[var] = _as_stored(binding, [stored[arg] for arg in binding.args], rules)
                exact[var] = _exactly(binding, [exact[arg] for arg in binding.args], rules)
        except (ArithmeticError, ValueError):  # an infinity, a NaN, or an integer that does not fit
            raise NotStatic from None
    return stored[x], exact[x]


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


def _as_stored(binding: Binding, operands: list[np.ndarray], rules: Rules) -> np.ndarray:
    if binding.op == "constant":
        if binding.params["value"].dtype == object:
            raise NeedsSizes("a value that is computed from sizes")
        return binding.params["value"]
    on_floats = any(is_float(arg.dtype) for arg in binding.args)
    return _applied(binding, operands, {**rules, **_STORED} if on_floats else rules).astype(binding.var.dtype)


def _exactly(binding: Binding, operands: list[np.ndarray], rules: Rules) -> np.ndarray:
    dtype = binding.var.dtype
    if not any(is_float(arg.dtype) for arg in binding.args):
        if not is_float(dtype):
            return _as_stored(binding, operands, rules)
        return _each(Fraction)(operands[0] if operands else binding.params["value"].astype(np.float64))
    result = _applied(binding, operands, {**rules, **_EXACT})
    if not is_float(dtype):
        return result.astype(dtype) if dtype == BOOL else _each(math.trunc)(result).astype(dtype)
    if any(entry.denominator.bit_length() > _MOST_BITS for entry in result.flat):
        raise NotStatic
    return result


def _applied(binding: Binding, operands: list[np.ndarray], rules: Rules) -> np.ndarray:
    if binding.op not in rules or (binding.op in ("sum", "cumsum") and is_float(binding.var.dtype)):
        raise NotStatic
    return np.asarray(rules[binding.op](*operands, **binding.params))


def _each(function: Callable[..., Any], arity: int = 1) -> Callable[..., np.ndarray]:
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


_ORDERING = {"max": np.maximum, "min": np.minimum, "equal": np.equal}
_STORED: Rules = {**_ORDERING, "div": np.divide, "floor": np.floor, "sqrt": np.sqrt, "pow": _stored_power}
_EXACT: Rules = {
    **_ORDERING,
    "div": np.divide,
    "floor": _each(lambda x: Fraction(math.floor(x))),
    "sqrt": _each(_root),
    "pow": _each(_square_or_root, 2),
}
