"""The rule for each primitive on floats: from affine forms of its operands, a form that holds every member's result."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from nnbounds.ir.program import BOOL, Binding
from nnbounds.proof.common.exact import MOVES
from nnbounds.proof.common.functions import LITERALS
from nnbounds.proof.common.replay import REPLAY
from nnbounds.proof.common.rounding import rounded
from nnbounds.proof.profiles import curves, forms
from nnbounds.proof.profiles.allowances import Allowances
from nnbounds.proof.profiles.forms import Form, NoAffineForm, up
from nnbounds.semantics.formats import FLOAT32, FORMATS, is_float
from nnbounds.semantics.profiles import Profile


@dataclass(frozen=True, eq=False)
class Step:
    binding: Binding
    profile: Profile
    stored: bool
    """Whether it only moves or converts constants."""
    bias: np.ndarray | None
    """For a matrix product, the size of a constant that may be one more term of each sum."""

    @property
    def allowed(self) -> Allowances:
        return Allowances(self.profile, FORMATS[self.binding.var.dtype])

    def rounded(self, exact: Form) -> Form:
        return exact.widened(self.allowed.rounding(exact))

    def flushed(self, exact: Form) -> Form:
        return exact.widened(lost) if (lost := self.allowed.flushing(exact)).any() else exact

    def from_library(self, exact: Form, operand: Form | None = None) -> Form:
        return exact.widened(self.allowed.function(self.binding.op, exact, operand))


def _given(step: Step, values: np.ndarray) -> Form:
    values = np.asarray(values).astype(np.float64)
    return Form.around(values, step.allowed.flushed(values))


def _constant(step: Step) -> Form:
    stored = step.binding.params["value"].astype(np.float64)
    if "spread" in step.binding.params:
        return Form.around(stored, step.binding.params["spread"])
    return _given(step, stored).masking(stored == -np.inf)


def _cast(step: Step, x: Any) -> Form | np.ndarray:
    binding = step.binding
    if binding.var.dtype == BOOL:
        return _agreed((x.lower > 0) | (x.upper < 0), (x.lower != 0) | (x.upper != 0))
    if not is_float(binding.var.dtype):
        return _agreed(REPLAY["cast"](binding, x.lower), REPLAY["cast"](binding, x.upper))
    return _converted(step, x) if isinstance(x, Form) else _from_integers(step.allowed, x)


def _converted(step: Step, x: Form) -> Form:
    """A stored constant that rounds to minus infinity is a mask in every member."""
    binding, allowed = step.binding, step.allowed
    if allowed.format.holds(FORMATS[binding.args[0].dtype]):
        return x
    nearest, known = REPLAY["cast"](binding, x.near), x.radius == 0
    masked = x.masked | (known & (nearest == -np.inf) & step.stored)
    plain = known & ~masked
    error = allowed.rounding_of(np.where(plain, x.near, 0.0), np.where(plain, nearest, 0.0))
    otherwise = allowed.rounding(forms.chosen(known, Form.around(0.0), x))
    if binding.params.get("clamp"):
        otherwise = np.maximum(otherwise, allowed.format.smallest_subnormal)
    return x.widened(np.where(known, error, otherwise)).masking(masked)


def _from_integers(allowed: Allowances, whole: np.ndarray) -> Form:
    values = whole.astype(np.float64)
    exact = Form.around(values, np.where(np.abs(values) < 2.0**53, 0.0, np.abs(values) * 2.0**-53))
    return exact.widened(np.where(allowed.is_kept(exact), 0.0, allowed.rounding(exact)))


def _arithmetic(operation: Callable[[Any, Any], Any], allowed: Allowances, a: Form, b: Form, result: Form) -> Form:
    """Where members agree on the operands, and float64 holds the exact result, its rounding is known."""
    known = np.array((a.radius == 0) & (b.radius == 0))
    if known.any():
        left, right = np.broadcast_arrays(a.near, b.near)
        value = np.asarray(operation(left, right))
        for at in map(tuple, np.argwhere(known)):
            known[at] = operation(Fraction(left[at]), Fraction(right[at])) == Fraction(value[at])
        error = allowed.rounding_of(value, rounded(value, allowed.format))
        result = forms.chosen(known, Form.around(value, error), result)
    return result.masking(a.masked | b.masked)


def _add(step: Step, a: Form, b: Form) -> Form:
    exact = forms.combined((1.0, a), (1.0, b))
    return _arithmetic(operator.add, step.allowed, a, b, exact.widened(step.allowed.addition(exact, a, b)))


def _sub(step: Step, a: Form, b: Form) -> Form:
    if b.masked.any():
        raise NoAffineForm("an infinity is subtracted")
    return _add(step, a, -b)


def _div(step: Step, a: Form, b: Form) -> Form:
    inverse = curves.reciprocal(b)
    return step.rounded(forms.product(a, step.rounded(inverse) if step.profile.reciprocal else inverse))


def _function(step: Step, x: Form) -> Form:
    return step.from_library(curves.function(step.binding.op, x), x)


def _power(step: Step, a: Form, b: Form) -> Form:
    stretch = partial(np.broadcast_to, shape=step.binding.var.sizes)
    return step.from_library(curves.power(forms.moved(stretch, [a]), forms.moved(stretch, [b])))


def _matmul(step: Step, a: Form, b: Form) -> Form:
    """The addition of a bias is still rounded afterwards."""
    allowed = step.allowed
    if step.profile.operands and allowed.format == FLOAT32:
        a, b = (x.widened(allowed.narrowing(x)) for x in (a, b))
    exact, terms = forms.matrix_product(a, b), a.centre.shape[-1]
    sizes, result = up(a.size @ b.size), exact.size
    error = allowed.summation(terms, sizes, result, True)
    if (bias := step.bias) is not None:
        error = allowed.summation(terms + 1, up(sizes + bias), up(result + bias), True)
    if split := step.binding.params.get("split"):
        beside = error + (bias if bias is not None and split.biased else 0.0)
        parts = step.profile.parts(terms) + split.biased
        error = up(error + allowed.splitting(parts, split.format, up(sizes + beside), up(result + beside)))
    return exact.widened(error)


def _sum(add: Callable[[np.ndarray, int], np.ndarray], step: Step, x: Form) -> Form:
    exact = forms.summed(x, add)
    return exact.widened(step.allowed.summation(x.centre.shape[-1], up(add(x.size, -1)), exact.size, False))


def _equal(step: Step, a: Form, b: Form) -> np.ndarray:
    return _agreed((a.upper <= b.lower) & (b.upper <= a.lower), (a.lower <= b.upper) & (b.lower <= a.upper))


def extreme_argmaxes(lower: np.ndarray, upper: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The argmax of the lower ends, and again with all others at their upper ends. If equal, it is every member's."""
    best = lower.argmax(-1, keepdims=True)
    return best, np.where(np.arange(lower.shape[-1]) == best, lower, upper).argmax(-1, keepdims=True)


def _agreed(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The answers at two extremes, between which a decision is monotone."""
    if not np.array_equal(one, other):
        raise NoAffineForm("members may differ on a decision")
    return np.asarray(one)


TAKING_MASKS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(MOVES, lambda step, *parts: forms.moved(partial(MOVES[step.binding.op], step.binding), parts)),
    "gather": lambda step, x, indices: forms.moved(lambda part: MOVES["gather"](step.binding, part, indices), [x]),
    "select": lambda step, condition, a, b: forms.chosen(condition, a, b),
    "cast": _cast,
    "exp": _function,
    "add": _add,
    "sub": _sub,
    "max": lambda step, a, b: step.flushed(forms.maximum(a, b)),
    "less": lambda step, a, b: _agreed(a.upper < b.lower, a.lower < b.upper),
    "equal": _equal,
    "is_nan": lambda step, x: np.zeros(step.binding.var.sizes, BOOL),
    "reduce_max": lambda step, x: step.flushed(forms.row_maximum(x)),
    "argmax": lambda step, x: _agreed(*extreme_argmaxes(x.lower, x.upper)),
}
"""The rules that hold where an operand is minus infinity too."""

RULES: dict[str, Callable[..., Any]] = {
    **TAKING_MASKS,
    "input": _given,
    "constant": _constant,
    "literal": lambda step: step.rounded(Form.around(*curves.as_floats(LITERALS[step.binding.params["name"]]()))),
    "neg": lambda step, x: step.flushed(-x),
    "abs": lambda step, x: step.flushed(forms.maximum(x, -x)),
    "floor": lambda step, x: Form.around(_agreed(np.floor(x.lower), np.floor(x.upper))),
    **dict.fromkeys(curves.CURVES, _function),
    "mul": lambda step, a, b: _arithmetic(operator.mul, step.allowed, a, b, step.rounded(forms.product(a, b))),
    "div": _div,
    "pow": _power,
    "fma": lambda step, a, b, c: step.rounded(forms.combined((1.0, forms.product(a, b)), (1.0, c))),
    "min": lambda step, a, b: step.flushed(-forms.maximum(-a, -b)),
    "matmul": _matmul,
    "sum": partial(_sum, partial(np.sum, keepdims=True)),
    "cumsum": partial(_sum, np.cumsum),
}
