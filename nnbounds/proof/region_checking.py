"""Checking a region certificate, part by part. Its witness or enumeration goes to the checkers of input sets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from nnbounds.certificate.claims import Claims, InputResult, Status, Structure
from nnbounds.certificate.document import Certificate
from nnbounds.certificate.region import RegionCertificate, Witness, is_bounded
from nnbounds.certificate.subjects import DataSubject
from nnbounds.environment import untold
from nnbounds.errors import UsageError
from nnbounds.inputs.input_set import InputSet, Stacked
from nnbounds.proof import checking
from nnbounds.proof.checking import CheckOptions
from nnbounds.proof.common.deadline import OutOfTime
from nnbounds.proof.common.faults import judged_run
from nnbounds.proof.common.findings import Basis, Finding, Outcome, Progress
from nnbounds.proof.common.membership import NO_MEMBER, outside
from nnbounds.proof.common.set_claims import float_side_problems
from nnbounds.proof.common.sources import Sources
from nnbounds.proof.common.subject import RegionSubject, own_pair
from nnbounds.proof.result import CheckResult
from nnbounds.proof.table import NotCovered, Part, checkers_for, exporter_for, imported
from nnbounds.semantics.kernels import PINNED

_OUTCOMES: dict[Status, Outcome] = {"proved": "confirmed", "refuted": "rejected", "unknown": "unknown"}
_COUNTEREXAMPLES = {"ranges": "counterexamples:against_ranges", "subdivision": "counterexamples:against_bounds"}
_ANSWERS = {"tolerance": "within_tolerance", "argmax": "argmax_stable", "top-k": "top_k_stable", "cosine": "cosine_met"}


def check(certificate: RegionCertificate, sources: Sources, options: CheckOptions, progress: Progress) -> CheckResult:
    """The result counts the parts of the claim: the ranges, the enumeration, the witness and the bound."""
    try:
        if certificate.enumerated:
            checkers_for(certificate, "inputs", options.checker)
    except NotCovered as error:
        return CheckResult("unknown", str(error), certificate.status, (), 0, 0)
    checker = _Checker(RegionSubject.open(certificate, sources), options, progress, options.checker)
    findings = []
    for finding in checker.findings():
        findings.append(finding)
        if finding.outcome == "rejected":
            break
    result = checking.judged(certificate.status, findings, tuple(checker.used), len(findings))
    shapes = checker.subject.region.shapes(next(checker.subject.region.sizes()))
    result = replace(result, caveat=checker.subject.caveat_at(shapes))
    return result if findings else replace(result, status="unknown", reason=checking.NOTHING_CLAIMED)


def beside(subject: RegionSubject, stated: Part) -> tuple[list[Finding], list[Finding]]:
    """For an export that states one part: the others that a checker does not confirm, and those that have none."""
    checker = _Checker(subject, CheckOptions("arb"), untold, None, passed_over=stated)
    problems = [finding for finding in checker.findings() if finding.outcome != "confirmed"]
    return [finding for finding in problems if finding not in checker.uncovered], checker.uncovered


def enumerated_set(subject: RegionSubject) -> Certificate | None:
    """What a region that was enumerated claims of its inputs, as a set. None if its count or its status is false."""
    return _Checker(subject, CheckOptions(), untold, None).enumerated()


def _beyond_ranges(certificate: RegionCertificate) -> str | None:
    """A claim that only an enumeration can carry, if it is made without one.

    Ranges and subdivision are about the pinned kernels or a profile, the model's own real meaning, and single elements.
    """
    proved, alone = certificate.status == "proved", not certificate.enumerated
    measured = is_bounded(certificate) or (proved and certificate.tolerance)
    made = {
        "arithmetic": certificate.kernels != PINNED and (certificate.proofs or (alone and measured)),
        "reference": alone and certificate.reference and measured,
        "top_k_stable": alone and certificate.top_k_stable,
        "require": alone and proved and certificate.require,
        "min_cosine": alone and proved and certificate.min_cosine,
    }
    return next((claim for claim, is_made in made.items() if is_made), None)


@dataclass
class _Checker:
    subject: RegionSubject
    options: CheckOptions
    """For the witness and the enumeration."""
    progress: Progress
    asked: str | None
    """The checker for the other parts."""
    passed_over: Part | None = None
    used: dict[str, None] = field(default_factory=dict)
    uncovered: list[Finding] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.certificate, self.deadline = self.subject.certificate, self.options.deadline

    def findings(self) -> Iterator[Finding]:
        try:
            yield from self._findings()
        except OutOfTime:
            yield Finding(None, "unknown", "status", "the time limit was reached")

    def _findings(self) -> Iterator[Finding]:
        certificate = self.certificate
        yield from float_side_problems(certificate)
        if (certificate.status == "refuted") != (certificate.witness is not None):
            yield Finding(None, "rejected", "status", "a certificate has a witness exactly if it is refuted")
        if certificate.status == "proved" and not (certificate.proofs or certificate.enumerated):
            yield Finding(None, "rejected", "status", "the status is proved, with no evidence")
        if certificate.tensors and not certificate.proofs:
            yield Finding(None, "rejected", "tensors", "ranges are listed, with no evidence")
        if claim := _beyond_ranges(certificate):
            yield Finding(None, "rejected", claim, f"{claim} needs the run of every input, and none is counted")
            return
        if certificate.proofs:
            yield from self._part("ranges", "proofs")
        elif not self._has_structure():
            yield Finding(None, "rejected", "structure", "the structure listed is not the model's")
        if certificate.witness:
            yield self._witness(certificate.witness)
        if certificate.enumerated:
            yield self._enumeration()
        elif is_bounded(certificate) or (certificate.claims.tolerance and certificate.status == "proved"):
            yield from self._part("subdivision", "max_error")

    def _has_structure(self) -> bool:
        """A certificate that is not proved lists only that of the sizes that were reached."""
        listed, found = set(self.certificate.structure), set[Structure]()
        whole = self.certificate.status == "proved"
        for sizes in self.subject.region.sizes():
            if listed <= found and not whole:
                return True
            self.deadline.require_time()
            found.update(self.subject.program(sizes)[1])
        return listed == found if whole else listed <= found

    def _part(self, part: Part, claim: str) -> Iterator[Finding]:
        """What is not confirmed is tried on some inputs, which may show it false."""
        if part == self.passed_over:
            return
        try:
            checker = checkers_for(self.certificate, part, self.asked)[0]
            self.used[checker.name] = None
            finding, covered = imported(checker.function)(self.subject, self.deadline, self.progress), True
        except NotCovered as error:
            finding, covered = Finding(None, "unknown", claim, f"{error}{self._advice(part)}"), False
        if finding.outcome == "unknown":
            finding = next(imported(_COUNTEREXAMPLES[part])(self.subject, self.deadline), finding)
        if finding.outcome == "unknown" and not covered:
            self.uncovered.append(finding)
        yield finding

    def _advice(self, part: Part) -> str:
        """Only an export that would be made is advised."""
        if part != "subdivision":
            return ""
        try:
            next(exporter_for(self.certificate, "ranges", "gappa")(self.subject))
        except (NotCovered, UsageError):
            return ""
        return ": try `export --to gappa`"

    def _witness(self, witness: Witness) -> Finding:
        certificate, subject = self.certificate, self.subject
        if not subject.region.holds(witness.feeds):
            return Finding(None, "rejected", "witness", "the witness is not in the region")
        inputs = InputSet((Stacked.of([witness.feeds]),))
        program = own_pair(subject.graph, inputs.runs[0].shapes, certificate.claims)[0].float
        beyond = certificate.family and outside(program, certificate.family)
        if beyond and (witness.first_fault is None or witness.first_fault in beyond):
            return Finding(None, "rejected", "witness", NO_MEMBER)
        missed = [witness.missed or "tolerance"] if witness.verdict == "finite" else []
        result = replace(
            self._finite(0, witness.outputs_finite, missed, False),
            verdict=witness.verdict,
            first_fault=witness.first_fault,
            max_error=None,
            output_errors=dict.fromkeys(subject.graph.outputs),
        )
        claims = replace(certificate.claims, float_side=certificate.claims.kernels)
        return self._checked("witness", self._as_a_set(inputs, [result], claims))

    def _enumeration(self) -> Finding:
        if (certificate := self.enumerated()) is None:
            return Finding(None, "rejected", "enumerated", "the count of inputs, or the status, is not the region's")
        return self._checked("enumerated", certificate)

    def enumerated(self) -> Certificate | None:
        points = self.subject.region.points()
        if points is None or len(points) != self.certificate.enumerated or self.certificate.status != "proved":
            return None
        claims = self.certificate.claims
        asked = {"tolerance": claims.tolerance, "top-k": self.certificate.top_k_stable, "cosine": claims.min_cosine}
        met = [*(claims.require or ()), *(limit for limit, is_claimed in asked.items() if is_claimed)]
        results = [self._finite(index, finite, met, True) for index, finite in enumerate(self._outputs_finite(points))]
        return self._as_a_set(points, results, claims)

    def _outputs_finite(self, points: InputSet) -> Iterator[bool]:
        """A set must say whether an output is a mask, and a region does not. For a profile, false claims nothing."""
        for run in points.runs:
            program = own_pair(self.subject.graph, run.shapes, self.certificate.claims)[0].float
            for feeds in InputSet((run,)):
                self.deadline.require_time()
                yield not self.certificate.claims.profile and judged_run(program, feeds).outputs_finite

    def _finite(self, index: int, outputs_finite: bool, limits: Sequence[str], answer: bool) -> InputResult:
        """It gives this answer for each of these limits, and claims nothing of the others."""
        errors = self.certificate.max_error, self.certificate.output_errors
        answers: dict[str, Any] = {key: answer if limit in limits else None for limit, key in _ANSWERS.items()}
        return InputResult(index, "finite", None, outputs_finite, *errors, False, reason=None, **answers)

    def _as_a_set(self, inputs: InputSet, results: list[InputResult], claims: Claims) -> Certificate:
        own, graph = self.certificate, self.subject.graph
        structure = (x for run in inputs.runs for x in own_pair(graph, run.shapes, claims)[1])
        values = tuple(run.arrays for run in inputs.runs)
        return Certificate(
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
            reference=own.reference,
        )

    def _checked(self, claim: str, certificate: Certificate) -> Finding:
        result = checking.check(certificate, self.subject.sources, self.options, self.progress)
        self.used |= dict.fromkeys(result.checkers)
        basis = Basis(result.proved, result.recomputed, result.trusted)
        return Finding(
            None, _OUTCOMES[result.status], claim, result.reason and f"{claim}: {result.reason}", basis=basis
        )
