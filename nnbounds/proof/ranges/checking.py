"""Checking a region certificate. Its ranges go to Z3, and its witness or enumeration to the checkers of input sets."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from nnbounds.certificate.claims import InputResult, Status
from nnbounds.certificate.document import Certificate
from nnbounds.certificate.region import RegionCertificate, Witness
from nnbounds.certificate.subjects import DataSubject
from nnbounds.inputs.input_set import InputSet, Stacked
from nnbounds.ir.primitives import ACCUMULATING
from nnbounds.proof import checking
from nnbounds.proof.common.deadline import Deadline, OutOfTime
from nnbounds.proof.common.faults import judged_run
from nnbounds.proof.common.findings import Basis, Finding, Outcome
from nnbounds.proof.common.subject import Sources, lowered
from nnbounds.proof.coq import regions as coq_regions
from nnbounds.proof.ranges.lemmas import LEMMAS
from nnbounds.proof.ranges.subject import RegionSubject
from nnbounds.proof.ranges.terms import Unsupported
from nnbounds.proof.result import CheckResult
from nnbounds.proof.smt.solver import SolverFailure, satisfiable
from nnbounds.semantics.profiles import Profile

_RANGES = Basis(
    proved=(
        f"by Z3: {len(LEMMAS)} lemmas for the range rules",
        "by Z3: each range follows from those of its operands, and no step can overflow or leave its domain",
    ),
    recomputed=(
        "the hash of the model, and the sums and norms of its weights, exactly",
        "the ranges of constants and moved tensors, where masks and NaN can go, and the functions' ends, with Arb",
    ),
    trusted=(
        "the ONNX importer and its placing of roundings, and the rules for masks and guarded NaN",
        "the matching of softmax and norms, and of each size's program with the one that covers it",
        "the inductions that join the lemmas over a sum or a chain of roundings",
    ),
)
_OUTCOMES: dict[Status, Outcome] = {"proved": "confirmed", "refuted": "rejected", "unknown": "unknown"}


def check(
    certificate: RegionCertificate,
    sources: Sources,
    plan: checking.CheckOptions,
    progress: checking.Progress | None = None,
) -> CheckResult:
    """The result counts the parts of the claim: the ranges, the enumeration, the witness and the bound."""
    checker = _Checker(RegionSubject.open(certificate, sources), plan, progress)
    findings = []
    for finding in checker.findings():
        findings.append(finding)
        if finding.outcome == "rejected":
            break
    confirmed = [finding for finding in findings if finding.outcome == "confirmed"]
    problems = sorted((x for x in findings if x.outcome != "confirmed"), key=lambda x: x.outcome != "rejected")
    status: Status = "proved" if not problems else "refuted" if problems[0].outcome == "rejected" else "unknown"
    basis = vars(Basis.joined(finding.basis for finding in confirmed))
    reason, counts = problems[0].reason if problems else None, (len(confirmed), len(findings))
    return CheckResult(status, reason, certificate.status, tuple(checker.used), *counts, tuple(problems), **basis)


class _Checker:
    def __init__(self, subject: RegionSubject, plan: checking.CheckOptions, progress: checking.Progress | None) -> None:
        self.subject, self.certificate, self.plan = subject, subject.certificate, plan
        self.progress = progress or (lambda done, total: None)
        self.deadline = Deadline.after(plan.timeout)
        self.used: dict[str, None] = {}

    def findings(self) -> Iterator[Finding]:
        certificate = self.certificate
        if (certificate.status == "refuted") != (certificate.witness is not None):
            yield Finding(None, "rejected", "status", "a certificate has a witness exactly if it is refuted")
        if certificate.status == "proved" and not (certificate.proofs or certificate.enumerated):
            yield Finding(None, "rejected", "status", "the status is proved, with no evidence")
        if certificate.proofs or certificate.tensors:
            yield self._ranges()
        if certificate.witness:
            yield self._witness(certificate.witness)
        bounds = [certificate.max_error, *certificate.output_errors.values()]
        if certificate.enumerated:
            yield self._enumeration()
        elif any(x is not None for x in bounds) or (certificate.tolerance and certificate.status == "proved"):
            reason = "no checker repeats a round-off bound by subdivision: try `export --to gappa`"
            yield Finding(None, "unknown", "max_error", reason)

    def _ranges(self) -> Finding:
        if self.plan.checker == "coq":
            return self._ranges_in_coq()
        if self.plan.checker not in (None, "z3"):
            return Finding(None, "unknown", "proofs", "only z3 and coq check ranges")
        self.used["z3"] = None
        total = sum(len(proof.steps) for proof in self.certificate.proofs)
        try:
            for lemma in LEMMAS:
                if satisfiable(lemma.script(), self.deadline) or not satisfiable(lemma.companion(), self.deadline):
                    return Finding(None, "unknown", "proofs", f"the lemma {lemma.name!r} was not proved")
            for done, goal in enumerate(self.subject.range_goals(self.deadline)):
                self.progress(min(done, total), total)
                if satisfiable(goal.script, self.deadline):
                    return Finding(None, "rejected", "proofs", f"the evidence does not give {goal.about}")
        except Unsupported as error:
            return Finding(None, "rejected", "proofs", str(error))
        except OutOfTime:
            return Finding(None, "unknown", "proofs", "the time limit was reached")
        except SolverFailure as error:
            return Finding(None, "unknown", "proofs", f"Z3 gave no verdict: {error}")
        return Finding(None, "confirmed", basis=_RANGES)

    def _ranges_in_coq(self) -> Finding:
        self.used["coq"] = None
        try:
            return coq_regions.check(self.subject, self.deadline)
        except OutOfTime:
            return Finding(None, "unknown", "tensors", "the time limit was reached")

    def _witness(self, witness: Witness) -> Finding:
        certificate, subject = self.certificate, self.subject
        if not subject.region.holds(witness.feeds):
            return Finding(None, "rejected", "witness", "the witness is not in the region")
        inputs = InputSet((Stacked.of([dict(witness.feeds)]),))
        program = lowered(subject.graph, inputs.runs[0].shapes, certificate.arithmetic)[0]
        lengths = (b.args[0].sizes[-1] for b in program.bindings if b.op in ACCUMULATING)
        if any(subject.profile.additions(length) < length - 1 for length in lengths):
            return Finding(None, "rejected", "witness", "the pinned run is not a member of the profile")
        claims = replace(
            self._finite(0, witness.outputs_finite, within=False if witness.verdict == "finite" else None),
            verdict=witness.verdict,
            first_fault=witness.first_fault,
            max_error=None,
            output_errors=dict.fromkeys(subject.graph.outputs),
        )
        return self._as_a_set("witness", inputs, [claims], family=None)

    def _enumeration(self) -> Finding:
        points = self.subject.region.points()
        if points is None or len(points) != self.certificate.enumerated or self.certificate.status != "proved":
            return Finding(None, "rejected", "enumerated", "the count of inputs, or the status, is not the region's")
        within = True if self.certificate.tolerance else None
        try:
            claims = [self._finite(index, finite, within) for index, finite in enumerate(self._outputs_finite(points))]
        except OutOfTime:
            return Finding(None, "unknown", "enumerated", "the time limit was reached")
        return self._as_a_set("enumerated", points, claims, self.certificate.family)

    def _outputs_finite(self, points: InputSet) -> Iterator[bool]:
        """A set must say whether an output is a mask, and a region does not. For a profile, false claims nothing."""
        for run in points.runs:
            program = lowered(self.subject.graph, run.shapes, self.certificate.arithmetic)[0]
            for feeds in InputSet((run,)):
                self.deadline.require_time()
                yield not self.certificate.family and judged_run(program, feeds).outputs_finite

    def _finite(self, index: int, outputs_finite: bool, within: bool | None) -> InputResult:
        errors = self.certificate.max_error, self.certificate.output_errors
        return InputResult(index, "finite", None, outputs_finite, *errors, False, None, within, None)

    def _as_a_set(self, claim: str, inputs: InputSet, claims: list[InputResult], family: Profile | None) -> Finding:
        own, graph = self.certificate, self.subject.graph
        structure = (x for run in inputs.runs for x in lowered(graph, run.shapes, own.arithmetic)[1])
        values = tuple(run.arrays for run in inputs.runs)
        certificate = Certificate(
            status=own.status,
            reason=own.reason,
            max_error=claims[0].max_error,
            tight=False,
            inputs=tuple(claims),
            accuracy=None,
            tolerance=own.tolerance,
            profile=family.name if family else "pinned",
            family=family,
            arithmetic=own.arithmetic,
            structure=tuple(dict.fromkeys(structure)),
            warnings=(),
            model=own.model,
            input_set=DataSubject(None, None, inputs.values_sha256(), len(inputs), values),
            labels=None,
        )
        plan = replace(self.plan, timeout=self.plan.timeout and max(self.deadline.remaining(), 1e-9))
        result = checking.check(certificate, Sources(graph), plan, self.progress)
        self.used |= dict.fromkeys(result.checkers)
        basis = Basis(result.proved, result.recomputed, result.trusted)
        return Finding(
            None, _OUTCOMES[result.status], claim, result.reason and f"{claim}: {result.reason}", basis=basis
        )
