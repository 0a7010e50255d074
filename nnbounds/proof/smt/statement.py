"""A statement for a solver, and its text as an SMT-LIB script."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from importlib import resources

from nnbounds.proof.smt.terms import float_sort, widths
from nnbounds.semantics.formats import FORMATS


@dataclass(frozen=True)
class Statement:
    """The goals follow from the hypotheses. No text from the model is ever part of the script."""

    title: str
    claim: str
    goals: tuple[str, ...]
    declarations: tuple[str, ...] = ()
    hypotheses: tuple[str, ...] = ()
    node: str | None = None
    logic: str = "ALL"
    example: tuple[str, ...] = ()
    """Facts that help a solver to find values that meet the hypotheses."""

    def script(self) -> str:
        """Answers `unsat` exactly when the statement holds."""
        goals = "\n  ".join(self.goals)
        return self._asking(f"(assert (not (and true\n  {goals or 'true'})))")

    def companion(self) -> str:
        """The same without the goals. Answers `sat` exactly when the hypotheses can be met."""
        return self._asking(*(f"(assert {fact})" for fact in self.example))

    def _asking(self, *question: str) -> str:
        body = "\n".join([*self.declarations, *(f"(assert {fact})" for fact in self.hypotheses), *question])
        rules = needed(_rules(), [body])
        return "\n".join([f"; {self.title}", f"(set-logic {self.logic})", *rules, body, "(check-sat)\n"])


def symbols(text: str) -> set[str]:
    return set(text.replace("(", " ").replace(")", " ").split())


def needed(definitions: Mapping[str, str], texts: Iterable[str]) -> Iterator[str]:
    """The definitions that the texts use, directly or not, in order."""
    used: set[str] = set()
    fresh = symbols(" ".join(texts)) & definitions.keys()
    while fresh:
        used |= fresh
        fresh = (symbols(" ".join(definitions[name] for name in fresh)) & definitions.keys()) - used
    return (text for name, text in definitions.items() if name in used)


@cache
def _rules() -> dict[str, str]:
    source = resources.files(__package__).joinpath("rules.smt2").read_text("utf-8")
    rules = {}
    for paragraph in re.sub(r";.*\n", "", source).split("\n\n"):
        for format in FORMATS.values():
            text = paragraph.strip().replace("FLOAT", format.name)
            text = text.replace("SORT", float_sort(format)).replace("WIDTHS", widths(format))
            if text:
                rules[text.split()[1]] = text
    return rules
