"""`check --with z3 --nodes` and `export --to smtlib --nodes`. The certificate as a whole always stays `unknown`."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from nnbounds.errors import CertificateError
from nnbounds.ir.evaluate import BadOperand
from nnbounds.proof.common.deadline import Deadline, OutOfTime
from nnbounds.proof.common.findings import Basis, Obligation, Progress
from nnbounds.proof.common.subject import Case, Subject
from nnbounds.proof.result import CheckResult
from nnbounds.proof.smt.checker import BASIS, broken
from nnbounds.proof.smt.lemmas import LEMMAS
from nnbounds.proof.smt.nodes import ChosenNodes
from nnbounds.proof.smt.solver import SolverFailure, proves
from nnbounds.proof.smt.statement import Statement, files
from nnbounds.wording import counted

_BASIS = Basis(
    proved=(BASIS.proved[0], "Z3: each step of the chosen nodes, from what they read"),
    recomputed=("what they read from other nodes: its bits in NumPy, and its enclosures in Arb",),
    trusted=BASIS.trusted,
)


def check(
    subject: Subject, cases: Sequence[Case], pattern: str, jobs: int, deadline: Deadline, progress: Progress
) -> CheckResult:
    chosen = ChosenNodes(cases, pattern)
    nodes = chosen.in_words
    result = CheckResult("unknown", None, subject.certificate.status, ("z3",), 0, subject.count)
    try:
        problem = _first_problem(chosen, cases, jobs, deadline, progress)
    except OutOfTime:
        problem = "the time limit was reached"
    if problem:
        return replace(result, reason=f"not even the steps of the chosen {nodes} are proved: {problem}")
    inputs = f"{len(cases):,} of {counted(subject.count, 'input')}"
    reason = f"the certificate is not checked, only a part of the run. The steps of {nodes} hold in Z3, on {inputs}"
    return replace(result, reason=reason, nodes=chosen.names, **vars(_BASIS))


def _first_problem(
    chosen: ChosenNodes, cases: Sequence[Case], jobs: int, deadline: Deadline, progress: Progress
) -> str | None:
    """Z3 lets other threads run, so they share a step's statements."""
    done, total = 0, sum(map(chosen.steps, cases))
    with ThreadPoolExecutor(jobs) as threads:

        def unproved(statements: Sequence[Statement]) -> Iterable[Statement]:
            answers = threads.map(partial(proves, deadline=deadline), statements)
            return [statement for statement, holds in zip(statements, answers, strict=True) if not holds]

        try:
            for statement in unproved(LEMMAS):
                return broken(statement)
            for case in cases:
                for statements in chosen.statements(case, deadline):
                    for statement in unproved(statements):
                        return f"on input {case.index}, {broken(statement)}"
                    progress(done := done + 1, total)
        except SolverFailure as error:
            return f"Z3 failed: {error}"
        except BadOperand as error:
            return f"the run has no meaning: {error}"
    return None


def obligations(subject: Subject, cases: Sequence[Case], pattern: str) -> Iterator[Obligation]:
    chosen = ChosenNodes(cases, pattern)
    reason = f"they hold only the steps of {chosen.in_words}, so the whole stays unknown"
    for obligation in files("lemmas", LEMMAS):
        yield replace(obligation, left_out={"status": reason})
    for case in cases:
        statements = (statement for step in chosen.statements(case, Deadline()) for statement in step)
        try:
            yield from files(f"input-{case.index}", statements, case.index)
        except BadOperand as error:
            raise CertificateError(f"the run of input {case.index} has no meaning: {error}") from None
