"""`export --to smtlib`: the checker's own statements, as files. A false claim gives a file that answers `sat`."""

from collections.abc import Iterator, Sequence

from nnbounds.certificate.document import Certificate
from nnbounds.errors import CertificateError, UsageError
from nnbounds.ir.evaluate import BadOperand
from nnbounds.proof.common.deadline import Deadline
from nnbounds.proof.common.findings import Obligation, Tally
from nnbounds.proof.common.subject import Case, Subject
from nnbounds.proof.smt.chain import Chains, Trace
from nnbounds.proof.smt.cost import too_large
from nnbounds.proof.smt.lemmas import LEMMAS
from nnbounds.proof.smt.statement import Statement, files
from nnbounds.proof.smt.terms import all_of, any_of, boolean, integer, total


def obligations(subject: Subject, cases: Sequence[Case]) -> Iterator[Obligation]:
    for case in {case.programs.float: case for case in cases}.values():
        if reason := too_large(case):
            raise UsageError(f"this model is too large to export as SMT-LIB: {reason}")
    yield from files("lemmas", LEMMAS)
    chains = Chains(Deadline())
    written: set[Trace] = set()
    tallies = []
    for case in cases:
        try:
            chain = chains.chain(case)
        except BadOperand as error:
            raise CertificateError(f"the run of input {case.index} has no meaning: {error}") from None
        for run in chain.common:
            if run not in written:
                yield from files(f"common-{len(written)}", run.steps)
                written.add(run)
        statements = [*chain.steps, *(claim.holds for claim in chain.claims)]
        yield from files(f"input-{case.index}", statements, case.index)
        tallies += [chain.tally] if chain.tally else []
    whole = [_status(subject.certificate), _structure(subject)]
    if len(cases) == len(subject.cases) and subject.certificate.accuracy:
        whole.append(_accuracy(subject.certificate, tallies))
    yield from files("set", whole)


def _status(certificate: Certificate) -> Statement:
    """It follows from the claims of the inputs, which have their own files."""
    refuting, proving = [], []
    for result in certificate.inputs:
        refuting += [boolean(result.verdict != "finite"), boolean(result.within_tolerance is False)]
        proving += [
            boolean(result.verdict == "finite"),
            boolean(result.within_tolerance or not certificate.claims.tolerance),
        ]
    refuted, proved = any_of(refuting), all_of(proving)
    goals = {"refuted": refuted, "proved": proved, "unknown": f"(not (or {refuted} {proved}))"}
    return Statement("the claim status", "status", (goals[certificate.status],))


def _structure(subject: Subject) -> Statement:
    """The structure is computed again and compared outside the solver. This file records the outcome."""
    return Statement("the claim structure", "structure", (boolean(subject.structure == subject.certificate.structure),))


def _accuracy(certificate: Certificate, tallies: Sequence[Tally]) -> Statement:
    accuracy = certificate.accuracy
    assert accuracy is not None
    least, most = accuracy.correct_real
    goals = (
        f"(= {integer(accuracy.correct)} {total(str(tally.correct) for tally in tallies)})",
        f"(<= {integer(least)} {total(str(tally.certain) for tally in tallies)})",
        f"(>= {integer(most)} {total(str(tally.possible) for tally in tallies)})",
        f"(= {integer(accuracy.total)} {total(str(tally.total) for tally in tallies)})",
    )
    return Statement("the claim accuracy", "accuracy", goals)
