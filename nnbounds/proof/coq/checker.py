"""`check --with coq`: Coq runs the library's checker on each input, and proves that its report is true."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from nnbounds.proof.arb import checker as arb
from nnbounds.proof.common.deadline import Deadline
from nnbounds.proof.common.faults import judged_run
from nnbounds.proof.common.findings import Basis, Finding, Tally
from nnbounds.proof.common.membership import outside
from nnbounds.proof.common.subject import Case
from nnbounds.proof.coq import library, members, segments
from nnbounds.proof.coq.folder import HINTS, SEGMENT, file
from nnbounds.proof.coq.matrices import Matrix
from nnbounds.proof.coq.notation import Uncovered
from nnbounds.proof.coq.statements import Group, Statement, by_real_program, groups, statement, translations
from nnbounds.proof.coq.translation import Translation
from nnbounds.proof.profiles import witness

_TRUSTED = (library.TRUSTED, "the definitions in Spec.v and Packed.v, and the translation of the program into them")
_BASIS = Basis(
    proved=("by Coq: no fault, the bounds and their tightness, the tolerance, the ranks and the labels, as claimed",),
    trusted=_TRUSTED,
)
_OF_NO_FAULT = Basis(proved=("by Coq: the float run meets no fault",), trusted=_TRUSTED)
_OF_A_FAULT = Basis(
    proved=("by Coq: each run that is said to have a fault has one. All else about those inputs is recomputed",),
    trusted=_TRUSTED,
)

# The report is printed only once the kernel has accepted the theorem about it.
_REPORT = """Definition found_{n} := Eval vm_compute in reports result_{n}.
Theorem sound_{n} : reported [] group_{n} found_{n}.
Proof. apply (reports_sound result_{n}). vm_cast_no_check (eq_refl found_{n}). Qed.
Print found_{n}.
"""
_FAULTS = """Definition found_{n} := faults_of group_{n}.
Definition faults_{n} := Eval vm_compute in found_{n}.
Definition sound_{n} := faults_sound group_{n} faults_{n} (eq_refl faults_{n} <: found_{n} = faults_{n}).
Print faults_{n}.
"""
_PRINTED_FAULT = re.compile(r"None|Some (\d+)")
_PRINTED_REPORT = re.compile(r"Report \[([^]]*)\] (?:None|\(Some (\d+)\)) (?:None|\(Some (\d+)\))")


def check(cases: Sequence[Case], deadline: Deadline, jobs: int = 1) -> Iterator[Finding]:
    """`jobs` is how many files Coq may compile at once."""
    compiled = library.compiled(deadline)
    statements = []
    for case in cases:
        try:
            statements.append(statement(case))
        except Uncovered as error:
            yield _unproved(case, str(error))
    for shared in by_real_program(statements):
        try:
            parts = groups(shared, "network", written={})
        except Uncovered as error:
            yield from (Finding(entry.case.index, "unknown", "verdict", str(error)) for entry in shared)
            continue
        if shared[0].faulty:
            yield from _faults(parts, compiled, deadline, jobs)
        else:
            for some in [[part] for part in parts] if segments.is_cut(parts[0]) else [parts]:
                yield from _findings(some, translations(parts), compiled, deadline, jobs)


def _matrices(sides: Sequence[Translation]) -> list[Matrix]:
    return [matrix for side in sides for matrix in side.matrices]


def _faults(parts: Sequence[Group], compiled: Path, deadline: Deadline, jobs: int) -> Iterator[Finding]:
    """Spec.v gives a run no meaning after its fault, and no kind to the fault, so Arb's checker takes the rest."""
    texts = [x.weights + x.program for x in translations(parts)]
    for n, part in enumerate(parts):
        texts += [part.definition(f"group_{n}"), _FAULTS.format(n=n)]
    lines = library.answers(texts, compiled, deadline, _matrices(translations(parts)), (), jobs)
    found = [number for line in lines if line.startswith("faults_") for number in _PRINTED_FAULT.findall(line)]
    entries = [(part.float, entry.case) for part in parts for entry in part.statements]
    if len(found) != len(entries):
        raise library.CoqFailed(f"Coq gave {len(found)} answers for {len(entries)} inputs with a fault")
    rest = arb.check([case for _, case in entries], deadline)
    for (side, case), number, finding in zip(entries, found, rest, strict=True):
        if finding.outcome != "confirmed":
            yield finding
        elif number and side.notes[int(number)].partition(" ")[2] == case.result.first_fault:
            yield replace(finding, basis=Basis.joined([_OF_A_FAULT, finding.basis]))
        else:
            yield Finding(case.index, "unknown", "verdict", "Coq cannot prove that the first fault is at that node")


def _findings(
    parts: Sequence[Group], sides: Sequence[Translation], compiled: Path, deadline: Deadline, jobs: int
) -> Iterator[Finding]:
    """For a profile, Coq reports on a group's pinned runs, and then on all its members."""
    profile = parts[0].statements[0].case.claims.profile
    checkings = [segments.checking(part, n, "[]", False, deadline) for n, part in enumerate(parts)]
    texts, stages = [side.weights for side in sides], []
    if files := [own for checking in checkings for own in checking.files]:
        first = [file("Weights", "model", "", *texts), *(own for own in files if own.claim == HINTS)]
        texts, stages = ["From Certificate Require Import Weights."], [first, [x for x in files if x.claim == SEGMENT]]
    texts += [members.heading(profile) if profile else "", *(side.program for side in sides)]
    for n, part in enumerate(parts):
        texts += [part.definition(f"group_{n}"), checkings[n].definition, _REPORT.format(n=n)]
        texts.append(members.assessment(part, n) if profile else "")
    pending = deque(entry for part in parts for entry in part.statements)
    replayed: deque[tuple[Statement, Finding]] = deque()
    with closing(library.answers(texts, compiled, deadline, _matrices(sides), stages, jobs)) as lines:
        for line in lines:
            for verdicts, float_hits, real_hits in _PRINTED_REPORT.findall(line):
                entry = pending.popleft()
                replayed.append(
                    (entry, _finding(entry, verdicts.split("; ") if verdicts else [], float_hits, real_hits))
                )
                if not profile:
                    yield replayed.pop()[1]
            if line.startswith("answers_"):
                for answer in members.PRINTED_ANSWER.finditer(line):
                    yield members.finding(*replayed.popleft(), answer)
    if pending or replayed:
        raise library.CoqFailed(f"Coq gave no report for {len(pending) + len(replayed)} inputs")


def _finding(entry: Statement, verdicts: list[str], float_hits: str, real_hits: str) -> Finding:
    """A count is empty if it was not decided."""
    index = entry.case.index
    if len(verdicts) != len(entry.claims) or verdicts == ["None"]:
        return _unproved(entry.case, "Coq met a step or a claim that it does not cover, or cannot decide")
    judged = list(zip(entry.claims, verdicts, strict=True))
    for claim, verdict in judged:
        if verdict == "Some false":
            if claim.key == "tight" and entry.signature.padded:  # the zeros can stop masks from counting as sizes
                return Finding(index, "unknown", "tight", "with 0 in place of the padding, the bound is not tight")
            return Finding(index, "rejected", claim.key, f"Coq proves the claim in {claim.key} false")
    for claim, verdict in judged:
        if verdict != "Some true":
            return Finding(index, "unknown", claim.key, f"Coq cannot decide the claim in {claim.key}")
    tally = None
    if entry.case.labels is not None and (float_hits or not entry.labelled):
        certain, possible = (int(real_hits),) * 2 if real_hits else (0, entry.labelled)
        tally = Tally(int(float_hits or 0), certain, possible, entry.labelled)
    return Finding(index, "confirmed", tally=tally, basis=_OF_NO_FAULT if entry.case.claims.faults_only else _BASIS)


def _unproved(case: Case, reason: str) -> Finding:
    """A replay can still show that the verdict is false."""
    run = judged_run(case.programs.float, case.float_feeds)
    if case.claims.profile:
        problems = witness.fault_problems(case, run, outside(case.programs.float, case.claims.profile))
    else:
        problems = run.contradictions(case.result, "verdict", "first_fault")
    return next(problems, Finding(case.index, "unknown", "verdict", reason))
