"""The effect of each rounding on the outputs, to first order. These are estimates, and nothing here is a bound.

A step's local error is its pinned result less the exact result for the same pinned operands. Its effect is that
error times the step's adjoint, which is taken in float64 along the pinned run.

Two different programs have only some tensors in common. There the local error of such a tensor is its float value less
what the real program makes of the float values of those before it, so it holds changed weights and clipping too.
"""

import math
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace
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
from nnbounds.certificate.claims import MASKED_BELOW
from nnbounds.ir.differentiate import differentiate
from nnbounds.ir.evaluate import evaluate
from nnbounds.ir.matching import matched_tensors
from nnbounds.ir.patterns import may_round
from nnbounds.ir.program import Binding, Program, ProgramPair, Var
from nnbounds.semantics.formats import FLOAT64, is_float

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
_PRIMITIVES = (*MOVES, *DISCRETE, *_IN_FLOAT64, "literal")


@dataclass(frozen=True)
class Effect:
    """Of one step's roundings on Σ seed × output."""

    total: float
    energy: float
    """The sum of its elements' squared effects: the variance of `total`, were their signs drawn afresh."""
    change: float | None = None
    """Between two programs: the norm of the local error, over that of the tensor. Masks are left out."""


def effects(
    program: Program, feeds: Mapping[str, np.ndarray], seeds: Mapping[str, np.ndarray]
) -> dict[Binding, Effect]:
    """For a lowered program that is not stacked. `seeds` weigh the elements of some of its float outputs.

    An element whose error or adjoint is not finite, as at a mask, counts as 0.
    """
    values: dict[Var, np.ndarray] = {}
    evaluate(program, PINNED, feeds, lambda binding, operands, result: values.update({binding.var: result}))

    def effect(step: Binding, adjoint: np.ndarray) -> Effect:
        return _effect(adjoint, _local_error(step, [values[x] for x in step.args], values[step.var]))

    return _swept(program, values, seeds, list(filter(may_round, program.bindings)), effect)


def effects_between(
    pair: ProgramPair,
    float_feeds: Mapping[str, np.ndarray],
    real_feeds: Mapping[str, np.ndarray],
    seeds: Mapping[str, np.ndarray],
) -> dict[Binding, Effect]:
    """For each step of the real program that gives a tensor which the float program has too.

    The two runs may be far apart, so adjoints are taken halfway between them, which is right to second order.
    """
    matched = matched_tensors(pair.float, pair.real)
    wanted = {str(at): var for at, var in enumerate(matched.values())}
    floats = dict(zip(matched, evaluate(pair.float.returning(wanted), PINNED, float_feeds).values(), strict=True))
    exact: dict[Var, np.ndarray] = {}
    local: dict[Var, np.ndarray] = {}

    def keep(var: Var, value: np.ndarray) -> np.ndarray:
        exact[var] = value
        return value

    def follow_floats(var: Var, value: np.ndarray) -> np.ndarray:
        local[var] = value
        return floats[var].astype(np.float64)

    def halfway(var: Var, value: np.ndarray) -> np.ndarray:
        return floats[var].astype(np.float64) / 2 + exact[var] / 2

    def effect(step: Binding, adjoint: np.ndarray) -> Effect:
        own, expected = floats[step.var].astype(np.float64), local[step.var]
        return replace(_effect(adjoint, own - expected), change=_change(own, expected))

    _steered(pair.real, real_feeds, matched, keep)
    _steered(pair.real, real_feeds, matched, follow_floats)
    values = _steered(pair.real, real_feeds, matched, halfway)
    return _swept(pair.real, values, seeds, [step for step in pair.real.bindings if step.var in matched], effect)


def _steered(
    program: Program,
    feeds: Mapping[str, np.ndarray],
    tensors: Container[Var],
    steer: Callable[[Var, np.ndarray], np.ndarray],
) -> dict[Var, np.ndarray]:
    """The values that depend on the input, in a float64 run that goes on from what `steer` makes of each tensor."""
    values: dict[Var, np.ndarray] = {}

    def rule(binding: Binding, *operands: np.ndarray) -> np.ndarray:
        result = operands[0] if binding.op == "input" else _in_float64(binding, operands)
        if binding.var in tensors:
            result = steer(binding.var, np.asarray(result, np.float64))
        if binding.var in program.varying:
            values[binding.var] = result
        return result

    with np.errstate(all="ignore"):
        evaluate(program, dict.fromkeys(_PRIMITIVES, rule), feeds)
    return values


def _swept(
    program: Program,
    values: Mapping[Var, np.ndarray],
    seeds: Mapping[str, np.ndarray],
    steps: Sequence[Binding],
    effect: Callable[[Binding, np.ndarray], Effect],
) -> dict[Binding, Effect]:
    """What `effect` makes of each step and its adjoint, at these values of the program."""
    wanted = {str(at): step.var for at, step in enumerate(steps)}
    backward = differentiate(program, {_SEED + name: program.outputs[name] for name in seeds}, wanted)
    waiting: dict[Var, list[Binding]] = {}
    for key, adjoint in backward.outputs.items():
        waiting.setdefault(adjoint, []).append(steps[int(key)])
    found: dict[Binding, Effect] = {}

    def rule(binding: Binding, *operands: np.ndarray) -> np.ndarray | None:
        result = operands[0] if binding.op == "input" else _in_float64(binding, operands)
        for step in waiting.get(binding.var, ()):
            found[step] = effect(step, result)
        # The adjoints of all the weights would take twice the memory of the model.
        return result if backward.uses[binding.var] else None

    with np.errstate(all="ignore"):
        feeds = {_SEED + name: x for name, x in seeds.items()}
        evaluate(backward, dict.fromkeys(_PRIMITIVES, rule), feeds, known=values)
    return {step: found[step] for step in steps}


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


def _change(own: np.ndarray, expected: np.ndarray) -> float:
    """The larger of the two norms is the tensor's, so this is at most 2."""
    counted = np.isfinite(own) & np.isfinite(expected) & (expected >= MASKED_BELOW)
    own, expected = own[counted], expected[counted]
    unit = max(np.abs(own).max(initial=0), np.abs(expected).max(initial=0))
    if not unit:
        return 0.0
    own, expected = own / unit, expected / unit
    return float(np.linalg.norm(own - expected) / max(np.linalg.norm(own), np.linalg.norm(expected)))
