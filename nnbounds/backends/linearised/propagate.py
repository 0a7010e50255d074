"""One pass over a stacked program, which bounds each binding's error from those before it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from nnbounds.arith.directed import plus
from nnbounds.arith.intervals import ZERO, Interval
from nnbounds.backends.decided import DECIDED, Decided
from nnbounds.backends.discrete import is_discrete
from nnbounds.backends.linearised import decisions, moves, reductions
from nnbounds.backends.linearised.bounded import Bounded, assembled
from nnbounds.backends.linearised.elementwise import TAYLOR, elementwise, floor
from nnbounds.backends.linearised.reductions import DotProducts, as_term, summed_again
from nnbounds.backends.linearised.softmax import softmax
from nnbounds.backends.linearised.tightening import Tightening
from nnbounds.backends.local_error import LocalError
from nnbounds.ir.patterns import Bias, FaultRules, biases_of, without_rule
from nnbounds.ir.primitives import primitives_with
from nnbounds.ir.program import Binding, Program, Var
from nnbounds.semantics.formats import FORMATS, is_float
from nnbounds.semantics.profiles import Profile


@dataclass(frozen=True, eq=False)
class Propagation:
    program: Program
    """Stacked for `count` inputs."""
    count: int
    fault_rules: FaultRules
    tightening: Tightening
    profile: Profile
    feeds: Mapping[str, np.ndarray]
    uncertainty: Mapping[str, np.ndarray]
    reals: Mapping[Var, Any]
    """An `Interval` or a `Decided`, for each binding that computes something."""
    values: dict[Var, Any] = field(default_factory=dict)
    biases: dict[Binding, list[tuple[Bias, DotProducts]]] = field(default_factory=dict)
    """For each addition, the biases that its products have left to it."""

    def __iter__(self) -> Iterator[tuple[Binding, Bounded | Decided]]:
        """Constants come first, so that a product can see its bias."""
        program = self.program
        for binding in sorted(program.bindings, key=lambda binding: binding.var in program.varying):
            if binding.var not in self.tightening.skipped:
                value = self._value(binding)
                self.values[binding.var] = self._finished(binding.var, value) if isinstance(value, Bounded) else value
                yield binding, self.values[binding.var]

    def may_fault(self, binding: Binding) -> np.ndarray:
        """For a step to integers or booleans that has been passed: the inputs on which it may meet a fault."""
        faults = np.zeros(self.count, bool)
        if binding.var in self.fault_rules.fitting:
            where = decisions.may_overflow(binding, self.values[binding.args[0]], self.values[binding.var])
            faults |= where.any(axis=tuple(range(1, where.ndim)))
        for x in (self.values[arg] for arg in binding.args):
            if isinstance(x, Bounded):
                where = decisions.misread(binding, x, binding.var in self.fault_rules.masking)
                faults |= where.any(axis=tuple(range(1, where.ndim)))
        return faults

    @cached_property
    def without_rule(self) -> frozenset[Var]:
        return without_rule(self.program, self.profile)

    def _finished(self, var: Var, value: Bounded) -> Bounded:
        """An adjoint for each weight would be too large, so the errors of constants are only added up."""
        if var not in self.program.varying:
            return replace(value, deviation=None, expansion=None)
        if value.deviation is None and value.error.any() and not value.unbounded:
            return replace(assembled(value.real, [], value.error), masked=value.masked)
        if var in self.tightening.tightened and (
            var not in self.tightening.softmaxes or var in self.program.outputs.values()
        ):
            return value.tightened()
        return value

    def _value(self, binding: Binding) -> Bounded | Decided:
        if is_discrete(binding):
            fed = [self.feeds[binding.params["name"]]] if binding.op == "input" else self._operands(binding)
            result: Decided = DECIDED[binding.op](binding, *fed)
            return result.in_type(binding.var.dtype)
        if binding.var in self.tightening.softmaxes:
            return _softmax(self, binding, self.values[self.tightening.softmaxes[binding.var]])
        return RULES[binding.op](self, binding, *self._operands(binding))

    def _operands(self, binding: Binding) -> list[Any]:
        """An addition sees a product as summed afresh, if it has left its bias to that addition."""
        operands = [self.values[arg] for arg in binding.args]
        for bias, sums in self.biases.pop(binding, ()):
            operands[binding.args.index(bias.path[-1].var)] = self._with_bias(bias, sums)
        return operands

    def _with_bias(self, bias: Bias, sums: DotProducts) -> Bounded:
        var = bias.path[-1].var
        casts = np.zeros(var.sizes)
        for cast in (step for step in bias.path[1:] if not step.primitive.exact):
            casts = plus(casts, self.model(cast).nearest(self.values[cast.args[0]].floats).reshape(var.sizes))
        return summed_again(self.values[var], sums.reshaped(var.sizes), as_term(self.values[bias.constant]), casts)

    def model(self, binding: Binding) -> LocalError:
        return LocalError.of(binding, self.profile)


Rule = Callable[..., Bounded | Decided]
"""`rule(run, binding, *operands)`, for a binding that reads or gives floats."""


def _input(run: Propagation, binding: Binding) -> Bounded:
    name = binding.params["name"]
    return moves.given(run.model(binding), Interval.point(run.feeds[name]), run.uncertainty.get(name, 0.0))


def _constant(run: Propagation, binding: Binding) -> Bounded:
    return moves.given(run.model(binding), Interval.point(binding.params["value"]), binding.params.get("spread", 0.0))


def _literal(run: Propagation, binding: Binding) -> Bounded:
    return assembled(run.reals[binding.var], [], run.model(binding).nearest(run.reals[binding.var]))


def _decision(agreed: Callable[..., np.ndarray]) -> Rule:
    def rule(run: Propagation, binding: Binding, *operands: Bounded) -> Decided:
        real = run.reals[binding.var].in_type(binding.var.dtype)
        return Decided(real.values, real.mask | ~agreed(binding, *operands))

    return rule


def _compared(run: Propagation, binding: Binding, a: Bounded, b: Bounded) -> Bounded | Decided:
    agreed = decisions.compared(binding, a, b)
    for var, other in zip(binding.args, (b, a), strict=True):
        if decisions.is_stored_infinity(run.program, var):
            agreed = agreed | np.isfinite(other.error)
    return _decision(lambda *_: agreed)(run, binding, a, b)


def _cast(run: Propagation, binding: Binding, x: Bounded | Decided) -> Bounded | Decided:
    if not is_float(binding.var.dtype):
        return _decision(decisions.truncated)(run, binding, x)
    model = run.model(binding)
    if isinstance(x, Decided):
        return decisions.from_integers(model, run.reals[binding.var], x)
    if model.format.holds(FORMATS[binding.args[0].dtype]):
        return x
    if binding.var in run.fault_rules.stored:
        return moves.converted_constant(binding, model, x)
    return elementwise("cast", model, x.real, [x]) if x.masked is None else _beside_masks(run, binding, x.real, x)


def _computing(rule: Callable[..., Bounded]) -> Rule:
    """From `rule(run, binding, real, *operands)`, which is not run where there can be no bound."""

    def guarded(run: Propagation, binding: Binding, *operands: Bounded) -> Bounded:
        real = run.reals[binding.var]
        if binding.var in run.without_rule or any(x.unbounded for x in operands):
            return Bounded(real, np.broadcast_to(np.inf, binding.var.sizes))
        return rule(run, binding, real, *operands)

    return guarded


def _unmasked(rule: Callable[..., Bounded]) -> Rule:
    """From `rule(model, real, x)`, for a step that cannot take a mask."""
    return _computing(lambda run, binding, real, x: rule(run.model(binding), real, x.unmasked()))


@_computing
def _softmax(run: Propagation, binding: Binding, real: Interval, scores: Bounded) -> Bounded:
    if scores.masked is not None and run.profile.fails_at_masked_start(binding.source.op_type):
        scores = replace(scores, error=np.where(scores.masked[..., :1], np.inf, scores.error))
    return softmax(run.model(binding), real, scores, binding.var in run.tightening.tightened)


def _elementwise(run: Propagation, binding: Binding, real: Interval, *operands: Bounded) -> Bounded:
    unmasked = [x.unmasked() for x in operands]
    return elementwise(binding.op, run.model(binding), real, unmasked)


def _add(run: Propagation, binding: Binding, real: Interval, a: Bounded, b: Bounded) -> Bounded:
    masks = binding.var in run.fault_rules.masking and (a.masked is not None or b.masked is not None)
    return (_beside_masks if masks else _elementwise)(run, binding, real, a, b)


def _beside_masks(run: Propagation, binding: Binding, real: Interval, *operands: Bounded) -> Bounded:
    """A sum or a cast is minus infinity wherever an operand is. Elsewhere it is as usual, so put zeros in the masks."""
    masked = np.broadcast_to(operands[0].mask | operands[-1].mask, real.shape)
    zeroed = [replace(x, real=ZERO.where(x.mask, x.real), masked=None) for x in operands]
    result = elementwise(binding.op, run.model(binding), ZERO.where(masked, real), zeroed)
    return replace(result, real=real, masked=masked)


def _matmul(run: Propagation, binding: Binding, real: Interval, a: Bounded, b: Bounded) -> Bounded:
    """A bias counts here if it is known by now, and its addition is the only reader. Else it counts there."""
    biases, term = biases_of(run.program, binding), None
    if biases and biases[0].exclusive and biases[0].constant in run.values:
        only = biases.pop()
        term = as_term(run.values[only.constant])
        if only.addition.var.sizes != binding.var.sizes:
            term = term.moved(lambda x: np.broadcast_to(x, only.addition.var.sizes).reshape(binding.var.sizes))
    result, sums = reductions.matmul(
        run.model(binding), real, a.unmasked(), b.unmasked(), term, binding.params.get("split")
    )
    for bias in biases:
        run.biases.setdefault(bias.addition, []).append((bias, sums))
    return result


RULES: dict[str, Rule] = dict.fromkeys(TAYLOR, _computing(_elementwise))
RULES |= dict.fromkeys(primitives_with("movement"), lambda run, binding, *operands: moves.moved(binding, operands))
RULES |= {
    "input": _input,
    "constant": _constant,
    "literal": _literal,
    "gather": lambda run, binding, x, indices: moves.moved(binding, [x], indices),
    "select": lambda run, binding, *operands: moves.selected(run.reals[binding.var], *operands),
    "cast": _cast,
    "add": _computing(_add),
    "floor": _unmasked(floor),
    "less": _compared,
    "equal": _compared,
    "is_nan": _decision(decisions.tested_for_nan),
    "argmax": _decision(decisions.greatest),
    "matmul": _computing(_matmul),
    "sum": _unmasked(reductions.total),
    "cumsum": _unmasked(partial(reductions.total, running=True)),
    "reduce_max": _computing(lambda run, binding, real, x: reductions.row_maximum(run.model(binding), real, x)),
}
"""For every primitive that can read or give floats. `DECIDED` has the rules for integers and booleans."""
