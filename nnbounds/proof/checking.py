"""Checking a certificate for a set of inputs: gathering the checkers' findings, and judging the whole."""

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from numbers import Integral

from nnbounds.certificate.claims import InputResult, Status
from nnbounds.certificate.document import ANSWERS, Certificate
from nnbounds.errors import UsageError
from nnbounds.proof import workers
from nnbounds.proof.common.deadline import Deadline
from nnbounds.proof.common.findings import Basis, Finding, Progress, ProvedBound
from nnbounds.proof.common.set_claims import accuracy_problems, contradictions
from nnbounds.proof.common.sources import Sources
from nnbounds.proof.common.subject import Case, Subject, open_subject
from nnbounds.proof.result import CheckResult
from nnbounds.proof.table import CHECKERS, Checker, NotCovered, checkers_for, imported

NOTHING_CLAIMED = "the certificate claims nothing, so there is nothing to confirm"

_ALWAYS = Basis(
    recomputed=("the hashes of the model and the data", "the claims about the set, from those about its inputs"),
    trusted=(
        "the readers of models and inputs, the ONNX importer, and its placing of roundings",
        "the rules that say where a mask or a guarded NaN is no fault",
        "the rule that finds the padded axes; the diagnosis, reasons and warnings, which are not claims",
    ),
)
RUNTIME = Basis(trusted=("that the stored graph, and the steps that nnbounds gives its nodes, are onnxruntime's",))
_RECORDED = Basis(
    recomputed=("the hash of the outputs. The float run named above is just those constants, and not the runtime's",),
    trusted=("the matching of saved arrays with the model's outputs",),
)


@dataclass(frozen=True)
class CheckOptions:
    """How to check. None of it changes what a claim means."""

    checker: str | None = None
    """None is Z3 where that is affordable, and Arb for the rest."""
    sample: int | None = None
    jobs: int = 1
    deadline: Deadline = field(default_factory=Deadline)
    mapper: workers.Mapper | None = None
    """Runs the work on other machines."""
    nodes: str | None = None
    """A regular expression. Only the steps of the nodes that match are checked, and no claim."""

    def __post_init__(self) -> None:
        if self.checker not in (None, *CHECKERS):
            raise UsageError(f"unknown checker {self.checker!r}: choose from {', '.join(CHECKERS)}")
        if not (isinstance(self.jobs, Integral) and 1 <= self.jobs <= 1024):
            raise UsageError(f"jobs must be a whole number from 1 to 1024, not {self.jobs!r}")
        if self.nodes is not None and (self.checker not in (None, "z3") or self.mapper):
            raise UsageError("chosen nodes are checked only by z3, on this machine")


def check(certificate: Certificate, sources: Sources, options: CheckOptions, progress: Progress) -> CheckResult:
    deadline, name = options.deadline, options.checker if options.nodes is None else "z3"
    try:
        checkers = checkers_for(certificate, "inputs", name)
        of_nodes = None if options.nodes is None else checkers_for(certificate, "nodes", name)[0]
    except NotCovered as error:
        return CheckResult("unknown", str(error), certificate.status, (), 0, len(certificate.inputs))
    subject = open_subject(certificate, sources)
    cases = subject.sampled(options.sample)
    problems = list(contradictions(subject))
    if of_nodes and not any(problem.outcome == "rejected" for problem in problems):
        part: CheckResult = imported(of_nodes.function)(subject, cases, options.nodes, options.jobs, deadline, progress)
        return replace(part, caveat=subject.caveat)
    found: dict[int | None, Finding] = {}
    used = []
    for checker in checkers:
        pending = [case for case in cases if case.index not in found or found[case.index].outcome == "unknown"]
        rejected = any(finding.outcome == "rejected" for finding in (*problems, *found.values()))
        if rejected or not pending or not deadline.remaining():
            break
        if checker is not checkers[-1] and checker.affordable and not imported(checker.affordable)(pending):
            continue
        used.append(checker.name)
        progress(len(cases) - len(pending), len(cases))
        if options.mapper:
            stream = workers.findings_elsewhere(checker.function, pending, options.mapper, deadline)
        else:
            jobs = _jobs(checker, pending, options.jobs)
            stream = workers.findings(checker.function, pending, jobs, deadline, checker.takes_jobs)
        with closing(stream):
            for done, finding in enumerate(stream, len(cases) - len(pending) + 1):
                found[finding.index] = finding
                progress(done, len(cases))
                if finding.outcome == "rejected":
                    break
    subject.graph.require_unchanged()
    findings = [found[case.index] for case in cases if case.index in found]
    result = _judged_set(subject, findings, problems, tuple(used), timed_out=len(findings) < len(cases))
    return replace(result, caveat=subject.caveat)


def _jobs(checker: Checker, cases: Sequence[Case], most: int) -> int:
    elements = len(cases) * sum(math.prod(var.sizes) for var in cases[0].programs.real.varying)
    return min(most, 1 + elements // checker.elements_for_a_job)


def _judged_set(
    subject: Subject, findings: list[Finding], of_the_set: list[Finding], checkers: tuple[str, ...], timed_out: bool
) -> CheckResult:
    certificate, total = subject.certificate, subject.count
    every = of_the_set + findings
    if certificate.accuracy and sum(finding.outcome == "confirmed" for finding in findings) == total:
        every += accuracy_problems(certificate.accuracy, findings)
    side = _RECORDED if certificate.recorded else RUNTIME if certificate.kernels.runtime else Basis()
    result = judged(certificate.status, every, checkers, total, _ALWAYS, side)
    if result and result.confirmed == total and _claims_nothing(certificate):
        result = replace(result, status="unknown", reason=NOTHING_CLAIMED)
    if result and result.confirmed < total:
        cause = "the time limit was reached" if timed_out else "only a sample was checked"
        reason = f"{cause}: {result.confirmed:,} of {total:,} inputs are confirmed"
        result = replace(result, status="unknown", reason=reason)
    if result.status == "unknown" and (bounds := [x.proved_bound for x in findings if x.proved_bound]):
        result = replace(result, reason=f"{result.reason}. {ProvedBound.summary(bounds, total)}")
    return result


def _claims_nothing(certificate: Certificate) -> bool:
    def is_open(result: InputResult) -> bool:
        answers = result.max_error, result.argmax_stable, result.within_tolerance, *result.output_errors.values()
        answers += tuple(getattr(result, key) for key in ANSWERS)
        return result.verdict == "unknown" and not result.outputs_finite and all(x is None for x in answers)

    return certificate.max_error is None and not certificate.accuracy and all(map(is_open, certificate.inputs))


def judged(
    claimed: Status, findings: list[Finding], checkers: tuple[str, ...], total: int, *more: Basis
) -> CheckResult:
    """The first finding that rejects a claim decides, or else the first that is unknown."""
    confirmed = [finding.basis for finding in findings if finding.outcome == "confirmed"]
    problems = sorted((x for x in findings if x.outcome != "confirmed"), key=lambda x: x.outcome != "rejected")
    status: Status = "proved"
    reason = None
    if problems:
        first = problems[0]
        status = "refuted" if first.outcome == "rejected" else "unknown"
        reason = first.reason if first.index is None else f"input {first.index}: {first.reason}"
    basis = vars(Basis.joined([*confirmed, *more]))
    return CheckResult(status, reason, claimed, checkers, len(confirmed), total, tuple(problems), **basis)
