"""Sharing a checker's cases among processes, or among other machines."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from nnbounds.ir.program import ProgramPair
from nnbounds.proof import processes
from nnbounds.proof.common.deadline import Deadline, OutOfTime
from nnbounds.proof.common.findings import Finding
from nnbounds.proof.common.subject import Case
from nnbounds.proof.table import imported

_PORTIONS = 64
_SHORT = 10
"""Seconds, beside which the start of a process counts."""

_Portion = tuple[list[dict[str, Any]], float]
Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Generator[Any, None, None]]


def findings(
    checker: str, cases: Sequence[Case], jobs: int, deadline: Deadline, takes_jobs: bool = False
) -> Generator[Finding, None, None]:
    """In the order in which they come. Cases that time ran out for have none. `checker` names a function.

    One job needs a process only to be ended in the middle of a long step, with the findings so far kept.
    A function that `takes_jobs` is given those that are left over when there are few cases.
    """
    spare = {"jobs": max(jobs // len(cases), 1)} if takes_jobs else {}
    jobs, function = min(jobs, len(cases)), partial(_called, checker, spare)
    if jobs == 1 and (deadline.at == math.inf or (deadline.enforced and deadline.remaining() < _SHORT)):
        with suppress(OutOfTime):
            yield from function(cases, deadline)
    else:
        works = (partial(_send_findings, function, cases[job::jobs], deadline) for job in range(jobs))
        yield from processes.messages(works, deadline)


def _called(checker: str, keywords: dict[str, int], cases: Sequence[Case], deadline: Deadline) -> Iterator[Finding]:
    yield from imported(checker)(cases, deadline, **keywords)


def _send_findings(
    function: Callable[..., Iterator[Finding]], cases: Sequence[Case], deadline: Deadline, send: processes.Send
) -> None:
    for finding in function(cases, deadline):
        send(finding)


def findings_elsewhere(
    checker: str, cases: Sequence[Case], mapper: Mapper, deadline: Deadline
) -> Generator[Finding, None, None]:
    """As `findings`, through a map that runs on other machines. The programs travel once, and not with each case."""
    pairs = list(dict.fromkeys(case.programs for case in cases))
    size = -(-len(cases) // _PORTIONS)

    def portions() -> Iterator[_Portion]:
        for start in range(0, len(cases), size):
            if deadline.remaining():
                some = [vars(case) | {"programs": pairs.index(case.programs)} for case in cases[start : start + size]]
                yield some, deadline.remaining()

    with closing(mapper(partial(_check_portion, checker, pairs), portions())) as results:
        for found in results:
            yield from found


def _check_portion(checker: str, pairs: Sequence[ProgramPair], portion: _Portion) -> list[Finding]:
    fields, seconds = portion
    cases = [replace(Case(**one), programs=pairs[one["programs"]]) for one in fields]
    found: list[Finding] = []
    deadline = Deadline.after(seconds)
    with suppress(OutOfTime):
        for finding in imported(checker)(cases, deadline):
            found.append(finding)
    return found
