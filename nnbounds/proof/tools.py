"""The checkers and exporters. Each is a module, imported when it is first used."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol

from nnbounds.errors import UsageError

if TYPE_CHECKING:
    from nnbounds.proof.common.deadline import Deadline
    from nnbounds.proof.common.findings import Finding, Obligation
    from nnbounds.proof.common.subject import Case, Subject

CHECKERS = {"z3": "smt.checker", "coq": "coq.checker", "arb": "arb.checker"}
EXPORTERS = {"smtlib": "smt.exporter", "coq": "coq.exporter"}
FOR_PROFILES = "affine"
"""The checker of certificates for a family of runtimes, unless Coq is asked for. The certificate chooses it."""


class Checker(Protocol):
    def check(self, cases: Sequence[Case], deadline: Deadline) -> Iterator[Finding]:
        """Yield one finding for each case, as soon as it is known, using one core.

        The cases are shared out among the jobs, and each job makes one call, so work common to its cases is done
        once in that call. It may run in another process. It may raise `OutOfTime`, or an `NNBoundsError` if a tool
        is missing. Claims about the whole set are checked by the caller, from the findings.
        """

    def affordable(self, cases: Sequence[Case]) -> bool:
        """Whether it covers these cases, and would take about a minute at most. Decides what plain `check` uses."""


class Exporter(Protocol):
    def obligations(self, subject: Subject, cases: Sequence[Case]) -> Iterator[Obligation]:
        """Yield the files for these cases, in order, and for the claims about the whole set.

        An exporter does not judge: a false claim gives an obligation that fails. The caller writes the files and
        their index. The accuracy can be stated only if `cases` has every input.
        """


def checker_named(name: str) -> Checker:
    return _module({name: "profiles.checker"} if name == FOR_PROFILES else CHECKERS, name, "checker")


def exporter_named(name: str, for_profile: bool = False) -> Exporter:
    if for_profile and name == "smtlib":
        return import_module("nnbounds.proof.profiles.exporter")
    return _module(EXPORTERS, name, "export format")


def _module(table: Mapping[str, str], name: str, what: str) -> Any:
    if name not in table:
        raise UsageError(f"unknown {what} {name!r}: choose from {', '.join(table)}")
    return import_module(f"nnbounds.proof.{table[name]}")
