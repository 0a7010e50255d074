"""Checking a certificate: choosing the checker, gathering its findings, and judging the whole."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from numbers import Integral, Real

from nnbounds.certificate.claims import Status
from nnbounds.certificate.document import Certificate
from nnbounds.errors import UsageError
from nnbounds.proof import workers
from nnbounds.proof.common.deadline import Deadline
from nnbounds.proof.common.findings import Basis, Finding, ProvedBound
from nnbounds.proof.common.set_claims import accuracy_problems, contradictions
from nnbounds.proof.common.subject import Case, Sources, Subject, open_subject
from nnbounds.proof.result import CheckResult
from nnbounds.proof.tools import FOR_PROFILES, checker_named

Progress = Callable[[int, int], None]
"""Told how many inputs are done, and how many there are."""

_ELEMENTS_FOR_A_JOB = 200_000
"""Arb computes about this many tensor elements in the time that a process takes to start."""

_ALWAYS = Basis(
    recomputed=("the hashes of the model and the data", "the claims about the set, from those about its inputs"),
    trusted=(
        "the readers of models and inputs, the ONNX importer, and its placing of roundings",
        "the rules that say where a mask or a guarded NaN is no fault",
        "the certificate's choice of padded axes; its diagnosis, reasons and warnings, which are not claims",
    ),
)


@dataclass(frozen=True)
class CheckOptions:
    """How to check. None of it changes what a claim means."""

    checker: str | None = None
    """None is Z3 where that is affordable, and Arb for the rest."""
    sample: int | None = None
    jobs: int = 1
    timeout: float | None = None
    """In seconds."""
    mapper: workers.Mapper | None = None
    """Runs the work on other machines."""

    def __post_init__(self) -> None:
        if self.checker is not None:
            checker_named(self.checker)
        if not (isinstance(self.jobs, Integral) and 1 <= self.jobs <= 1024):
            raise UsageError(f"jobs must be a whole number from 1 to 1024, not {self.jobs!r}")
        if self.timeout is not None and not (isinstance(self.timeout, Real) and self.timeout > 0):
            raise UsageError(f"timeout must be a positive number of seconds, not {self.timeout!r}")


def uncovered(certificate: Certificate, tool: str | None) -> str | None:
    """Why this checker or exporter does not take this kind of certificate. The one place where kinds are told apart."""
    if certificate.family is None and (certificate.profile != "pinned" or tool == FOR_PROFILES):
        return "the certificate stores no settings for a family of runtimes"
    if certificate.reference and (certificate.family or tool not in (None, "arb")):
        return "only the Arb checker covers a certificate with a reference model, and only for the pinned profile"
    if certificate.top_k and tool not in (None, "arb"):
        return "only the Arb checker covers a certificate with a top k"
    return None


def check(
    certificate: Certificate, sources: Sources, plan: CheckOptions, progress: Progress | None = None
) -> CheckResult:
    deadline = Deadline.after(plan.timeout)
    if reason := uncovered(certificate, plan.checker):
        return CheckResult("unknown", reason, certificate.status, (), 0, len(certificate.inputs))
    subject = open_subject(certificate, sources)
    cases = subject.sampled(plan.sample)
    problems = list(contradictions(subject))
    found: dict[int | None, Finding] = {}
    used = []
    contradictory = any(problem.outcome == "rejected" for problem in problems)
    for checker in [] if contradictory else _checkers(certificate, plan, cases):
        pending = [case for case in cases if case.index not in found or found[case.index].outcome == "unknown"]
        if not pending or not deadline.remaining() or any(x.outcome == "rejected" for x in found.values()):
            break
        used.append(checker)
        report = progress or (lambda done, total: None)
        report(len(cases) - len(pending), len(cases))
        if plan.mapper:
            stream = workers.findings_elsewhere(checker, pending, plan.mapper, deadline)
        else:
            stream = workers.findings(checker, pending, _jobs(checker, pending, plan), deadline)
        with closing(stream):
            for done, finding in enumerate(stream, len(cases) - len(pending) + 1):
                found[finding.index] = finding
                report(done, len(cases))
                if finding.outcome == "rejected":
                    break
    findings = [found[case.index] for case in cases if case.index in found]
    return _judged(subject, findings, problems, tuple(used), timed_out=len(findings) < len(cases))


def _checkers(certificate: Certificate, plan: CheckOptions, cases: Sequence[Case]) -> list[str]:
    """Each takes the inputs that those before it left unknown."""
    if certificate.family and plan.checker != "coq":
        return [FOR_PROFILES]
    if plan.checker:
        return [plan.checker]
    return ["z3", "arb"] if not uncovered(certificate, "z3") and checker_named("z3").affordable(cases) else ["arb"]


def _jobs(checker: str, cases: Sequence[Case], plan: CheckOptions) -> int:
    if checker not in ("arb", FOR_PROFILES):
        return plan.jobs
    elements = len(cases) * sum(math.prod(var.sizes) for var in cases[0].float_program.varying)
    return min(plan.jobs, 1 + elements // _ELEMENTS_FOR_A_JOB)


def _judged(
    subject: Subject, findings: list[Finding], of_the_set: list[Finding], checkers: tuple[str, ...], timed_out: bool
) -> CheckResult:
    certificate, total = subject.certificate, len(subject.cases)
    confirmed = [finding for finding in findings if finding.outcome == "confirmed"]
    problems = of_the_set + [finding for finding in findings if finding.outcome != "confirmed"]
    if certificate.accuracy and len(confirmed) == total:
        problems += accuracy_problems(certificate.accuracy, confirmed)
    problems.sort(key=lambda finding: finding.outcome != "rejected")
    status: Status = "unknown"
    if problems:
        first = problems[0]
        status = "refuted" if first.outcome == "rejected" else "unknown"
        reason = first.reason if first.index is None else f"input {first.index}: {first.reason}"
    elif len(confirmed) < total:
        cause = "the time limit was reached" if timed_out else "only a sample was checked"
        reason = f"{cause}: {len(confirmed):,} of {total:,} inputs are confirmed"
    else:
        status, reason = "proved", None
    if status == "unknown" and (own := [finding.proved_bound for finding in findings if finding.proved_bound]):
        reason = f"{reason}. {ProvedBound.summary(own, total)}"
    basis = Basis.joined([*(finding.basis for finding in confirmed), _ALWAYS])
    return CheckResult(
        status, reason, certificate.status, checkers, len(confirmed), total, tuple(problems), **vars(basis)
    )
