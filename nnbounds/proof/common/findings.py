"""What checkers and exporters give back."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass, field
from itertools import chain
from typing import Literal

Outcome = Literal["confirmed", "rejected", "unknown"]
Progress = Callable[[int, int], None]
"""Told how many parts of the work are done, and how many there are."""


@dataclass(frozen=True)
class Basis:
    """Who established what, in short phrases. Equal phrases from several inputs are shown once."""

    proved: tuple[str, ...] = ()
    """By a solver or a proof assistant."""
    recomputed: tuple[str, ...] = ()
    """By code that shares no arithmetic with the engine."""
    trusted: tuple[str, ...] = ()

    @staticmethod
    def joined(bases: Iterable[Basis]) -> Basis:
        distinct = list(dict.fromkeys(bases))
        columns = zip(*map(astuple, distinct), strict=True)
        return Basis(*(tuple(dict.fromkeys(chain(*column))) for column in columns))


@dataclass(frozen=True)
class Tally:
    """Of one input's `total` counted rows, how many have the label as their argmax."""

    correct: int
    """In the pinned run."""
    certain: int
    """In the reals, at least."""
    possible: int
    """In the reals, at most."""
    total: int


@dataclass(frozen=True)
class ProvedBound:
    """What a checker proved of one input for a family of runtimes, whatever was claimed. No member meets a fault."""

    bound: float
    argmax_stable: bool
    lacking: str | None = None
    """The freedoms of the profile that the checker's family does not have."""

    @staticmethod
    def summary(found: Sequence[ProvedBound], total: int) -> str:
        lacking = ", ".join(dict.fromkeys(own.lacking for own in found if own.lacking))
        members = f"every member without {lacking}" if lacking else "every member"
        bound, stable = max(own.bound for own in found), sum(own.argmax_stable for own in found)
        proved = f"no fault, an error of at most {bound!r}, and the real argmax on {stable:,} of them"
        return f"Proved of {members}, on {len(found):,} of {total:,} inputs: {proved}"


@dataclass(frozen=True)
class Finding:
    """A checker's answer for one input, or for a claim about the whole set.

    `confirmed`: every claim is established. `rejected`: `claim` is shown to be false.
    `unknown`: neither, as after a time-out or at a step that the checker does not cover.
    """

    index: int | None
    outcome: Outcome
    claim: str | None = None
    """The certificate's key, such as "verdict" or "output_errors"."""
    reason: str | None = None
    tally: Tally | None = None
    """Needed of a confirmed input that has labels."""
    basis: Basis = Basis()
    proved_bound: ProvedBound | None = None


@dataclass(frozen=True)
class Obligation:
    """One file of an export."""

    file: str
    """A relative path that the exporter makes up. No part of it comes from the model."""
    text: str
    claim: str
    """The certificate's key that it serves, or what else it is, such as "lemma"."""
    input: int | None = None
    node: str | None = None
    expected: str | None = None
    """What the tool answers if the obligation holds, such as "unsat". None for a file that is not run."""
    left_out: Mapping[str, str] = field(default_factory=dict, compare=False)
    """The certificate's keys that may be false although the whole export holds, each with the reason."""
