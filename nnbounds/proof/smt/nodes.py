"""`--nodes`: the steps of some nodes, cut out of the chain. No claim of a certificate follows from them.

What they read from other nodes is taken as given: its bits from the replay, and its enclosures from Arb.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nnbounds.errors import UsageError
from nnbounds.ir.kept import matching_sources
from nnbounds.ir.program import Binding, Program, ProgramPair, Var
from nnbounds.proof.arb.checker import precisions
from nnbounds.proof.arb.scalars import Real
from nnbounds.proof.arb.tensors import real_outputs
from nnbounds.proof.common.deadline import Deadline
from nnbounds.proof.common.functions import working_precision
from nnbounds.proof.common.replay import replay
from nnbounds.proof.common.subject import Case
from nnbounds.proof.smt import witnesses
from nnbounds.proof.smt.chain import PRECISIONS, is_given, step_statements
from nnbounds.proof.smt.cost import MOST_FOR_ONE_INPUT, of_steps
from nnbounds.proof.smt.statement import Statement
from nnbounds.proof.smt.terms import ANYTHING, FINITE, Enclosure, objects
from nnbounds.semantics.formats import is_float
from nnbounds.wording import counted

_BITS = PRECISIONS[0]


@dataclass(frozen=True, eq=False)
class _Part:
    """The chosen steps of one side's program."""

    program: Program
    steps: Mapping[int, Binding]
    """By their places in it."""
    given: tuple[Var, ...]

    @staticmethod
    def of(program: Program, pattern: str) -> "_Part":
        sources = matching_sources(program, pattern, "nodes")
        steps = {at: binding for at, binding in enumerate(program.bindings) if binding.source in sources}
        made = {binding.var for binding in steps.values()}
        read = dict.fromkeys(arg for binding in steps.values() for arg in binding.args)
        return _Part(program, steps, tuple(var for var in read if var not in made))

    @property
    def cost(self) -> int:
        return of_steps(self.steps.values()) + sum(math.prod(var.sizes) for var in self.given)

    def computing(self, variables: Sequence[Var]) -> Program:
        return self.program.returning({str(at): var for at, var in enumerate(variables)})


def _computing(parts: Iterable[_Part]) -> dict[str, None]:
    """The nodes that have a step to prove. One whose result is structure has none: it has become a constant."""
    steps = (step for part in parts for step in part.steps.values())
    return dict.fromkeys(step.source.node for step in steps if not (step.primitive.movement or is_given(step)))


class ChosenNodes:
    """Those whose name, module path or operator type holds a match. Raises `UsageError` if none or too many do."""

    def __init__(self, cases: Sequence[Case], pattern: str) -> None:
        self._parts: dict[ProgramPair, tuple[_Part, _Part]] = {}
        for case in cases:
            if case.programs not in self._parts:
                floats, reals = (_Part.of(program, pattern) for program in (case.programs.float, case.programs.real))
                self._parts[case.programs] = (
                    floats,
                    replace(reals, steps={}, given=()) if case.claims.faults_only else reals,
                )
        steps = [step for pair in self._parts.values() for part in pair for step in part.steps.values()]
        if not steps:
            raise UsageError(
                f"the nodes pattern {pattern!r} matches no node that an output needs: `inspect` lists them"
            )
        floats_named, reals_named = (_computing(side) for side in zip(*self._parts.values(), strict=True))
        self.names = tuple(floats_named | reals_named)
        if not self.names:
            raise UsageError(
                f"the nodes that match {pattern!r} only move elements or give constants, so they have no step to prove"
            )
        self.in_words = counted(len(self.names), "node")
        if floats_named.keys() != reals_named.keys():  # the two meanings are of two graphs, or one is not claimed
            self.in_words += f" ({len(floats_named):,} in the float run and {len(reals_named):,} in the real meaning)"
        units = max((floats.cost + reals.cost) // 2 for floats, reals in self._parts.values())
        if units > MOST_FOR_ONE_INPUT:
            raise UsageError(
                f"the nodes that match {pattern!r} need about {units:,} solver operations for an input, "
                f"and the limit is {MOST_FOR_ONE_INPUT:,}: choose fewer, or certify a shorter input"
            )

    def steps(self, case: Case) -> int:
        """How many lists `statements` gives."""
        return sum(len(part.steps) for part in self._parts[case.programs])

    def statements(self, case: Case, deadline: Deadline) -> Iterator[list[Statement]]:
        """For each step in turn, so that the text of only one is held."""
        floats, reals = self._parts[case.programs]
        for part, bits, given in ((floats, None, _given_floats), (reals, _BITS, _given_reals)):
            values = given(part, case, deadline)
            for at, binding in part.steps.items():
                yield list(step_statements(case, at, binding, values, bits, deadline))


def _given_floats(part: _Part, case: Case, deadline: Deadline) -> dict[Var, np.ndarray]:
    found = replay(part.computing(part.given), case.float_feeds, lambda *step: deadline.require_time())
    return {var: np.asarray(x) for var, x in zip(part.given, found.values(), strict=True)}


def _given_reals(part: _Part, case: Case, deadline: Deadline) -> dict[Var, np.ndarray]:
    """Weights are many, and need no ball."""
    values, computed = {}, []
    for var in part.given:
        source = part.program.definition[var]
        if source.op == "constant" and is_float(var.dtype):
            stored = source.params["value"].astype(np.float64).ravel().tolist()
            values[var] = objects(map(_enclosure, stored), var.sizes)
        else:
            computed.append(var)
    with working_precision(next(precisions(part.program))):
        found = real_outputs(replace(case, programs=ProgramPair.of(part.computing(computed))), deadline)
        for var, balls in zip(computed, found.values(), strict=True):
            values[var] = objects(map(_enclosure if is_float(var.dtype) else _integer, balls.flat), var.sizes)
    return values


def _enclosure(x: Real) -> Enclosure:
    if x is None:
        return Enclosure(ANYTHING)
    if isinstance(x, float):
        return witnesses.ENCLOSURES["read"](1 << _BITS, x)
    scaled = x * (1 << _BITS)
    if not scaled.abs_upper() < 1 << PRECISIONS[-1]:
        return Enclosure(ANYTHING)
    lower, upper = _integer(scaled.lower().floor()), _integer(scaled.upper().ceil())
    return Enclosure(ANYTHING) if lower is None or upper is None else Enclosure(FINITE, lower, upper)


def _integer(x: Real) -> int | None:
    whole = None if x is None or isinstance(x, float) else x.unique_fmpz()
    return None if whole is None else int(whole)
