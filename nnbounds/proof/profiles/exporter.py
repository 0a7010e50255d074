"""`export --to smtlib` for a profile: the lemmas, each claim given the checker's ranges, and each witness in full.

The ranges are hypotheses. No file proves them: that is left to `check`, and the export's README says so.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from flint import arb

from nnbounds.proof.arb.claims import OutputJudge
from nnbounds.proof.arb.scalars import Real
from nnbounds.proof.common.deadline import Deadline
from nnbounds.proof.common.findings import Finding, Obligation
from nnbounds.proof.common.functions import working_precision
from nnbounds.proof.common.subject import Case, Subject
from nnbounds.proof.profiles import witness
from nnbounds.proof.profiles.checker import (
    BITS,
    Evidence,
    evidence,
    masked_outputs,
    uncovered_claims,
    universal_claims,
    unmet_gates,
)
from nnbounds.proof.profiles.forms import NoAffineForm
from nnbounds.proof.profiles.lemmas import lemmas
from nnbounds.proof.profiles.members import Ends
from nnbounds.proof.smt.exporter import chain_files, recorded, set_files
from nnbounds.proof.smt.statement import Statement, files
from nnbounds.proof.smt.terms import all_of, any_of, first_maximum, rational

_README = """\
These files are for a certificate about a family of runtimes. They do NOT prove it alone.

The solver proves:
  lemmas/      the rounding and remainder rules, for all values;
  input-N/     each bound, the tolerance and the argmax, from hypotheses that give a range for each element of each
               output, in every member (x) and in the reals (r);
  witness/     for a refutation, every step and claim of the pinned run that is its witness.

Left to `nnbounds check`, which computes them outside the solver:
  - those ranges, that no member meets a fault, and that the ranges give the top k and the cosine;
  - that the pinned run is a member;
  - each input's count of correct labels, the structure, the profile's settings, and the status.
A file whose title begins "recorded" only holds the outcome of that computation, as true or false.
"""


def obligations(subject: Subject, cases: Sequence[Case]) -> Iterator[Obligation]:
    yield Obligation("README.txt", _README, "readme")
    yield from files("lemmas", lemmas(cases))
    witnesses, tallies = [], []
    for case, found in evidence(cases, Deadline()):
        with working_precision(BITS):
            statements = list(_statements(case, found))
            tallies.append(OutputJudge(case, found.run.outputs, found.real).tally())
        yield from files(f"input-{case.index}", statements, case.index)
        if witness.needs_a_witness(case):
            witnesses.append(_as_pinned(case, found))
    if witnesses:
        yield from chain_files(witnesses, "witness/")
    yield from set_files(subject, tallies, "profile")


def _as_pinned(case: Case, found: Evidence) -> Case:
    """The claims that need a witness, and the pinned run's own facts in place of the others."""
    result = replace(witness.about_some_member(case).result, outputs_finite=found.run.outputs_finite)
    if not witness.claims_a_fault(case):
        result = replace(result, verdict=found.run.verdict, first_fault=found.run.first_fault)
    return replace(case, result=result, labels=None, claims=replace(case.claims, float_side=case.claims.kernels))


def _statements(case: Case, found: Evidence) -> Iterator[Statement]:
    made = universal_claims(case)
    problems = [
        *witness.fault_problems(case, found.run, found.outside),
        *witness.unwitnessed(case, found.outside),
        *uncovered_claims(case),
    ]
    if isinstance(found.ends, NoAffineForm):
        yield from recorded([], problems + [Finding(case.index, "unknown", claim) for claim in made])
        return
    computed = [claim for claim in made if claim in ("verdict", "outputs_finite", "top_k_stable", "cosine_met")]
    yield from recorded(
        computed, [*problems, *masked_outputs(case, found.ends), *unmet_gates(case, found.ends, found.real)]
    )
    ranges = _Ranges.of(case, found, found.ends)
    for claim in made:
        if claim not in computed:
            title, goals = f"the claim {claim}, given the checker's ranges", tuple(_goals(claim, case, ranges))
            yield Statement(title, claim, goals, ranges.declarations, ranges.hypotheses, None, "QF_LRA")


@dataclass(frozen=True, eq=False)
class _Ranges:
    numbers: dict[str, np.ndarray]
    """For each output, the n of each element's variables xn and rn."""
    masks: frozenset[int]
    """Those that are minus infinity in every member and in the reals. Their variables are free."""
    declarations: tuple[str, ...]
    hypotheses: tuple[str, ...]

    @staticmethod
    def of(case: Case, found: Evidence, ends: Ends) -> "_Ranges":
        """A variable is left free where no finite range is known, so that any claim about it fails."""
        numbers, masks, hypotheses, count = {}, set(), [], 0
        for name, var in case.programs.float.outputs.items():
            real = found.real[name]
            numbers[name] = np.arange(count, count + real.size).reshape(var.sizes)
            for lower, upper, value in zip(*(np.ravel(x).tolist() for x in (*ends[name], real)), strict=True):
                hypotheses += [*_between(f"x{count}", lower, upper), *_between(f"r{count}", *_outward(value))]
                if upper == -math.inf and isinstance(value, float) and value == -math.inf:
                    masks.add(count)
                count += 1
        declarations = tuple(f"(declare-const {letter}{n} Real)" for n in range(count) for letter in "xr")
        return _Ranges(numbers, frozenset(masks), declarations, tuple(hypotheses))


def _outward(value: Real) -> tuple[float, float]:
    if not isinstance(value, arb):
        return -math.inf, math.inf
    lower, upper = float(value.lower()), float(value.upper())
    return (lower, upper) if value == lower else (math.nextafter(lower, -math.inf), math.nextafter(upper, math.inf))


def _between(variable: str, lower: float, upper: float) -> list[str]:
    known = math.isfinite(lower) and math.isfinite(upper)
    return [f"(<= {rational(lower)} {variable} {rational(upper)})"] if known else []


def _goals(claim: str, case: Case, ranges: _Ranges) -> Iterator[str]:
    if claim == "argmax_stable":
        yield from _stable_rows(case, ranges)
    else:
        for name, numbers in ranges.numbers.items():
            for n in numbers[case.counted(name)].tolist():
                if n not in ranges.masks and (limit := _limit(claim, case, name, n)):
                    yield f"(<= (- {limit}) (- x{n} r{n}) {limit})"


def _limit(claim: str, case: Case, output: str, n: int) -> str | None:
    if claim == "within_tolerance" and (tolerance := case.claims.tolerance):
        return f"(+ {rational(tolerance.atol)} (* {rational(tolerance.rtol)} (ite (< r{n} 0.0) (- r{n}) r{n})))"
    bound = case.result.output_errors[output]
    return None if bound is None else rational(bound)


def _stable_rows(case: Case, ranges: _Ranges) -> Iterator[str]:
    """In each counted row, one entry is the argmax both in the member and in the reals. A mask never is."""
    name, numbers = next(iter(ranges.numbers.items()))
    if not (numbers.ndim and numbers.shape[-1]):
        yield "false"
        return
    counted = case.counted(name)
    for place in (place for place in np.ndindex(numbers.shape[:-1]) if counted[place].any()):
        row = numbers[place][counted[place]].tolist()
        meanings = [[f"{letter}{n}" for n in row if n not in ranges.masks] for letter in "xr"]
        yield any_of(
            all_of(first_maximum(entries, at, "(< {} {})", "(>= {} {})") for entries in meanings)
            for at in range(len(meanings[0]))
        )
