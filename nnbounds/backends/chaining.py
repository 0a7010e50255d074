"""Which steps of a program a run in fixed point takes together. All of it comes from the wiring alone."""

import math
from collections.abc import Container, Iterator
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from nnbounds.ir.patterns import only_carries, softmax_at
from nnbounds.ir.program import Binding, Program, Var
from nnbounds.semantics.formats import is_float


@dataclass(frozen=True)
class Chaining:
    waiting: frozenset[Var] = frozenset()
    """Elementwise steps that may be left to their readers, which are all in one chain."""
    passed: frozenset[Var] = frozenset()
    """Steps that their one reader does better: a product that is then scaled, and a root that is divided by."""
    shifts: frozenset[Var] = frozenset()
    """Row maxima that only a softmax subtracts. Any finite numbers in their place give the same softmax."""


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
        _KNOWN[program] = Chaining(
            frozenset(_waiting(program, steps, private)),
            frozenset(step.var for step in steps if step.var in private and _is_passed(program, step)),
            frozenset(var for inner in softmaxes for var in inner if program.definition[var].op == "reduce_max"),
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
