"""The parts of a softmax along the last axis, and the whole."""

import math
from dataclasses import dataclass

from nnbounds.ir.patterns.tracing import Path, before_casts, behind, uniform_value
from nnbounds.ir.program import Binding, Program, Var


@dataclass(frozen=True)
class Shifted:
    """x − max(x), with no step between but reshapes of the maximum."""


@dataclass(frozen=True)
class SoftmaxSum:
    """The sum of exp(x − max(x))."""

    exp: Binding
    casts: Path


@dataclass(frozen=True)
class GuardedRowMax:
    """The row maxima of select(max(bias) = −∞, other, x + bias), as in ONNX's Attention.

    None is −∞ unless `x` or `other` has such an entry: a row that is kept has a bias that is not −∞.
    """

    x: Var
    other: Var


def shifted(program: Program, binding: Binding) -> Shifted | None:
    if binding.op != "sub":
        return None
    x, largest = binding.args
    origin, _ = behind(program, largest, lambda step: step.op == "reshape")
    is_maximum = origin.op == "reduce_max" and origin.args[0] is x and origin.var.shape == largest.shape
    return Shifted() if is_maximum else None


def subtracted_maxima(program: Program) -> set[Var]:
    """The row maxima m of each x − m."""
    subtractions = (binding for binding in program.bindings if shifted(program, binding))
    return {behind(program, step.args[1], lambda own: own.op == "reshape")[0].var for step in subtractions}


def is_softmax_exp(program: Program, binding: Binding) -> bool:
    """Whether this is exp(x − max(x)), which an online softmax may take with a running maximum."""
    return binding.op == "exp" and shifted(program, program.definition[binding.args[0]]) is not None


def softmax_sum(program: Program, total: Binding) -> SoftmaxSum | None:
    exp, casts = before_casts(program, total.args[0])
    return SoftmaxSum(exp, casts) if is_softmax_exp(program, exp) else None


def softmax_at(program: Program, binding: Binding) -> tuple[Var, set[Var]] | None:
    """The scores and the inner steps, if this ends a softmax of just five steps whose insides nothing else reads."""
    if binding.op != "div":
        return None
    weights, total = (program.definition[arg] for arg in binding.args)
    if not is_softmax_exp(program, weights) or total.op != "sum" or total.args != (weights.var,):
        return None
    scores, largest = program.definition[weights.args[0]].args
    inner = {largest, weights.args[0], weights.var, total.var}
    private = all(use.var in inner or use is binding for var in inner for use in program.uses[var])
    plain = program.definition[largest].op == "reduce_max"
    return (scores, inner) if plain and private and inner.isdisjoint(program.outputs.values()) else None


def guarded_row_max(program: Program, maximum: Binding) -> GuardedRowMax | None:
    def unranked(var: Var) -> Binding:
        return behind(program, var, _adds_leading_axes)[0]

    select, _ = before_casts(program, maximum.args[0])
    if select.op != "select":
        return None
    test, scores = unranked(select.args[0]), unranked(select.args[2])
    if (test.op, scores.op) != ("equal", "add"):
        return None
    largest = unranked(test.args[0])
    if largest.op != "reduce_max" or unranked(largest.args[0]) is not unranked(scores.args[1]):
        return None
    return GuardedRowMax(scores.args[0], select.args[1]) if uniform_value(program, test.args[1]) == -math.inf else None


def _adds_leading_axes(step: Binding) -> bool:
    return step.op == "reshape" and step.var.shape == (1,) * (step.var.rank - step.args[0].rank) + step.args[0].shape
