"""Primitives on integers and booleans, which mean the same in every backend."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from nnbounds.ir.evaluate import BadOperand, Rule
from nnbounds.ir.program import Binding
from nnbounds.semantics.formats import is_float


def is_discrete(binding: Binding) -> bool:
    """Whether no float goes into the binding or comes out of it."""
    return not (is_float(binding.var.dtype) or any(is_float(var.dtype) for var in binding.args))


def by_type(floats: Mapping[str, Rule], discrete: Mapping[str, Rule]) -> dict[str, Rule]:
    """One table from the rules for bindings with floats, and the rules for those that are `is_discrete`."""

    def rule(binding: Binding, *operands: Any) -> Any:
        return (discrete if is_discrete(binding) else floats)[binding.op](binding, *operands)

    return dict.fromkeys((*floats, *discrete), rule)


def _divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if not np.all(b):
        raise BadOperand("an integer is divided by zero")
    return (a - np.fmod(a, b)) // b


def _power(base: np.ndarray, exponent: np.ndarray) -> np.ndarray:
    """A negative power is the truncated reciprocal."""
    inverse = exponent < 0
    if np.any(inverse & (base == 0)):
        raise BadOperand("the integer zero is raised to a negative power")
    power = np.power(base, np.where(inverse, exponent & 1, exponent))
    return np.where(inverse & (np.abs(base) != 1), 0, power)


def _rule(function: Callable[..., np.ndarray]) -> Rule:
    def rule(binding: Binding, *operands: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.asarray(function(*operands)).astype(binding.var.dtype, copy=False)

    return rule


DISCRETE: dict[str, Rule] = {
    "input": _rule(lambda fed: fed),
    "constant": lambda binding: binding.params["value"],
    "iota": lambda binding: np.arange(binding.params["size"], dtype=np.int64),
    "select": _rule(np.where),
    "cast": _rule(lambda x: x),
    "neg": _rule(np.negative),
    "abs": _rule(np.abs),
    "add": _rule(np.add),
    "sub": _rule(np.subtract),
    "mul": _rule(np.multiply),
    "div": _rule(_divide),
    "pow": _rule(_power),
    "max": _rule(np.maximum),
    "min": _rule(np.minimum),
    "less": _rule(np.less),
    "equal": _rule(np.equal),
    "not": _rule(np.logical_not),
    "and": _rule(np.logical_and),
    "or": _rule(np.logical_or),
    "matmul": _rule(np.matmul),
    "sum": _rule(lambda x: x.sum(-1, dtype=x.dtype, keepdims=True)),
    "cumsum": _rule(lambda x: x.cumsum(-1, dtype=x.dtype)),
    "reduce_max": _rule(lambda x: x.max(-1, keepdims=True)),
    "argmax": _rule(lambda x: x.argmax(-1, keepdims=True)),
}
