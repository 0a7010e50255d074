"""Checking a region certificate, part by part. Its witness or enumeration goes to the checkers of input sets."""

from collections.abc import Iterator
from dataclasses import replace

from nnbounds.certificate.claims import Claims, InputResult, Status
from nnbounds.certificate.document import Certificate
from nnbounds.certificate.region import RegionCertificate, Witness
from nnbounds.certificate.subjects import DataSubject
from nnbounds.inputs.input_set import InputSet, Stacked
from nnbounds.proof import checking
from nnbounds.proof.checking import CheckOptions
from nnbounds.proof.common.deadline import Deadline, OutOfTime
from nnbounds.proof.common.faults import judged_run
from nnbounds.proof.common.findings import Basis, Finding, Outcome, Progress
from nnbounds.proof.common.membership import NO_MEMBER, outside
from nnbounds.proof.common.sources import Sources
from nnbounds.proof.common.subject import RegionSubject, lowered
from nnbounds.proof.result import CheckResult
from nnbounds.proof.table import NotCovered, Part, checkers_for, imported

_OUTCOMES: dict[Status, Outcome] = {"proved": "confirmed", "refuted": "rejected", "unknown": "unknown"}


def check(certificate: RegionCertificate, sources: Sources, options: CheckOptions, progress: Progress) -> CheckResult:
    """The result counts the parts of the claim: the ranges, the enumeration, the witness and the bound."""
    checker = _Checker(RegionSubject.open(certificate, sources), options, progress)
    findings = []
    for finding in checker.findings():
        findings.append(finding)
        if finding.outcome == "rejected":
            break
    return checking.judged(certificate.status, findings, tuple(checker.used), len(findings))


class _Checker:
    def __init__(self, subject: RegionSubject, options: CheckOptions, progress: Progress) -> None:
        self.subject, self.certificate, self.options, self.progress = subject, subject.certificate, options, progress
        self.deadline = Deadline.after(options.timeout)
        self.used: dict[str, None] = {}

    def findings(self) -> Iterator[Finding]:
        certificate = self.certificate
        if (certificate.status == "refuted") != (certificate.witness is not None):
            yield Finding(None, "rejected", "status", "a certificate has a witness exactly if it is refuted")
        if certificate.status == "proved" and not (certificate.proofs or certificate.enumerated):
            yield Finding(None, "rejected", "status", "the status is proved, with no evidence")
        if certificate.proofs or certificate.tensors:
            yield self._part("ranges", "proofs")
        if certificate.witness:
            yield self._witness(certificate.witness)
        bounds = [certificate.max_error, *certificate.output_errors.values()]
        if certificate.enumerated:
            yield self._enumeration()
        elif any(x is not None for x in bounds) or (certificate.claims.tolerance and certificate.status == "proved"):
            yield self._part("subdivision", "max_error")

    def _part(self, part: Part, claim: str) -> Finding:
        try:
            checker = checkers_for(self.certificate, part, self.options.checker)[0]
            self.used[checker.name] = None
            finding: Finding = imported(checker.function)(self.subject, self.deadline, self.progress)
        except NotCovered as error:
            return Finding(None, "unknown", claim, str(error))
        except OutOfTime:
            return Finding(None, "unknown", claim, "the time limit was reached")
        return finding

    def _witness(self, witness: Witness) -> Finding:
        certificate, subject = self.certificate, self.subject
        if not subject.region.holds(witness.feeds):
            return Finding(None, "rejected", "witness", "the witness is not in the region")
        inputs = InputSet((Stacked.of([dict(witness.feeds)]),))
        program = lowered(subject.graph, inputs.runs[0].shapes, certificate.claims)[0]
        beyond = outside(program, subject.profile)
        if beyond and (witness.first_fault is None or witness.first_fault in beyond):
            return Finding(None, "rejected", "witness", NO_MEMBER)
        result = replace(
            self._finite(0, witness.outputs_finite, within=False if witness.verdict == "finite" else None),
            verdict=witness.verdict,
            first_fault=witness.first_fault,
            max_error=None,
            output_errors=dict.fromkeys(subject.graph.outputs),
        )
        return self._as_a_set(
            "witness", inputs, [result], replace(certificate.claims, float_side=certificate.claims.kernels)
        )

    def _enumeration(self) -> Finding:
        points = self.subject.region.points()
        if points is None or len(points) != self.certificate.enumerated or self.certificate.status != "proved":
            return Finding(None, "rejected", "enumerated", "the count of inputs, or the status, is not the region's")
        within = True if self.certificate.claims.tolerance else None
        try:
            results = [self._finite(index, finite, within) for index, finite in enumerate(self._outputs_finite(points))]
        except OutOfTime:
            return Finding(None, "unknown", "enumerated", "the time limit was reached")
        return self._as_a_set("enumerated", points, results, self.certificate.claims)

    def _outputs_finite(self, points: InputSet) -> Iterator[bool]:
        """A set must say whether an output is a mask, and a region does not. For a profile, false claims nothing."""
        for run in points.runs:
            program = lowered(self.subject.graph, run.shapes, self.certificate.claims)[0]
            for feeds in InputSet((run,)):
                self.deadline.require_time()
                yield not self.certificate.claims.profile and judged_run(program, feeds).outputs_finite

    def _finite(self, index: int, outputs_finite: bool, within: bool | None) -> InputResult:
        errors = self.certificate.max_error, self.certificate.output_errors
        return InputResult(index, "finite", None, outputs_finite, *errors, False, None, within, None)

    def _as_a_set(self, claim: str, inputs: InputSet, results: list[InputResult], claims: Claims) -> Finding:
        own, graph = self.certificate, self.subject.graph
        structure = (x for run in inputs.runs for x in lowered(graph, run.shapes, claims)[1])
        values = tuple(run.arrays for run in inputs.runs)
        certificate = Certificate(
            status=own.status,
            reason=own.reason,
            max_error=results[0].max_error,
            tight=False,
            inputs=tuple(results),
            accuracy=None,
            **claims.stored(),
            structure=tuple(dict.fromkeys(structure)),
            warnings=(),
            model=own.model,
            input_set=DataSubject(None, None, inputs.values_sha256(), len(inputs), values),
            labels=None,
        )
        options = replace(self.options, timeout=self.options.timeout and max(self.deadline.remaining(), 1e-9))
        result = checking.check(certificate, Sources(graph), options, self.progress)
        self.used |= dict.fromkeys(result.checkers)
        basis = Basis(result.proved, result.recomputed, result.trusted)
        return Finding(
            None, _OUTCOMES[result.status], claim, result.reason and f"{claim}: {result.reason}", basis=basis
        )
