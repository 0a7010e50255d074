"""A statement for a solver, and its text as an SMT-LIB script."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from importlib import resources

from nnbounds.proof.common.findings import Obligation
from nnbounds.proof.smt.terms import float_sort, widths
from nnbounds.semantics.formats import FORMATS

_VARIABLE = re.compile(r"lo|hi|[A-Za-z][klh0-9]?")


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
    rules: bool = True
    """Whether it uses the definitions in rules.smt2."""

    def script(self) -> str:
        """Answers `unsat` exactly when the statement holds."""
        goals = "\n  ".join(self.goals)
        return self._asking(f"(assert (not (and true\n  {goals or 'true'})))")

    def companion(self) -> str:
        """The same without the goals. Answers `sat` exactly when the hypotheses can be met."""
        return self._asking(*(f"(assert {fact})" for fact in self.example))

    def _asking(self, *question: str) -> str:
        body = "\n".join([*self.declarations, *(f"(assert {fact})" for fact in self.hypotheses), *question])
        rules = needed(_rules(), [body]) if self.rules else ()
        return "\n".join([f"; {self.title}", f"(set-logic {self.logic})", *rules, body, "(check-sat)\n"])


def lemma(name: str, conclusion: str, *hypotheses: str) -> Statement:
    """For all real values of its variables: `lo`, `hi`, and each letter, alone or before k, l, h or a digit."""
    variables = sorted(filter(_VARIABLE.fullmatch, symbols(" ".join([conclusion, *hypotheses]))))
    declarations = tuple(f"(declare-const {variable} Real)" for variable in variables)
    return Statement(f"lemma {name}", "lemma", (conclusion,), declarations, hypotheses, None, "QF_NRA")


def files(folder: str, statements: Iterable[Statement], index: int | None = None) -> Iterator[Obligation]:
    """Each statement, and a companion that shows that its hypotheses and definitions can be met."""
    for at, statement in enumerate(statements):
        stem, node = f"{folder}/{at:04}-{statement.claim.replace(' ', '-')}", statement.node
        yield Obligation(f"{stem}.smt2", statement.script(), statement.claim, index, node, "unsat")
        yield Obligation(f"{stem}.hypotheses.smt2", statement.companion(), "hypotheses", index, node, "sat")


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
