"""Running SMT-LIB scripts in Z3. The checker reads the same text that an export writes."""

import math
import threading
from collections.abc import Iterable, Mapping, Sequence

import z3

from nnbounds.proof.common.deadline import Deadline
from nnbounds.proof.smt.statement import Statement, needed

_NO_TIMEOUT = 2**32 - 1
_RESET = f"(reset) (set-option :timeout {_NO_TIMEOUT})"
_idle = threading.local()


class SolverFailure(Exception):
    """Z3 gave an error, or anything but one answer."""


def _run(script: str) -> str:
    """A context is slow to make, so each thread keeps one for as long as no script fails in it."""
    context = vars(_idle).pop("context", None) or z3.Context()
    try:
        output = str(z3.Z3_eval_smtlib2_string(context.ref(), f"{script}\n{_RESET}")).strip()
    except z3.Z3Exception as error:
        raise SolverFailure(str(error)[:200]) from None
    _idle.context = context
    return output


def satisfiable(script: str, deadline: Deadline) -> bool:
    """After an error Z3 goes on and prints a verdict, so the verdict must be all that it prints."""
    deadline.require_time()
    milliseconds = math.ceil(min(1000 * deadline.remaining() + 1, _NO_TIMEOUT))
    output = _run(f"(set-option :timeout {milliseconds})\n{script}")
    if output not in ("sat", "unsat"):
        deadline.require_time()
        raise SolverFailure(output[:200] or "no answer")
    return output == "sat"


def proves(statement: Statement, deadline: Deadline) -> bool:
    """Whether the statement holds, and not merely because its hypotheses cannot be met."""
    if satisfiable(statement.script(), deadline):
        return False
    return not statement.hypotheses or satisfiable(statement.companion(), deadline)


def first_unproved(statements: Iterable[Statement], deadline: Deadline) -> Statement | None:
    return next((statement for statement in statements if not proves(statement, deadline)), None)


def counts(terms: Sequence[str], definitions: Mapping[str, str]) -> list[int]:
    """The values of ground terms that are natural numbers. For finding witnesses only."""
    commands = (*needed(definitions, terms), *(f"(simplify {term})" for term in terms))
    output = _run(Statement("counts", "counts", (), commands).companion())
    values = output.split()[:-1]
    if len(values) != len(terms) or not all(map(str.isdigit, values)):
        raise SolverFailure(output[:200])
    return list(map(int, values))
