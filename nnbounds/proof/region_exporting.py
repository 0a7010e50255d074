"""Making a region's export answer for the parts of the claim that its language does not state.

A checker decides those parts, and the export records the outcome, so that it fails unless they are confirmed.
A part that has no checker is tried on some inputs, and is then listed as left out.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from nnbounds.proof.common.findings import Obligation
from nnbounds.proof.common.subject import RegionSubject
from nnbounds.proof.coq.folder import ending
from nnbounds.proof.region_checking import beside
from nnbounds.proof.smt.statement import Statement
from nnbounds.proof.table import Part

_Record = Callable[[Iterator[Obligation], Sequence[str], Mapping[str, str]], Iterator[Obligation]]
"""Takes the files, the keys of the claims that are not confirmed, and what is left out."""

_TITLE = "recorded: what the checker found of the claims that no other file states"


def recorded_in_smtlib(
    files: Iterator[Obligation], failed: Sequence[str], left_out: Mapping[str, str]
) -> Iterator[Obligation]:
    yield from files
    claim = failed[0] if failed else "status"
    script = Statement(_TITLE, claim, ("false" if failed else "true",)).script()
    yield Obligation("recorded.smt2", script, claim, expected="unsat", left_out=left_out)


def _in_coq(files: Iterator[Obligation], failed: Sequence[str], left_out: Mapping[str, str]) -> Iterator[Obligation]:
    failures = [f"The checker does not confirm the claim in {claim}" for claim in failed]
    return (ending(file, failures, left_out) if file.file == "Theorems.v" else file for file in files)


def _in_gappa(files: Iterator[Obligation], failed: Sequence[str], left_out: Mapping[str, str]) -> Iterator[Obligation]:
    for file in files:
        yield replace(file, left_out=left_out)
    if failed:
        yield Obligation("recorded.g", f"# {_TITLE}\n{{ 1 <= 0 }}\n", failed[0], expected="exit status 0")


_LANGUAGES: dict[str, tuple[Part, _Record]] = {
    "smtlib": ("ranges", recorded_in_smtlib),
    "coq": ("ranges", _in_coq),
    "gappa": ("subdivision", _in_gappa),
}
"""The part that each states in full. FPCore states no claims at all."""


def completed(files: Iterator[Obligation], subject: RegionSubject, language: str) -> Iterator[Obligation]:
    if language not in _LANGUAGES:
        return files
    stated, record = _LANGUAGES[language]
    problems, uncovered = beside(subject, stated)
    left_out = {str(finding.claim): str(finding.reason) for finding in uncovered}
    return record(files, [str(finding.claim) for finding in problems], left_out)
