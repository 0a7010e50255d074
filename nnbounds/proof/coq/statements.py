"""Inputs and their claims as the `case` and `group` of theory/Spec.v."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnbounds.ir.program import Program
from nnbounds.proof.common.subject import Case
from nnbounds.proof.coq import notation
from nnbounds.proof.coq.notation import Uncovered, as_rows, listed
from nnbounds.proof.coq.translation import Model, translate

_GROUP_COST = 2_000_000
"""In multiply-adds: a few seconds, which sets the pace of progress reports."""
_LARGEST_GROUP = 128


@dataclass(frozen=True)
class Claim:
    key: str
    """The certificate's."""
    term: str

    @property
    def affirmed(self) -> bool:
        """For a profile it is then about every member, and else about some member."""
        return not self.term.startswith("Not")


@dataclass(frozen=True, eq=False)
class Statement:
    case: Case
    claims: tuple[Claim, ...]
    labelled: int
    text: str


@dataclass(frozen=True, eq=False)
class Group:
    model: Model
    statements: Sequence[Statement]

    def definition(self, name: str) -> str:
        cases = listed((f"\n  {statement.text}" for statement in self.statements), ";")
        return f"Definition {name} : group := Group {self.model.name} {cases}.\n"


def within(atol: float, rtol: float) -> str:
    """A decimal literal stands for the nearest double, in Coq as in the certificate."""
    return f"Within {float(atol)!r}%float {float(rtol)!r}%float"


def _either(term: str, holds: bool) -> str:
    return term if holds else f"Not ({term})"


def _claims(case: Case) -> list[Claim]:
    result = case.claims
    claims = []
    if result.outputs_finite or not case.family:
        claims.append(Claim("outputs_finite", _either("OutputsFinite", result.outputs_finite)))
    for place, output in enumerate(case.float_program.outputs):
        if (bound := result.output_errors[output]) is not None:
            claims.append(Claim("output_errors", f"OutputWithin {place} ({float(bound)!r})%float"))
    if result.argmax_stable is not None:
        if not next(iter(case.float_program.outputs.values())).rank:
            raise Uncovered("the first output is a scalar, so Coq has no argmax to compare")
        claims.append(Claim("argmax_stable", _either("SameArgmax", result.argmax_stable)))
    if case.tolerance and result.within_tolerance is not None:
        tolerance = within(case.tolerance.atol, case.tolerance.rtol)
        claims.append(Claim("within_tolerance", _either(tolerance, result.within_tolerance)))
    return claims


def _padded(case: Case) -> list[str]:
    return [output for output in case.float_program.outputs if case.padding and output in case.padding.axes]


def _labels(case: Case) -> list[tuple[int, int]]:
    counted = as_rows(case.counted(next(iter(case.float_program.outputs))))
    if (counted.any(-1) != counted.all(-1)).any() and counted.size:
        raise Uncovered("Coq proofs do not cover padding along the last axis of the first output")
    if case.labels is None:
        return []
    return [(row, label) for row, label in enumerate(case.labels.ravel().tolist()) if counted[row, 0]]


def statement(case: Case) -> Statement:
    if case.claims.verdict != "finite" or case.claims.first_fault is not None:
        raise Uncovered("Coq proofs cover only runs without a fault")
    if None in case.claims.output_errors.values():
        raise Uncovered("Coq proofs cover only inputs that have a bound")
    arrays = [np.asarray(case.float_feeds[name]) for name in case.float_program.inputs] + list(
        map(case.counted, _padded(case))
    )
    claims, labels = _claims(case), _labels(case)
    fields = (map(notation.tensor, arrays), (claim.term for claim in claims), map(str, labels))
    text = f"{notation.comment(str(case.index))} Case {' '.join(map(listed, fields))}"
    return Statement(case, tuple(claims), len(labels), text)


def by_program(statements: Sequence[Statement]) -> list[list[Statement]]:
    """Inputs of one shape share a program."""
    shared: dict[Program, list[Statement]] = {}
    for entry in statements:
        shared.setdefault(entry.case.float_program, []).append(entry)
    return list(shared.values())


def groups(statements: Sequence[Statement], name: str) -> list[Group]:
    """For statements about one program, which gets this name."""
    first = statements[0].case
    model = translate(first.float_program, name, frozenset(_padded(first)), first.family)
    size = min(max(_GROUP_COST // max(model.cost, 1), 1), _LARGEST_GROUP)
    return [Group(model, statements[at : at + size]) for at in range(0, len(statements), size)]
