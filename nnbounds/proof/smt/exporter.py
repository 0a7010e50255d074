"""`export --to smtlib`: the checker's own statements, as files. A false claim gives a file that answers `sat`."""

from collections.abc import Generator, Iterable, Iterator, Sequence

from nnbounds.certificate.claims import Accuracy
from nnbounds.errors import CertificateError, UsageError
from nnbounds.ir.evaluate import BadOperand
from nnbounds.proof.common.deadline import Deadline
from nnbounds.proof.common.findings import Finding, Obligation, Tally
from nnbounds.proof.common.set_claims import contradictions
from nnbounds.proof.common.subject import Case, Subject
from nnbounds.proof.smt.chain import Chains, Trace
from nnbounds.proof.smt.cost import too_large
from nnbounds.proof.smt.lemmas import LEMMAS
from nnbounds.proof.smt.statement import Statement, files
from nnbounds.proof.smt.terms import boolean, integer, total


def obligations(subject: Subject, cases: Sequence[Case]) -> Iterator[Obligation]:
    tallies = yield from chain_files(cases)
    yield from set_files(subject, tallies)


def chain_files(cases: Sequence[Case], folder: str = "") -> Generator[Obligation, None, list[Tally | None]]:
    for case in {case.programs.float: case for case in cases}.values():
        if reason := too_large(case):
            raise UsageError(f"this model is too large to export as SMT-LIB: {reason}. --nodes takes a part")
    yield from files(f"{folder}lemmas", LEMMAS)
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
                yield from files(f"{folder}common-{len(written)}", run.steps)
                written.add(run)
        statements = [*chain.steps, *(claim.holds for claim in chain.claims)]
        yield from files(f"{folder}input-{case.index}", statements, case.index)
        tallies.append(chain.tally)
    return tallies


def recorded(claims: Sequence[str], problems: Iterable[Finding]) -> Iterator[Statement]:
    """For claims that are decided outside the solver."""
    failed = [str(problem.claim) for problem in problems]
    for claim in dict.fromkeys([*claims, *failed]):
        title = f"recorded: what the checker found of the claim {claim}"
        yield Statement(title, claim, (boolean(claim not in failed),))


def set_files(subject: Subject, tallies: Sequence[Tally | None], *claims: str) -> Iterator[Obligation]:
    """There is an entry in `tallies` for each input that was exported."""
    whole = list(recorded(["status", "structure", *claims], contradictions(subject)))
    if len(tallies) == subject.count and (accuracy := subject.certificate.accuracy):
        whole.append(_accuracy(accuracy, [tally for tally in tallies if tally]))
    return files("set", whole)


def _accuracy(accuracy: Accuracy, tallies: Sequence[Tally]) -> Statement:
    least, most = accuracy.correct_real
    goals = (
        f"(= {integer(accuracy.correct)} {total(str(tally.correct) for tally in tallies)})",
        f"(<= {integer(least)} {total(str(tally.certain) for tally in tallies)})",
        f"(>= {integer(most)} {total(str(tally.possible) for tally in tallies)})",
        f"(= {integer(accuracy.total)} {total(str(tally.total) for tally in tallies)})",
    )
    return Statement("the claim accuracy", "accuracy", goals)
