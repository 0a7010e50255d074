"""Where infinities and NaN can go. Only constants start them: any step that might is a possible fault."""

from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np

from nnbounds.backends.ranges.values import INFINITE, MINUS_INFINITY, NAN, PLUS_INFINITY, PossibleFault, Range, any_kind
from nnbounds.ir.patterns import FaultRules
from nnbounds.ir.primitives import primitives_with
from nnbounds.ir.program import Binding
from nnbounds.semantics.formats import is_float

_MAY_GIVE_NAN = "it may give NaN, as a softmax does for a row that is all masked"


def result_kinds(binding: Binding, operands: Sequence[Range], rules: FaultRules, shifted: bool) -> np.ndarray | None:
    """For a step that computes. It is a possible fault unless the graph expects what it may read and give.

    If it is `shifted`, as x − max(x), it never gives +∞.
    """
    kinds = [x.kinds for x in operands]
    if not binding.primitive.may_fault or not any(k.any() for k in kinds):
        return None
    if binding.var not in rules.masking and any((k & INFINITE).any() for k in kinds):
        raise PossibleFault(binding, "an infinite constant may be used as a number")
    result = KINDS[binding.op](binding, *kinds)
    if shifted:
        result = result & ~PLUS_INFINITY
    if (result & NAN).any() and binding.var not in rules.guarded:
        raise PossibleFault(binding, _MAY_GIVE_NAN)
    return result if is_float(binding.var.dtype) else None


def _nan(binding: Binding, *kinds: np.ndarray) -> np.ndarray:
    """For a step that gives no infinity, since none may reach it or it makes them finite."""
    return np.asarray(reduce(np.bitwise_or, kinds) & NAN)


def _nan_anywhere(binding: Binding, *kinds: np.ndarray) -> np.ndarray:
    return _nan(binding, *(any_kind(k, axis=None, keepdims=True) for k in kinds))


def _exp(binding: Binding, x: np.ndarray) -> np.ndarray:
    if (x & PLUS_INFINITY).any():
        raise PossibleFault(binding, "an infinite constant may reach an exponential")
    return _nan(binding, x)


def _pow(binding: Binding, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A power of NaN may be 1, which no guard would replace."""
    if (result := _nan(binding, x, y)).any():
        raise PossibleFault(binding, _MAY_GIVE_NAN)
    return result


def _add(binding: Binding, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.asarray(a | b | (a & _negated(b) & INFINITE != 0) * NAN)


def _extreme(losing: np.uint8, binding: Binding, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.asarray((a | b) & ~losing | a & b)


def _row_maximum(binding: Binding, x: np.ndarray) -> np.ndarray:
    everywhere = np.bitwise_and.reduce(x, axis=-1, keepdims=True)
    return np.asarray(any_kind(x, axis=-1, keepdims=True) & ~MINUS_INFINITY | everywhere)


def _negated(kinds: np.ndarray) -> np.ndarray:
    return np.asarray((kinds & MINUS_INFINITY) << 1 | (kinds & PLUS_INFINITY) >> 1 | kinds & NAN)


KINDS: dict[str, Callable[..., np.ndarray]] = {
    **dict.fromkeys(primitives_with("library") + primitives_with("logical"), _nan),
    **dict.fromkeys(("neg", "abs", "floor", "mul", "div", "fma", "less", "equal"), _nan),
    **dict.fromkeys((*primitives_with("accumulating"), "argmax"), _nan_anywhere),
    "cast": lambda binding, x: x,
    "exp": _exp,
    "pow": _pow,
    "add": _add,
    "sub": lambda binding, a, b: _add(binding, a, _negated(b)),
    "max": partial(_extreme, MINUS_INFINITY),
    "min": partial(_extreme, PLUS_INFINITY),
    "reduce_max": _row_maximum,
}
"""`rule(binding, *kinds)`, for every primitive that has operands and may fault."""


def selected(binding: Binding, operands: Sequence[Range], rules: FaultRules) -> Range:
    """A select that is not guarded, but whose operand is, is the one that replaces that operand's NaN."""
    condition, chosen, otherwise = operands
    first, second = (
        x.kinds & ~NAN if arg in rules.guarded and binding.var not in rules.guarded else x.kinds
        for arg, x in zip(binding.args[1:], (chosen, otherwise), strict=True)
    )

    def either(a: np.ndarray, b: np.ndarray, merge: np.ufunc) -> np.ndarray:
        return np.where(condition.lower > 0, a, np.where(condition.upper > 0, merge(a, b), b))

    kinds = either(first, second, np.bitwise_or) if first.any() or second.any() else first
    return Range(
        either(chosen.lower, otherwise.lower, np.minimum), either(chosen.upper, otherwise.upper, np.maximum), kinds
    )
