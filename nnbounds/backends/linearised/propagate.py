"""One pass over a stacked program, which bounds each binding's error from those before it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from nnbounds.arith.directed import Floats, plus, row_sums, times
from nnbounds.arith.intervals import ZERO, Interval
from nnbounds.backends.decided import DECIDED, Decided
from nnbounds.backends.discrete import is_discrete
from nnbounds.backends.linearised import decisions, moves, reductions
from nnbounds.backends.linearised.bounded import Bounded, assembled
from nnbounds.backends.linearised.dot_products import DotProducts, as_term, summed_again
from nnbounds.backends.linearised.elementwise import elementwise
from nnbounds.backends.linearised.plan import Plan
from nnbounds.backends.linearised.rounding import Rounding
from nnbounds.backends.linearised.softmax import softmax
from nnbounds.ir.patterns import Bias, FaultRules, biases_of, variance_at, without_rule
from nnbounds.ir.primitives import MOVEMENT
from nnbounds.ir.program import Binding, Program, Var
from nnbounds.semantics.formats import FLOAT32, FORMATS, is_float
from nnbounds.semantics.profiles import Profile


@dataclass(frozen=True, eq=False)
class Propagation:
    program: Program
    """Stacked for `count` inputs."""
    count: int
    fault_rules: FaultRules
    plan: Plan
    profile: Profile
    feeds: Mapping[str, np.ndarray]
    uncertainty: Mapping[str, np.ndarray]
    reals: Mapping[Var, Any]
    """An `Interval` or a `Decided`, for each binding that computes something."""
    _values: dict[Var, Any] = field(default_factory=dict)
    _biases: dict[Binding, list[tuple[Bias, DotProducts]]] = field(default_factory=dict)
    """For each addition, the biases that its products have left to it."""

    def __iter__(self) -> Iterator[tuple[Binding, Bounded | Decided]]:
        """Constants come first, so that a product can see its bias."""
        program = self.program
        for binding in sorted(program.bindings, key=lambda binding: binding.var in program.varying):
            if binding.var not in self.plan.skipped:
                value = self._value(binding)
                self._values[binding.var] = self._finished(binding.var, value) if isinstance(value, Bounded) else value
                yield binding, self._values[binding.var]

    def may_fault(self, binding: Binding) -> np.ndarray:
        """For a step from floats to integers that has been passed: the inputs on which it may meet a fault."""
        faults = np.zeros(self.count, bool)
        for x in (self._values[arg] for arg in binding.args):
            if isinstance(x, Bounded):
                where = decisions.misread(binding, x, binding.var in self.fault_rules.masking)
                faults |= where.any(axis=tuple(range(1, where.ndim)))
        return faults

    @cached_property
    def _without_rule(self) -> frozenset[Var]:
        return without_rule(self.program, self.fault_rules.stored, self.profile)

    def _finished(self, var: Var, value: Bounded) -> Bounded:
        """An adjoint for each weight would be too large, so the errors of constants are only added up."""
        if var not in self.program.varying:
            return replace(value, deviation=None, expansion=None)
        if value.deviation is None and value.error.any() and not value.hopeless:
            return replace(assembled(value.real, [], value.error), masked=value.masked)
        if var in self.plan.tightened and (var not in self.plan.softmaxes or var in self.program.outputs.values()):
            return value.tightened()
        return value

    def _value(self, binding: Binding) -> Bounded | Decided:
        op, var = binding.op, binding.var
        operands = [self._values.get(arg) for arg in binding.args]
        if is_discrete(binding):
            fed = [self.feeds[binding.params["name"]]] if op == "input" else operands
            result: Decided = DECIDED[op](binding, *fed)
            return result
        if not is_float(var.dtype):
            return decisions.decided(binding, self.reals[var], *(self._values[arg] for arg in binding.args))
        return self._float(binding, Rounding(self.profile, FORMATS[var.dtype]), operands)

    def _float(self, binding: Binding, rounding: Rounding, operands: list[Any]) -> Bounded:
        op, var = binding.op, binding.var
        if op == "input":
            name = binding.params["name"]
            return moves.given(rounding, Interval.point(self.feeds[name]), self.uncertainty.get(name, 0.0))
        if op == "constant":
            return moves.given(rounding, Interval.point(binding.params["value"]))
        if op in MOVEMENT:
            return moves.moved(binding, operands[:1], operands[1]) if op == "gather" else moves.moved(binding, operands)
        if op == "cast" and isinstance(operands[0], Bounded):
            return self._converted(binding, rounding, operands[0])
        real = self.reals[var]
        if op == "literal":
            return assembled(real, [], rounding.nearest(real))
        if op == "cast":
            return decisions.from_integers(rounding, real, operands[0])
        if op == "select":
            return moves.selected(real, *operands)
        if var in self.plan.softmaxes:
            operands = [self._values[self.plan.softmaxes[var]]]
        if var in self._without_rule or any(x.hopeless for x in operands):
            return Bounded(real, np.broadcast_to(np.inf, var.sizes))
        if var in self.plan.softmaxes:
            return softmax(rounding, real, operands[0], var in self.plan.tightened)
        if op == "reduce_max":
            return reductions.row_maximum(real, operands[0])
        for bias, sums in self._biases.pop(binding, ()):
            at = binding.args.index(bias.path[-1].var)
            operands[at] = self._with_bias(bias, sums)
        if op == "add" and var in self.fault_rules.masking and any(x.masked is not None for x in operands):
            return _beside_masks(op, rounding, real, operands)
        return self._arithmetic(binding, rounding, real, [x.unmasked() for x in operands])

    def _converted(self, binding: Binding, rounding: Rounding, x: Bounded) -> Bounded:
        if rounding.format.holds(FORMATS[binding.args[0].dtype]):
            return x
        if binding.var in self.fault_rules.stored:
            return moves.converted_constant(binding, rounding, x)
        if x.masked is not None:
            return _beside_masks("cast", rounding, x.real, [x])
        return elementwise("cast", rounding, x.real, [x])

    def _arithmetic(self, binding: Binding, rounding: Rounding, real: Interval, operands: list[Bounded]) -> Bounded:
        if binding.op == "matmul":
            return self._product(binding, rounding, real, operands)
        if binding.op in ("sum", "cumsum"):
            return reductions.total(rounding, real, operands[0], running=binding.op == "cumsum")
        return elementwise(binding.op, rounding, real, operands, self._other_formula(binding))

    def _product(self, binding: Binding, rounding: Rounding, real: Interval, operands: list[Bounded]) -> Bounded:
        """A bias counts here if it is known by now, and its addition is the only reader. Else it counts there."""
        program = self.program
        # An operand that was widened from a half format is no exception: a member may have skipped that rounding.
        narrows = self.profile.operands is not None and rounding.format == FLOAT32
        biases, term = biases_of(program, binding), None
        if biases and biases[0].exclusive and biases[0].constant in self._values:
            only = biases.pop()
            term = as_term(self._values[only.constant])
            if only.addition.var.sizes != binding.var.sizes:
                term = term.moved(lambda x: np.broadcast_to(x, only.addition.var.sizes).reshape(binding.var.sizes))
        result, sums = reductions.matmul(rounding, real, operands[0], operands[1], term, (narrows, narrows))
        for bias in biases:
            self._biases.setdefault(bias.addition, []).append((bias, sums))
        return result

    def _with_bias(self, bias: Bias, sums: DotProducts) -> Bounded:
        var = bias.path[-1].var
        casts = np.zeros(var.sizes)
        for step in bias.path:
            if step.op == "cast":
                lost = Rounding(self.profile, FORMATS[step.var.dtype]).nearest(self._values[step.args[0]].floats)
                casts = plus(casts, lost.reshape(var.sizes))
        return summed_again(self._values[var], sums.reshaped(var.sizes), as_term(self._values[bias.constant]), casts)

    def _other_formula(self, binding: Binding) -> Floats:
        """What a one-pass variance adds to the error of this step, in the worst of the formats that it may use."""
        found = self.profile.variance == "one-pass" and variance_at(self.program, binding)
        if not found:
            return 0.0
        row, total, formats = found
        size = self._values[row].unmasked().floats.mag
        squares = times(size, size).reshape(*total.var.sizes[:-1], -1)
        errors = (
            Rounding(self.profile, format).one_pass_variance(squares.shape[-1], row_sums(squares))
            for format in dict.fromkeys(formats)
        )
        return plus(0.0, *errors).reshape(binding.args[0].sizes)


def _beside_masks(op: str, rounding: Rounding, real: Interval, operands: list[Bounded]) -> Bounded:
    """A sum or a cast is minus infinity wherever an operand is. Elsewhere it is as usual, so put zeros in the masks."""
    masked = np.broadcast_to(operands[0].mask | operands[-1].mask, real.shape)
    zeroed = [replace(x, real=ZERO.where(x.mask, x.real), masked=None) for x in operands]
    result = elementwise(op, rounding, ZERO.where(masked, real), zeroed)
    return replace(result, real=real, masked=masked)
