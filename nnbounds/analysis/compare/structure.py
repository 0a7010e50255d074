"""Structure that a runtime's rounding could change, and the programs that result.

A profile assumes the listed structure, so this is a search for innocent explanations, and no part of a proof.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from nnbounds.backends.pinned import PINNED
from nnbounds.frontend.graph import Graph
from nnbounds.frontend.importer import import_program
from nnbounds.ir.evaluate import evaluate
from nnbounds.ir.lower import lower
from nnbounds.ir.program import Binding, Program, Var
from nnbounds.ir.structure import structure, with_constants
from nnbounds.semantics.formats import FORMATS, Arithmetic

_NUDGE = 64
"""In unit round-offs: several steps, each as inexact as `portable` lets a function be."""
_MOST_CHOICES = 5


@dataclass(frozen=True, eq=False)
class _Choice:
    """Elements that were decided on equal floats, so that a runtime changes all of them or none."""

    binding: Binding
    where: np.ndarray
    other: np.ndarray
    upward: bool


class Structures:
    def __init__(self, graph: Graph, shapes: Mapping[str, tuple[int, ...]], arithmetic: Arithmetic) -> None:
        program = import_program(graph, shapes)
        self._program, self._arithmetic = program.returning(program.outputs), arithmetic
        self._stored: dict[Var, np.ndarray] = {}
        self._choices: list[_Choice] = []
        for binding in structure(self._program):
            own = lower(self._program.returning({"": binding.var}), Arithmetic())
            self._stored[binding.var] = np.array(evaluate(own, PINNED, {})[""])
            self._choices += _choices(binding, own, self._stored[binding.var])

    @property
    def fragile(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(choice.binding.source.node for choice in self._choices))

    @property
    def exhaustive(self) -> bool:
        """Whether `variants` has every combination."""
        return len(self._choices) <= _MOST_CHOICES

    def read_by(self, span: Program) -> bool:
        """Whether a part of the lowered program reads fragile structure."""
        return any(b.op == "constant" and b.source.node in self.fragile for b in span.bindings)

    @cached_property
    def variants(self) -> list[Program]:
        """Lowered programs. If the combinations are too many, only those with every error in one direction."""
        picks = list(product((False, True), repeat=len(self._choices) * self.exhaustive))
        if not self.exhaustive:
            picks = [tuple(choice.upward == way for choice in self._choices) for way in (False, True)]
        return [self._variant(pick) for pick in picks if any(pick)]

    def _variant(self, picked: tuple[bool, ...]) -> Program:
        values = dict(self._stored)
        for choice, taken in zip(self._choices, picked, strict=True):
            var = choice.binding.var
            values[var] = np.where(choice.where & taken, choice.other, values[var])
        return lower(with_constants(self._program, values), self._arithmetic)


def _choices(binding: Binding, own: Program, stored: np.ndarray) -> Iterator[_Choice]:
    """Nudges the float nearest the decision that is made with a function or a quotient, and looks for changes.

    That is the operand of the decision itself, or of a `floor` before it.
    """
    inexact: set[Var] = set()
    sites = []
    for step in own.bindings:
        hit = [arg for arg in step.args if arg in inexact]
        if hit and (step.primitive.stepwise or step.var.dtype not in FORMATS):
            sites.append(hit[0])
        elif hit or ((step.primitive.library or step.op == "div") and step.var.dtype in FORMATS):
            inexact.add(step.var)
    for site in dict.fromkeys(sites):
        floats = evaluate(own.returning({"": site}), PINNED, {})[""]
        for sign in (1, -1):
            with np.errstate(all="ignore"):
                step_size = (
                    np.where(np.isfinite(floats), np.abs(floats), 0) * _NUDGE * FORMATS[site.dtype].unit_roundoff
                )
                nudged = np.asarray(floats + sign * step_size).astype(site.dtype)
            other = evaluate(with_constants(own, {site: nudged}), PINNED, {})[""]
            changed = np.asarray(other != stored)
            keys = floats.reshape(changed.shape) if floats.size == changed.size else np.zeros(changed.shape)
            for key in np.unique(keys[changed]):
                yield _Choice(binding, changed & (keys == key), other, sign > 0)
