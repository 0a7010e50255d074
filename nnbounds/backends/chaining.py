"""Which steps of a program a run in fixed point takes together. All of it comes from the wiring alone."""

import math
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from nnbounds.ir.patterns import RmsNorm, only_carries, origins, rms_norm_at, softmax_at
from nnbounds.ir.program import Binding, Program, Source, Var
from nnbounds.semantics.formats import is_float

_MOST_SIDE = 1024
"""Of a matrix whose spectral norm is found. That costs less than multiplying an eighth as many rows by it."""


@dataclass(frozen=True)
class Chaining:
    waiting: frozenset[Var] = frozenset()
    """Elementwise steps that may be left to their readers, which are all in one chain."""
    passed: frozenset[Var] = frozenset()
    """Steps that their one reader does better: a product that is then scaled, and a root that is divided by."""
    shifts: frozenset[Var] = frozenset()
    """Row maxima that only a softmax subtracts. Any finite numbers in their place give the same softmax."""
    norms: Mapping[Var, RmsNorm] = field(default_factory=dict)
    """The last steps of the norms that are done whole, for a product with weights. Their inner steps are passed."""
    before_norms: frozenset[Source] = frozenset()
    """The nodes whose products with weights are only added to on the way to such a norm."""

    @property
    def bits_saved(self) -> int:
        """A little less than trained models gain by ellipsoids."""
        return (7 * len(self.before_norms) + 3 * sum(norm.centred for norm in self.norms.values())) // 2


class ChainBroken(Exception):
    """A step that was left to its readers cannot be done in fixed point. The run must start again without chains."""


_KNOWN: WeakKeyDictionary[Program, Chaining] = WeakKeyDictionary()


def chaining(program: Program, shown: Container[Var] = ()) -> Chaining:
    """The values of the outputs and of `shown`, which must be the same on each call, are always computed."""
    if program not in _KNOWN:
        outputs = set(program.outputs.values())
        private = {var for var, uses in program.uses.items() if uses and var not in outputs and var not in shown}
        steps = [step for step in program.schedule if is_float(step.var.dtype) and not step.primitive.source]
        softmaxes = (found[1] for step in steps if (found := softmax_at(program, step)) and found[1] <= private)
        norms, before_norms = _norms(program, steps, private)
        passed = {step.var for step in steps if step.var in private and _is_passed(program, step)}
        _KNOWN[program] = Chaining(
            frozenset(_waiting(program, steps, private)),
            frozenset(passed.union(*(norm.inner for norm in norms.values()))),
            frozenset(var for inner in softmaxes for var in inner if program.definition[var].op == "reduce_max"),
            norms,
            frozenset(before_norms),
        )
    return _KNOWN[program]


def give_up_chains(program: Program) -> None:
    _KNOWN[program] = Chaining()


def _size(var: Var) -> int:
    return math.prod(var.sizes)


def _waiting(program: Program, steps: list[Binding], private: Container[Var]) -> Iterator[Var]:
    """A step that waits keeps its operands alive. So that this takes no more memory than the first step of the chain
    does, no other large result may come between its steps."""
    chains: dict[int, set[Var]] = {}
    for step in reversed(steps):
        var, size, is_link = step.var, _size(step.var), step.primitive.elementwise
        if is_link and var in private and all(use.var in chains.get(size, ()) for use in program.uses[var]):
            chains[size].add(var)
            yield var
        elif var in program.varying or not only_carries(step):
            chains = {own: members for own, members in chains.items() if own > 4 * size}
            chains[size] = {var} if is_link else set()
            if var in private and _is_scaled_later(program, step):
                yield var


def _norms(program: Program, steps: list[Binding], private: set[Var]) -> tuple[dict[Var, RmsNorm], set[Source]]:
    stored = frozenset(program.definition.keys() - program.varying)
    norms, products, to_weights, to_norms = {}, set(), set(), set()
    for step in reversed(steps):
        var = step.var
        if step.op == "matmul" and all(own.op == "constant" for own in origins(program, step.args[1])):
            to_weights.add(step.args[0])
            products |= {step.source} if var in to_norms and min(step.args[1].sizes[-2:]) <= _MOST_SIDE else set()
        elif var in to_weights and (norm := rms_norm_at(program, stored, step)) and norm.inner <= private:
            norms[var] = norm
            to_norms.add(norm.x)
        elif step.op in ("add", "mul", "cast", "reshape"):
            to_weights.update(step.args if var in to_weights else ())
            to_norms.update(step.args if var in to_norms and step.op != "mul" else ())
    return norms, products


def _reader(program: Program, var: Var) -> Binding | None:
    """The one step that reads the variable, if it does so once."""
    (reader, *others) = program.uses[var]
    return None if others or reader.args.count(var) > 1 else reader


def _is_scaled_later(program: Program, step: Binding) -> bool:
    """Whether it divides rows that are then multiplied by a matrix, into shorter ones: attention's weights."""
    reader = _reader(program, step.var)
    if not (step.op == "div" and reader and reader.multiply_adds and reader.args[0] is step.var):
        return False
    return step.args[0].shape == step.var.shape and step.args[1].shape[-1] == 1 and _size(reader.var) < _size(step.var)


def _is_passed(program: Program, step: Binding) -> bool:
    if not (step.op == "sqrt" or step.multiply_adds) or not (reader := _reader(program, step.var)):
        return False
    if step.op == "sqrt":
        return reader.op == "div" and reader.args[1] is step.var
    is_scaled = reader.op in ("mul", "div") and reader.args[0] is step.var and _size(reader.args[1]) == 1
    return is_scaled and _size(step.args[0]) < _size(step.var)
