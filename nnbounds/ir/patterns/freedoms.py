"""The groups of bindings that a profile or a rule treats as a whole."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nnbounds.ir.patterns.fault_rules import fault_rules, only_carries
from nnbounds.ir.patterns.finding import Shifted, Variance, patterns
from nnbounds.ir.program import Binding, Program, Var
from nnbounds.semantics.formats import FORMATS, Format
from nnbounds.semantics.profiles import Profile


def softmax_at(program: Program, binding: Binding) -> tuple[Var, set[Var]] | None:
    """The scores and the inner steps, if this is the last step of a softmax whose insides nothing else reads."""
    if binding.op != "div":
        return None
    weights, total = (program.definition[arg] for arg in binding.args)
    if weights.op != "exp" or total.op != "sum" or total.args != (weights.var,):
        return None
    shifted = program.definition[weights.args[0]]
    if shifted.op != "sub":
        return None
    top = program.definition[shifted.args[1]]
    if top.op != "reduce_max" or top.args != shifted.args[:1]:
        return None
    inner = {top.var, shifted.var, weights.var, total.var}
    private = all(use.var in inner or use is binding for var in inner for use in program.uses[var])
    return (shifted.args[0], inner) if private and inner.isdisjoint(program.outputs.values()) else None


@dataclass(frozen=True, eq=False)
class Bias:
    """A constant that is added to a matrix product, with only casts and reshapes between."""

    constant: Var
    path: tuple[Binding, ...]
    """From the product to the operand of the addition."""
    addition: Binding
    exclusive: bool
    """Whether nothing else reads the product's elements, and each meets one element of the constant."""


def biases_of(program: Program, product: Binding) -> list[Bias]:
    found = []
    waiting: list[tuple[Binding, ...]] = [(product,)]
    while waiting:
        path = waiting.pop()
        var = path[-1].var
        private = all(len(program.uses[step.var]) == 1 for step in path)
        for use in program.uses[var]:
            if use.op in ("cast", "reshape") and only_carries(use):
                waiting.append((*path, use))
            elif use.op == "add":
                other = use.args[1] if use.args[0] is var else use.args[0]
                if other not in program.varying and other is not var:
                    found.append(Bias(other, path, use, private and use.var.shape == var.shape))
    return found


def _with_other_formula(program: Program, stored: frozenset[Var], profile: Profile) -> set[Var]:
    """The sums of variances, and the exponentials of softmaxes, that a member may take in another way."""
    if profile.variance != "one-pass" and not profile.online_softmax:
        return set()
    found = patterns(program, stored)
    steps: set[Var] = set()
    for binding in program.bindings:
        if profile.variance == "one-pass" and found.get(binding.var) == Variance():
            steps.add(binding.var)
        if profile.online_softmax and binding.op == "exp" and found.get(binding.args[0]) == Shifted():
            steps.add(binding.var)
    return steps


def without_rule(program: Program, stored: frozenset[Var], profile: Profile) -> frozenset[Var]:
    """The steps that a member may take by another formula, but that `variance_at` and `softmax_at` do not find."""
    steps = _with_other_formula(program, stored, profile)
    for binding in program.bindings if steps else ():
        if variance := variance_at(program, binding):
            steps.discard(variance[1].var)
        if softmax := softmax_at(program, binding):
            steps -= softmax[1]
    return frozenset(steps)


def bypassed(program: Program, profile: Profile) -> set[Var]:
    """The tensors that a later step may go behind, to start again from what they were computed from.

    They are the insides of a product with its bias, of an online softmax and of a one-pass variance.
    """
    if profile.rounds_as_written:
        return set()
    rearranged = _with_other_formula(program, fault_rules(program).stored, profile)
    inner: set[Var] = set()
    for binding in program.bindings:
        if binding.op == "matmul" and binding.var.dtype in FORMATS:
            for bias in biases_of(program, binding):
                inner |= {step.var for step in bias.path} | program.ancestors([bias.constant])
        elif binding.var in rearranged:
            inner |= _since_subtraction(program, binding)
        elif only_carries(binding) and binding.args[0] in inner:
            inner.add(binding.var)
    return inner


def _since_subtraction(program: Program, last: Binding) -> set[Var]:
    """For a step that is computed from x − f(x): it and what leads to it, but for x."""
    step = last
    while step.op != "sub":
        step = program.definition[step.args[0]]
    return program.ancestors([last.var]) - program.ancestors([step.args[0]])


def variance_at(program: Program, binding: Binding) -> tuple[Var, Binding, list[Format]] | None:
    """The row x, the sum of squares and the formats on the way, if this is the last step of mean((x − mean(x))²)."""
    formats: list[Format] = []

    def source(var: Var) -> Binding:
        """Looks through conversions, and through reshapes that only add or drop axes of size 1."""
        step = program.definition[var]
        while True:
            formats.extend([FORMATS[step.var.dtype]] if step.var.dtype in FORMATS else [])
            if (
                step.op not in ("cast", "reshape")
                or not only_carries(step)
                or _squeezed(step.var) != _squeezed(step.args[0])
            ):
                return step
            step = program.definition[step.args[0]]

    def averaged(step: Binding) -> Binding | None:
        if step.op != "div" or step.args[1] in program.varying or (total := source(step.args[0])).op != "sum":
            return None
        return source(total.args[0])

    square = averaged(binding)
    if square is None or not _is_square(program, square):
        return None
    centred = source(square.args[0])
    if centred.op != "sub" or averaged(source(centred.args[1])) is not source(centred.args[0]):
        return None
    return centred.args[0], source(binding.args[0]), formats


def _squeezed(var: Var) -> tuple[int, ...]:
    return tuple(size for size in var.sizes if size != 1)


def _is_square(program: Program, binding: Binding) -> bool:
    if binding.op == "pow":
        exponent = program.definition[binding.args[1]]
        while exponent.op in ("cast", "reshape", "broadcast"):
            exponent = program.definition[exponent.args[0]]
        return exponent.op == "constant" and bool(np.all(exponent.params["value"] == 2))
    return binding.op == "mul" and binding.args[0] is binding.args[1]
