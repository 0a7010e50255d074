"""Collecting the goals of one step. Arithmetic on a tape takes an untrusted result and records what justifies it."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from nnbounds.proof.common.deadline import Deadline
from nnbounds.proof.smt import witnesses
from nnbounds.proof.smt.statement import Statement, needed
from nnbounds.proof.smt.terms import ANYTHING, FINITE, Enclosure, real
from nnbounds.semantics.formats import Format

_CHARACTERS_IN_A_STATEMENT = 400_000
_LONGEST_NUMBER = 14_000
"""In bits. Python does not print much longer ones."""


@dataclass(frozen=True, eq=False)
class Tape:
    deadline: Deadline
    bits: int = 0
    """Enclosures count in units of 2^-bits."""
    goals: dict[str, None] = field(default_factory=dict)
    names: dict[tuple[str, str], str] = field(default_factory=dict)

    def require(self, goal: str) -> None:
        self.deadline.require_time()
        self.goals[goal] = None

    def named(self, sort: str, term: str) -> str:
        """A short name for a term that is used often."""
        return self.names.setdefault((sort, term), f"t{len(self.names)}")

    def definitions(self) -> dict[str, str]:
        return {name: f"(define-fun {name} () {sort} {term})" for (sort, term), name in self.names.items()}

    def statements(self, title: str, claim: str, node: str | None = None) -> Iterator[Statement]:
        """The goals, in parts that a solver finishes soon."""
        definitions = self.definitions()
        parts: list[list[str]] = []
        room = 0
        for goal in self.goals:
            if room <= 0:
                parts.append([])
                room = _CHARACTERS_IN_A_STATEMENT
            parts[-1].append(goal)
            room -= len(goal)
        for part in parts:
            yield Statement(title, claim, tuple(part), tuple(needed(definitions, part)), node=node)

    @property
    def scale(self) -> int:
        return 1 << self.bits

    @property
    def scale_term(self) -> str:
        return self.named("Real", real(self.scale))

    def at(self, bits: int) -> "Tape":
        """The same tape, at another precision."""
        return replace(self, bits=bits)

    def exactly(self, n: int) -> Enclosure:
        return Enclosure(FINITE, n * self.scale, n * self.scale)

    def read(self, x: float, literal: str, format: Format) -> Enclosure:
        result = witnesses.ENCLOSURES["read"](self.scale, x)
        self.require(f"(read.{format.name} {self.scale_term} {literal} {result})")
        return result

    def step(self, rule: str, written: str, *arguments: object) -> Enclosure:
        """The result of a rule of rules.smt2, whose other arguments are `written`."""
        result = witnesses.ENCLOSURES[rule](*arguments)
        if max(-result.lo, result.hi).bit_length() > _LONGEST_NUMBER:
            result = Enclosure(ANYTHING)
        self.require(f"({rule}-step {written} {result})")
        return result

    def neg(self, a: Enclosure) -> Enclosure:
        return self.step("neg", f"{a}", a)

    def add(self, a: Enclosure, b: Enclosure) -> Enclosure:
        return self.step("add", f"{a} {b}", a, b)

    def sub(self, a: Enclosure, b: Enclosure) -> Enclosure:
        return self.add(a, self.neg(b))

    def mul(self, a: Enclosure, b: Enclosure) -> Enclosure:
        return self.step("mul", f"{self.scale_term} {a} {b}", self.scale, a, b)

    def div(self, a: Enclosure, b: Enclosure) -> Enclosure:
        return self.step("div", f"{self.scale_term} {a} {b}", self.scale, a, b)

    def times(self, a: Enclosure, above: int, below: int = 1) -> Enclosure:
        """By a positive fraction."""
        return self.step("scale", f"{real(above)} {real(below)} {a}", above, below, a)

    def sqrt(self, a: Enclosure) -> Enclosure:
        return self.step("sqrt", f"{self.scale_term} {a}", self.scale, a)

    def floor(self, a: Enclosure) -> Enclosure:
        return self.step("floor", f"{self.scale_term} {a}", self.scale, a)

    def max(self, a: Enclosure, b: Enclosure) -> Enclosure:
        return self.step("max", f"{a} {b}", a, b)

    def min(self, a: Enclosure, b: Enclosure) -> Enclosure:
        return self.neg(self.max(self.neg(a), self.neg(b)))

    def abs(self, a: Enclosure) -> Enclosure:
        return self.max(self.max(a, self.neg(a)), self.exactly(0))

    def hull(self, a: Enclosure, b: Enclosure) -> Enclosure:
        return self.step("hull", f"{a} {b}", a, b)

    def blur(self, a: Enclosure, b: Enclosure) -> Enclosure:
        """a, give or take twice the size of b."""
        return self.step("blur", f"{a} {b}", a, b)
