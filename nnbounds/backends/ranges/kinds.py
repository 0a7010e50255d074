"""Where infinities and NaN can go. Only constants start them: any step that might is doubted."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import numpy as np

from nnbounds.backends.ranges.values import INFINITE, MINUS_INFINITY, NAN, PLUS_INFINITY, Doubt, Range, any_kind
from nnbounds.ir.patterns import FaultRules
from nnbounds.ir.program import Binding
from nnbounds.semantics.formats import is_float


def result_kinds(binding: Binding, operands: Sequence[Range], rules: FaultRules, shifted: bool) -> np.ndarray | None:
    """For a step that computes. It is doubted unless the graph expects what it may read and give.

    If it is `shifted`, as x − max(x), it never gives +∞.
    """
    kinds = [x.kinds for x in operands]
    if binding.op == "is_nan" or not any(k.any() for k in kinds):
        return None
    if binding.var not in rules.masking and any((k & INFINITE).any() for k in kinds):
        raise Doubt(binding, "an infinite constant may be used as a number")
    if binding.op == "exp" and (kinds[0] & PLUS_INFINITY).any():
        raise Doubt(binding, "an infinite constant may reach an exponential")
    result = _kinds(binding.op, kinds)
    if shifted:
        result = result & ~PLUS_INFINITY
    if (result & NAN).any() and (binding.var not in rules.guarded or binding.op == "pow"):
        raise Doubt(binding, "it may give NaN, as a softmax does for a row that is all masked")
    return result if is_float(binding.var.dtype) else None


def _kinds(op: str, kinds: list[np.ndarray]) -> np.ndarray:
    if op in ("add", "sub"):
        a, b = kinds[0], kinds[1] if op == "add" else _negated(kinds[1])
        return np.asarray(a | b | (a & _negated(b) & INFINITE != 0) * NAN)
    if op in ("max", "min"):
        losing = MINUS_INFINITY if op == "max" else PLUS_INFINITY
        return np.asarray((kinds[0] | kinds[1]) & ~losing | kinds[0] & kinds[1])
    if op == "reduce_max":
        everywhere = np.bitwise_and.reduce(kinds[0], axis=-1, keepdims=True)
        return np.asarray(any_kind(kinds[0], axis=-1, keepdims=True) & ~MINUS_INFINITY | everywhere)
    if op == "cast":
        return kinds[0]
    if op in ("matmul", "sum", "cumsum", "argmax"):
        kinds = [any_kind(k, axis=None, keepdims=True) for k in kinds]
    return np.asarray(reduce(np.bitwise_or, kinds) & NAN)


def _negated(kinds: np.ndarray) -> np.ndarray:
    return np.asarray((kinds & MINUS_INFINITY) << 1 | (kinds & PLUS_INFINITY) >> 1 | kinds & NAN)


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
