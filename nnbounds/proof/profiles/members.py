"""Running every member of a profile at once: a rule for each primitive, on affine forms.

A step's roundings and remainders get a new ε for each element, so that later steps can cancel them. Integers and
booleans are plain arrays: the run is given up where members may differ on one.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from nnbounds.ir.evaluate import evaluate
from nnbounds.ir.patterns import fault_rules
from nnbounds.ir.primitives import FUNCTIONS, MOVEMENT, PRIMITIVES
from nnbounds.ir.program import BOOL, Binding, Program, Var
from nnbounds.proof.common.deadline import Deadline
from nnbounds.proof.common.exact import INTEGER, MOVES, involves_floats
from nnbounds.proof.common.functions import LITERALS
from nnbounds.proof.common.precision import working_precision
from nnbounds.proof.common.replay import REPLAY
from nnbounds.proof.common.rounding import require_ieee, rounded
from nnbounds.proof.profiles import curves, forms
from nnbounds.proof.profiles.allowances import Allowances
from nnbounds.proof.profiles.forms import Form, NoAffineForm, up
from nnbounds.semantics.formats import FLOAT32, FORMATS, is_float
from nnbounds.semantics.profiles import Profile

Ends = Mapping[str, tuple[np.ndarray, np.ndarray]]
"""For each output, the least and the greatest that a member may give."""

_MOST_PARTS = 2**24
_BITS = 96
_TAKE_MASKS = {"cast", "add", "sub", "max", "reduce_max", "exp", "less", "equal", "argmax"}
_EXACTLY = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}


def beyond_reach(program: Program, profile: Profile) -> str | None:
    """Why no run of this program can be followed."""
    floats = [binding for binding in program.bindings if is_float(binding.var.dtype)]
    if profile.online_softmax and any(binding.op == "exp" for binding in floats):
        return "an online softmax is not covered"
    if profile.variance != "two-pass" and any(binding.op == "sum" for binding in floats):
        return "a one-pass variance is not covered"
    sizes = {binding.var: math.prod(binding.var.sizes) for binding in floats}
    varying = [size for var, size in sizes.items() if var in program.varying]
    if max(sizes.values(), default=0) > forms.MOST_TERMS or sum(varying) * max(varying, default=0) > _MOST_PARTS:
        return "the model is too large for affine arithmetic"
    return None


class Members:
    def __init__(self, program: Program, profile: Profile, deadline: Deadline) -> None:
        self._program, self._profile, self._deadline = program, profile, deadline
        self._faults = fault_rules(program)
        self._rules = dict.fromkeys(PRIMITIVES, self._step)
        self._constants: dict[Var, Any] = {}
        self._symbols = 0

    def ends(self, feeds: Mapping[str, np.ndarray]) -> Ends:
        """If it returns, no member meets a fault. Otherwise it raises `NoAffineForm`."""
        if reason := beyond_reach(self._program, self._profile):
            raise NoAffineForm(reason)
        require_ieee()
        self._symbols = 0
        with np.errstate(all="ignore"), working_precision(_BITS):
            outputs = evaluate(self._program, self._rules, feeds)
            return {name: (x.lower, x.upper) if isinstance(x, Form) else (x, x) for name, x in outputs.items()}

    def _step(self, binding: Binding, *operands: Any) -> Any:
        self._deadline.require_time()
        if binding.var in self._constants:
            return self._constants[binding.var]
        try:
            value = self._value(binding, operands)
            if isinstance(value, Form) and not np.isfinite(value.size).all():
                raise NoAffineForm("a value may not be finite")
        except NoAffineForm as error:
            raise NoAffineForm(f"at {binding.source}, {error}") from None
        if binding.var not in self._program.varying:
            self._constants[binding.var] = value
        elif isinstance(value, Form):
            value = self._named(value)
        return value

    def _named(self, x: Form) -> Form:
        """All readers see one value, so each element's slack can become an ε of its own."""
        places = np.flatnonzero(x.slack)
        if not len(places):
            return x
        parts = np.zeros((x.centre.size, self._symbols + len(places)))
        parts[:, : x.parts.shape[-1]] = x.parts.reshape(x.centre.size, x.parts.shape[-1])
        parts[places, self._symbols + np.arange(len(places))] = x.slack.ravel()[places]
        self._symbols += len(places)
        return replace(x, parts=parts.reshape(*x.centre.shape, -1), slack=np.zeros(x.centre.shape))

    def _value(self, binding: Binding, operands: tuple[Any, ...]) -> Any:
        op, var = binding.op, binding.var
        if not involves_floats(binding):
            return np.asarray(INTEGER[op](binding, *operands))
        if op == "gather":
            return forms.moved(lambda x: MOVES[op](binding, x, operands[1]), operands[:1])
        if op in MOVEMENT:
            return forms.moved(partial(MOVES[op], binding), operands)
        if op == "select":
            return forms.chosen(*operands)
        if op == "is_nan":
            return np.zeros(var.sizes, BOOL)
        expects_masks = op in _TAKE_MASKS and var in self._faults.masking
        if not expects_masks and any(isinstance(x, Form) and x.masked.any() for x in operands):
            raise NoAffineForm("an infinity is read")
        if not is_float(var.dtype):
            return _decision(binding, *operands)
        return self._float(binding, Allowances(self._profile, FORMATS[var.dtype]), operands)

    def _float(self, binding: Binding, allowed: Allowances, operands: tuple[Any, ...]) -> Form:
        match binding.op, operands:
            case "input", (fed,):
                return _given(allowed, np.asarray(fed).astype(np.float64))
            case "constant", ():
                stored = binding.params["value"].astype(np.float64)
                return _given(allowed, stored).masking(stored == -np.inf)
            case "literal", ():
                return _rounded(allowed, Form.around(*curves.as_floats(LITERALS[binding.params["name"]]())))
            case "cast", (x,):
                return self._cast(binding, allowed, x) if isinstance(x, Form) else _from_integers(allowed, x)
            case "matmul", (a, b):
                return self._matmul(binding, allowed, a, b)
            case (("sum" | "cumsum"), (x,)):
                add = np.cumsum if binding.op == "cumsum" else partial(np.sum, keepdims=True)
                exact = forms.summed(x, add)
                return exact.widened(allowed.summation(x.centre.shape[-1], up(add(x.size, -1)), exact.size, False))
            case "div", (a, b):
                inverse = curves.reciprocal(b)
                return _rounded(
                    allowed, forms.product(a, _rounded(allowed, inverse) if self._profile.reciprocal else inverse)
                )
            case "pow", (a, b):
                stretch = partial(np.broadcast_to, shape=binding.var.sizes)
                exact = curves.power(forms.moved(stretch, [a]), forms.moved(stretch, [b]))
                return exact.widened(allowed.function("pow", exact))
            case op, (x,) if op in FUNCTIONS:
                exact = curves.function(op, x)
                return exact.widened(allowed.function(op, exact))
            case op, (a, b) if op in _EXACTLY:
                return _arithmetic(op, allowed, a, b)
        return _unrounded(binding.op, *operands)

    def _cast(self, binding: Binding, allowed: Allowances, x: Form) -> Form:
        """A stored constant that rounds to minus infinity is a mask in every member."""
        if allowed.format.holds(FORMATS[binding.args[0].dtype]):
            return x
        nearest, known = REPLAY["cast"](binding, x.centre), x.radius == 0
        masked = x.masked | (known & (nearest == -np.inf) & (binding.var in self._faults.stored))
        plain = known & ~masked
        error = allowed.rounding_of(np.where(plain, x.centre, 0.0), np.where(plain, nearest, 0.0))
        otherwise = allowed.rounding(forms.chosen(known, Form.around(0.0), x))
        if binding.params.get("clamp"):
            otherwise = np.maximum(otherwise, allowed.format.smallest_subnormal)
        return x.widened(np.where(known, error, otherwise)).masking(masked)

    def _matmul(self, binding: Binding, allowed: Allowances, a: Form, b: Form) -> Form:
        if self._profile.operands and allowed.format == FLOAT32:
            a, b = (x.widened(allowed.narrowing(x)) for x in (a, b))
        exact, terms = forms.matrix_product(a, b), a.centre.shape[-1]
        sizes, result = up(a.size @ b.size), exact.size
        if (bias := self._bias(binding.var)) is not None:
            terms, sizes, result = terms + 1, up(sizes + bias), up(result + bias)
        return exact.widened(allowed.summation(terms, sizes, result, True))

    def _bias(self, product: Var) -> np.ndarray | None:
        """The size of a constant that may be one more term of each sum. Its addition is still rounded afterwards."""
        for var, addition, alone in _additions(self._program, product, True):
            bias = addition.args[1] if addition.args[0] is var else addition.args[0]
            if bias is var or bias in self._program.varying:
                continue
            if not alone or addition.var.shape != var.shape:
                raise NoAffineForm("a product that has a bias is also read elsewhere, which is not covered")
            if bias not in self._constants:
                evaluate(self._program.returning({"bias": bias}), self._rules, {})
            return np.broadcast_to(self._constants[bias].size, var.sizes).reshape(product.sizes)
        return None


def _additions(program: Program, var: Var, alone: bool) -> Iterator[tuple[Var, Binding, bool]]:
    """Those that a tensor reaches by casts and reshapes: the operand, the addition, and if it is the one reader."""
    alone = alone and len(program.uses[var]) == 1 and var not in program.outputs.values()
    for use in program.uses[var]:
        if use.op == "add":
            yield var, use, alone
        elif use.op in ("cast", "reshape") and is_float(use.var.dtype):
            yield from _additions(program, use.var, alone)


def _given(allowed: Allowances, values: np.ndarray) -> Form:
    return Form.around(values, allowed.flushed(values))


def _rounded(allowed: Allowances, exact: Form) -> Form:
    return exact.widened(allowed.rounding(exact))


def _from_integers(allowed: Allowances, whole: np.ndarray) -> Form:
    values = whole.astype(np.float64)
    exact = Form.around(values, np.where(np.abs(values) < 2.0**53, 0.0, np.abs(values) * 2.0**-53))
    return exact.widened(np.where(allowed.is_kept(exact), 0.0, allowed.rounding(exact)))


def _arithmetic(op: str, allowed: Allowances, a: Form, b: Form) -> Form:
    """Where members agree on the operands, and float64 holds the exact result, its rounding is known."""
    if op == "sub" and b.masked.any():
        raise NoAffineForm("an infinity is subtracted")
    if op == "mul":
        result = _rounded(allowed, forms.product(a, b))
    else:
        exact = forms.combined((1.0, a), (1.0 if op == "add" else -1.0, b))
        result = exact.widened(allowed.addition(exact, a, b))
    known = np.array((a.radius == 0) & (b.radius == 0))
    if known.any():
        left, right = np.broadcast_arrays(a.centre, b.centre)
        value = np.asarray(_EXACTLY[op](left, right))
        for at in map(tuple, np.argwhere(known)):
            known[at] = _EXACTLY[op](Fraction(left[at]), Fraction(right[at])) == Fraction(value[at])
        error = allowed.rounding_of(value, rounded(value, allowed.format))
        result = forms.chosen(known, Form.around(value, error), result)
    return result.masking(a.masked | b.masked)


def _unrounded(op: str, *operands: Form) -> Form:
    match op, operands:
        case "neg", (x,):
            return -x
        case "abs", (x,):
            return forms.maximum(x, -x)
        case "max", (a, b):
            return forms.maximum(a, b)
        case "min", (a, b):
            return -forms.maximum(-a, -b)
        case "floor", (x,):
            return Form.around(_agreed(np.floor(x.lower), np.floor(x.upper)))
        case "reduce_max", (x,):
            return forms.row_maximum(x)
    raise NoAffineForm(f"{op} is not covered")


def _decision(binding: Binding, *operands: Form) -> np.ndarray:
    """The answer at the two extremes, between which it is monotone."""
    match binding.op, operands:
        case "less", (a, b):
            return _agreed(a.upper < b.lower, a.lower < b.upper)
        case "equal", (a, b):
            return _agreed((a.upper <= b.lower) & (b.upper <= a.lower), (a.lower <= b.upper) & (b.lower <= a.upper))
        case "argmax", (x,):
            return _agreed(*extreme_argmaxes(x.lower, x.upper))
        case "cast", (x,) if binding.var.dtype == BOOL:
            return _agreed((x.lower > 0) | (x.upper < 0), (x.lower != 0) | (x.upper != 0))
        case "cast", (x,):
            return _agreed(REPLAY["cast"](binding, x.lower), REPLAY["cast"](binding, x.upper))
    raise NoAffineForm(f"{binding.op} is not covered")


def extreme_argmaxes(lower: np.ndarray, upper: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The argmax of the lower ends, and again with all others at their upper ends. If equal, it is every member's."""
    best = lower.argmax(-1, keepdims=True)
    return best, np.where(np.arange(lower.shape[-1]) == best, lower, upper).argmax(-1, keepdims=True)


def _agreed(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    if not np.array_equal(one, other):
        raise NoAffineForm("members may differ on a decision")
    return np.asarray(one)
