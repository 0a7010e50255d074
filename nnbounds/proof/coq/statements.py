"""Inputs and their claims as the `case` and `group` of theory/Spec.v."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from nnbounds.ir.program import Program
from nnbounds.proof.common.subject import Case
from nnbounds.proof.coq import notation, plans
from nnbounds.proof.coq.listing import WeightNames
from nnbounds.proof.coq.notation import Uncovered, as_rows, listed
from nnbounds.proof.coq.rules import FORMAT_NAMES
from nnbounds.proof.coq.tables import indices_in_use
from nnbounds.proof.coq.translation import Signature, Translation, nothing, translate
from nnbounds.semantics.formats import FLOAT64, FORMATS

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
    signature: Signature
    claims: tuple[Claim, ...]
    labelled: int
    arrays: tuple[np.ndarray, ...]
    """What Coq's programs are fed."""
    text: str

    @property
    def faulty(self) -> bool:
        """Then all that Coq states is that the float run has a fault."""
        return is_faulty(self.case)


@dataclass(frozen=True, eq=False)
class Group:
    float: Translation
    real: Translation
    statements: Sequence[Statement]

    def plan(self, summing_up: bool = False) -> str:
        programs = self.statements[0].case.programs
        return plans.plan(programs.real, programs.float, summing_up)

    def definition(self, name: str) -> str:
        cases = listed((f"\n  {statement.text}" for statement in self.statements), ";")
        return f"Definition {name} : group := Group {self.float.against(self.real)} {cases}.\n"


def is_faulty(case: Case) -> bool:
    return case.result.verdict in ("overflow", "nan") and not case.claims.profile


def within(atol: float, rtol: float) -> str:
    """A decimal literal stands for the nearest double, in Coq as in the certificate."""
    return f"Within {float(atol)!r}%float {float(rtol)!r}%float"


def _either(term: str, holds: bool) -> str:
    return term if holds else f"Not ({term})"


def _claims(case: Case, signature: Signature) -> list[Claim]:
    result = case.result
    claims = []
    if signature.ragged:
        if not result.outputs_finite:
            raise Uncovered("Coq proofs do not cover a mask in an output, with padding along the last axis")
    elif result.outputs_finite or not case.claims.profile:
        claims.append(Claim("outputs_finite", _either("OutputsFinite", result.outputs_finite)))
    if case.claims.faults_only:
        return claims
    for place, output in enumerate(case.programs.float.outputs):
        if (bound := result.output_errors[output]) is not None:
            claims.append(Claim("output_errors", f"OutputWithin {place} ({float(bound)!r})%float"))
    if result.argmax_stable is not None:
        if not next(iter(case.programs.float.outputs.values())).rank:
            raise Uncovered("the first output is a scalar, so Coq has no argmax to compare")
        claims.append(Claim("argmax_stable", _either("SameArgmax", result.argmax_stable)))
    if case.claims.top_k and result.top_k_stable is not None:
        claims.append(Claim("top_k_stable", _top(case, case.claims.top_k, result.top_k_stable)))
    if case.claims.tolerance and result.within_tolerance is not None:
        tolerance = within(case.claims.tolerance.atol, case.claims.tolerance.rtol)
        claims.append(Claim("within_tolerance", _either(tolerance, result.within_tolerance)))
    if not case.claims.profile:
        claims += [Claim("tight", _tightness(case, output, bound)) for output, bound in case.tight_errors.items()]
    return claims


def _top(case: Case, k: int, stable: bool) -> str:
    """A row with no more than k counted entries has nothing to decide."""
    counted = _counted_rows(case)
    if counted.shape[1] <= k:
        raise Uncovered(f"the first output has no more than {k} classes, so Coq has no top {k} to compare")
    return f"{'SameTop' if stable else 'OtherTop'} {k} {listed(map(str, np.flatnonzero(counted.sum(1) > k).tolist()))}"


def _tightness(case: Case, output: str, bound: float | None) -> str:
    """No bound is tight only where there is none to give."""
    outputs = case.programs.float.outputs
    place, format = list(outputs).index(output), FORMATS.get(outputs[output].dtype, FLOAT64)
    if bound is None:
        return f"Not (OutputWithin {place} 0x1p1023%float)"
    if format not in FORMAT_NAMES:
        raise Uncovered(f"Coq proofs do not cover the tightness of an output in {format.name}")
    return f"Tight {place} {FORMAT_NAMES[format]} ({float(bound)!r})%float"


def _signature(case: Case) -> Signature:
    """The theorem is about the values as given, so that it covers their rounding by the float side."""
    names = {**case.programs.real.inputs, **case.programs.float.inputs}
    feeds = {name: np.asarray(case.real_feeds[name]) for name in names}
    outputs = tuple(case.programs.float.outputs)
    padded = tuple(output for output in outputs if case.claims.padding and output in case.claims.padding.axes)
    counted = _counted_rows(case)
    ragged = bool(counted.size and (counted.any(1) != counted.all(1)).any())
    inputs = tuple((name, x.dtype, x.shape) for name, x in feeds.items())
    return Signature(inputs, outputs) if is_faulty(case) else Signature(inputs, outputs, padded, ragged)


def _counted_rows(case: Case) -> np.ndarray:
    return as_rows(case.counted(next(iter(case.programs.float.outputs))))


def _labels(case: Case) -> list[tuple[int, int]]:
    if case.labels is None:
        return []
    counted = _counted_rows(case)
    return [(row, label) for row, label in enumerate(case.labels.ravel().tolist()) if counted[row].any()]


def statement(case: Case) -> Statement:
    faulty = is_faulty(case)
    if not faulty and (case.result.verdict != "finite" or case.result.first_fault is not None):
        raise Uncovered("Coq proves a fault only of one run, and only if the certificate names its kind")
    if not (faulty or case.claims.faults_only) and None in case.result.output_errors.values():
        raise Uncovered("Coq proofs cover only inputs that have a bound")
    signature = _signature(case)
    arrays = [np.asarray(case.real_feeds[name]) for name, _, _ in signature.inputs]
    arrays += map(case.counted, signature.padded)
    claims, labels = ([], []) if faulty else (_claims(case, signature), _labels(case))
    fields = (map(notation.tensor, arrays), (claim.term for claim in claims), map(str, labels))
    text = f"{notation.comment(str(case.index))} Case {' '.join(map(listed, fields))}"
    return Statement(case, signature, tuple(claims), len(labels), tuple(arrays), text)


def by_real_program(statements: Sequence[Statement]) -> list[list[Statement]]:
    """Inputs of one shape share a real program. Their float programs may differ, as recorded outputs do.

    Those with a fault are kept apart from the others.
    """
    shared: dict[tuple[Program, Signature, bool], list[Statement]] = {}
    for entry in statements:
        shared.setdefault((entry.case.programs.real, entry.signature, entry.faulty), []).append(entry)
    return list(shared.values())


def groups(statements: Sequence[Statement], name: str, written: WeightNames) -> list[Group]:
    """For one list from `by_real_program`, in its order. A program that is on both sides is written once."""
    first, signature = statements[0].case, statements[0].signature

    def side(program: Program, name: str, feeds: Iterable[Mapping[str, np.ndarray]]) -> Translation:
        in_use = indices_in_use(program, feeds)
        return translate(program, name, signature, first.claims.profile, written=written, in_use=in_use)

    translated, found = dict[Program, Translation](), list[Group]()
    if statements[0].faulty or (first.claims.faults_only and not first.claims.profile):
        real, float_name = nothing(f"{name}_real", len(statements[0].arrays)), name
    else:
        real = side(first.programs.real, name, (entry.case.real_feeds for entry in statements))
        translated[first.programs.real], float_name = real, f"{name}_float"
    for program, run in groupby(statements, lambda entry: entry.case.programs.float):
        if program not in translated:
            feeds = (entry.case.float_feeds for entry in statements if entry.case.programs.float is program)
            translated[program] = side(program, f"{float_name}_{len(translated)}" if found else float_name, feeds)
        entries, cost = list(run), max(translated[program].cost, real.cost, 1)
        size = min(max(_GROUP_COST // cost, 1), _LARGEST_GROUP)
        found += [Group(translated[program], real, entries[at : at + size]) for at in range(0, len(entries), size)]
    return found


def translations(parts: Sequence[Group]) -> list[Translation]:
    """Each once, and after those whose weights it may name."""
    return list(dict.fromkeys(side for part in parts for side in (part.real, part.float)))
