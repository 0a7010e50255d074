"""Running every member of a profile at once, on affine forms.

A step's roundings and remainders get a new ε for each element, so that later steps can cancel them. Integers and
booleans are plain arrays: the run is given up where members may differ on one.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from nnbounds.ir.allowances import with_allowances
from nnbounds.ir.evaluate import evaluate
from nnbounds.ir.patterns import fault_rules
from nnbounds.ir.program import Binding, Program, Var
from nnbounds.proof.common.deadline import Deadline
from nnbounds.proof.common.exact import INTEGER, involves_floats, overflows
from nnbounds.proof.common.functions import working_precision
from nnbounds.proof.common.rounding import require_ieee
from nnbounds.proof.profiles import forms
from nnbounds.proof.profiles.allowances import Allowances
from nnbounds.proof.profiles.forms import Form, NoAffineForm
from nnbounds.proof.profiles.rules import RULES, TAKING_MASKS, Step
from nnbounds.semantics.formats import FORMATS, is_float
from nnbounds.semantics.profiles import Profile

Ends = Mapping[str, tuple[np.ndarray, np.ndarray]]
"""For each output, the least and the greatest that a member may give. Floats are of the type of centres."""

_MOST_PARTS = 2**24
_BITS = 96


def beyond_reach(program: Program) -> str | None:
    """Why no run of this program can be followed."""
    floats = [binding for binding in program.bindings if is_float(binding.var.dtype)]
    sizes = {binding.var: math.prod(binding.var.sizes) for binding in floats}
    varying = [size for var, size in sizes.items() if var in program.varying]
    if max(sizes.values(), default=0) > forms.MOST_TERMS or sum(varying) * max(varying, default=0) > _MOST_PARTS:
        return "the model is too large for affine arithmetic"
    return None


class Members:
    def __init__(self, program: Program, profile: Profile, deadline: Deadline) -> None:
        self._program, self._profile, self._deadline = with_allowances(program, profile), profile, deadline
        self._faults = fault_rules(self._program)
        self._rules = dict.fromkeys(RULES | INTEGER, self._step)
        self._constants: dict[Var, Any] = {}
        self._symbols = 0

    def ends(self, feeds: Mapping[str, np.ndarray]) -> Ends:
        """If it returns, no member meets a fault. Otherwise it raises `NoAffineForm`."""
        if reason := beyond_reach(self._program):
            raise NoAffineForm(reason)
        require_ieee()
        self._symbols = 0
        with np.errstate(all="ignore"), working_precision(_BITS):
            outputs = evaluate(self._program, self._rules, feeds)
            return {name: x.wide_ends if isinstance(x, Form) else (x, x) for name, x in outputs.items()}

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
        if binding.var in self._program.varying and isinstance(value, Form):
            value = self._named(value)
        if self._profile.online_softmax and binding.op == "exp" and _is_shifted(self._program, binding.args[0]):
            value = self._rescaled(binding, operands[0], value)
        if binding.var not in self._program.varying:
            self._constants[binding.var] = value
        return value

    def _rescaled(self, exp: Binding, x: Form, weights: Form) -> Form:
        """The sum of an online softmax need not see the weights that its quotients do. So this error gets no ε."""
        if x.masked[..., 0].any() and self._profile.fails_at_masked_start(exp.source.op_type):
            raise NoAffineForm(f"at {exp.source}, a running maximum may be infinite")
        return weights.widened(Allowances(self._profile, FORMATS[exp.var.dtype]).rescaling(weights))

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
        if binding.var in self._faults.fitting:
            x = operands[0]
            extremes = [[x.lower], [x.upper]] if isinstance(x, Form) else [operands]
            if any(overflows(binding, extreme) for extreme in extremes):
                raise NoAffineForm(f"a value may overflow {binding.var.dtype.name}")
        if not involves_floats(binding):
            return np.asarray(INTEGER[binding.op](binding, *operands))
        expects_masks = binding.op in TAKING_MASKS and binding.var in self._faults.masking
        if not expects_masks and any(isinstance(x, Form) and x.masked.any() for x in operands):
            raise NoAffineForm("an infinity is read")
        bias = self._bias(binding.var) if binding.op == "matmul" else None
        return RULES[binding.op](Step(binding, self._profile, binding.var in self._faults.stored, bias), *operands)

    def _bias(self, product: Var) -> np.ndarray | None:
        """Found here, and not by ir/patterns, so that this checker need not trust the engine's matching."""
        for var, addition, alone in _additions(self._program, product, True):
            bias = addition.args[1] if addition.args[0] is var else addition.args[0]
            if bias in self._program.varying:
                continue
            if bias is var or not alone or addition.var.shape != var.shape:
                raise NoAffineForm("a product that has a bias is also read elsewhere, which is not covered")
            if bias not in self._constants:
                evaluate(self._program.returning({"bias": bias}), self._rules, {})
            return np.broadcast_to(self._constants[bias].size, var.sizes).reshape(product.sizes)
        return None


def _is_shifted(program: Program, var: Var) -> bool:
    """Whether it is x − max(x). This too is found here, and not by ir/patterns."""
    difference = program.definition[var]
    if difference.op != "sub":
        return False
    largest = program.definition[difference.args[1]]
    while largest.op == "reshape":
        largest = program.definition[largest.args[0]]
    return largest.op == "reduce_max" and largest.args[0] is difference.args[0]


def _additions(program: Program, var: Var, alone: bool) -> Iterator[tuple[Var, Binding, bool]]:
    """Those that a tensor reaches by casts and reshapes: the operand, the addition, and if it is the one reader."""
    alone = alone and len(program.uses[var]) == 1 and var not in program.outputs.values()
    for use in program.uses[var]:
        if use.op == "add":
            yield var, use, alone
        elif use.op in ("cast", "reshape") and is_float(use.var.dtype):
            yield from _additions(program, use.var, alone)
