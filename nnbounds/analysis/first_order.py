"""The effect of each rounding on the outputs, to first order. These are estimates, and nothing here is a bound.

A step's local error is its pinned result less the exact result for the same pinned operands. Its effect is that
error times the step's adjoint, which is taken in float64 along the pinned run.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from nnbounds.arith.balls.algebra import sub
from nnbounds.arith.balls.tensor import limbs_for
from nnbounds.arith.rational.ieee import rounded_literal
from nnbounds.arith.reals import Reals
from nnbounds.backends.discrete import DISCRETE
from nnbounds.backends.movement import MOVES
from nnbounds.backends.pinned import PINNED
from nnbounds.backends.real import enclosed, real_rules
from nnbounds.ir.differentiate import differentiate
from nnbounds.ir.evaluate import evaluate
from nnbounds.ir.program import Binding, Program, Var
from nnbounds.semantics.formats import FLOAT64, FORMATS, is_float

_SEED = "\0"
"""Keeps the name of a seed apart from those of the inputs."""
_LIMBS = limbs_for(128)
"""For the local errors of float64 steps, which float64 cannot see."""

_IN_FLOAT64: dict[str, Callable[..., np.ndarray]] = {
    **{op: getattr(np, op) for op in ("abs", "floor", "sqrt", "exp", "log", "tanh", "sin", "cos", "add", "matmul")},
    **{"neg": np.negative, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "pow": np.power},
    **{"max": np.maximum, "min": np.minimum, "select": np.where, "cast": np.asarray},
    "erf": np.vectorize(math.erf, otypes=[np.float64]),
    "fma": lambda a, b, c: a * b + c,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "sum": partial(np.sum, axis=-1, keepdims=True),
    "cumsum": partial(np.cumsum, axis=-1),
    "reduce_max": partial(np.max, axis=-1, keepdims=True),
}
"""For each primitive that computes floats from its operands."""


@dataclass(frozen=True)
class Effect:
    """Of one step's roundings on Σ seed × output."""

    total: float
    energy: float
    """The sum of its elements' squared effects: the variance of `total`, were their signs drawn afresh."""


def effects(
    program: Program, feeds: Mapping[str, np.ndarray], seeds: Mapping[str, np.ndarray]
) -> dict[Binding, Effect]:
    """For a lowered program that is not stacked. `seeds` weigh the elements of some of its float outputs.

    An element whose error or adjoint is not finite, as at a mask, counts as 0.
    """
    values: dict[Var, np.ndarray] = {}
    evaluate(program, PINNED, feeds, lambda binding, operands, result: values.update({binding.var: result}))
    steps = {str(at): binding for at, binding in enumerate(program.bindings) if _rounds(binding)}
    backward = differentiate(
        program, {_SEED + name: program.outputs[name] for name in seeds}, {key: step.var for key, step in steps.items()}
    )
    waiting: dict[Var, list[Binding]] = {}
    for key, adjoint in backward.outputs.items():
        waiting.setdefault(adjoint, []).append(steps[key])
    found: dict[Binding, Effect] = {}

    def rule(binding: Binding, *operands: np.ndarray) -> np.ndarray | None:
        result = operands[0] if binding.op == "input" else _in_float64(binding, operands)
        for step in waiting.get(binding.var, ()):
            found[step] = _effect(result, _local_error(step, [values[x] for x in step.args], values[step.var]))
        # The adjoints of all the weights would take twice the memory of the model.
        return result if backward.uses[binding.var] else None

    rules = dict.fromkeys((*MOVES, *DISCRETE, *_IN_FLOAT64, "literal"), rule)
    with np.errstate(all="ignore"):
        evaluate(backward, rules, {_SEED + name: x for name, x in seeds.items()}, known=values)
    return {step: found[step] for step in steps.values()}


def _rounds(binding: Binding) -> bool:
    if binding.primitive.exact or not is_float(binding.var.dtype):
        return False
    widens = binding.op == "cast" and is_float(binding.args[0].dtype)
    return not (widens and FORMATS[binding.var.dtype].holds(FORMATS[binding.args[0].dtype]))


def _in_float64(binding: Binding, operands: Sequence[np.ndarray]) -> np.ndarray:
    if binding.primitive.movement:
        return MOVES[binding.op](binding, *operands)
    if not is_float(binding.var.dtype):
        return DISCRETE[binding.op](binding, *operands)
    if binding.op == "constant":
        return np.asarray(binding.params["value"], np.float64)
    if binding.op == "literal":
        return np.array(rounded_literal(binding.params["name"], FLOAT64))
    return np.asarray(_IN_FLOAT64[binding.op](*(np.asarray(x, np.float64) for x in operands)))


def _local_error(step: Binding, operands: Sequence[np.ndarray], result: np.ndarray) -> np.ndarray:
    if step.var.dtype != FLOAT64.dtype or step.op == "cast":
        return result - _in_float64(step, operands)
    real = enclosed(real_rules(lambda binding: _LIMBS)[step.op](step, *operands))
    lower, upper = sub(Reals.exactly(np.array(result)).balls, real.balls, _LIMBS).bounds().outward()
    return np.where(np.isfinite(result) & np.isfinite(upper - lower), lower / 2 + upper / 2, 0)


def _effect(adjoint: np.ndarray, error: np.ndarray) -> Effect:
    terms = np.ravel(adjoint * error)
    terms[~np.isfinite(terms)] = 0
    return Effect(float(terms.sum()), float(terms @ terms))
