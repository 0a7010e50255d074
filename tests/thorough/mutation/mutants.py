"""The mutants, from the TOML files beside this one. docs/testing.md says how to write one."""

import ast
import builtins
import json
import math
import re
import tomllib
from collections import defaultdict
from dataclasses import dataclass, fields, replace
from itertools import takewhile
from pathlib import Path

import numpy as np

from tests.thorough.mutation.sources import Match, Sources, Tokens, is_name

_LIBRARY_NAMES = {name for library in (builtins, math, np, np.ndarray) for name in dir(library)}


class Lost(Exception):
    """A mutant no longer fits the code or the tests."""


@dataclass(frozen=True)
class Mutant:
    inside: str
    """The module and the definitions that held the text, joined by dots. It only chooses among matches."""
    change: str
    text: str
    becomes: str
    killed_by: str | None = None
    harmless: str | None = None
    instructions: str = "baseline"
    table: str = ""

    def __str__(self):
        return f"{self.table}: {self.inside}: {self.change}"

    def as_toml(self):
        keys = [key.name for key in fields(self) if key.name != "table" and getattr(self, key.name) != key.default]
        return "[[mutant]]\n" + "".join(
            f"{key} = {json.dumps(getattr(self, key), ensure_ascii=False)}\n" for key in keys
        )


@dataclass(frozen=True)
class Target:
    """Where a mutant is now."""

    match: Match
    updated: Mutant
    """The mutant with the place and the names that its code has now."""
    mutated: str
    """The whole file, with the mutant in it."""
    killers: list[str]
    """Each test that has the name, as pytest takes it."""


def all_mutants():
    return [
        Mutant(**entry, table=table.name)
        for table in sorted(Path(__file__).parent.glob("*.toml"))
        for entry in tomllib.loads(table.read_text(encoding="utf-8"))["mutant"]
    ]


def write_tables(mutants):
    for table in {mutant.table for mutant in mutants}:
        entries = [mutant.as_toml() for mutant in mutants if mutant.table == table]
        Path(__file__).with_name(table).write_text("\n".join(entries), encoding="utf-8")


class Project:
    def __init__(self, root):
        self._sources = Sources.under(root, "nnbounds", "kernels")
        self._tests = defaultdict(list)
        for path in sorted(root.glob("tests/**/test_*.py")):
            for name in re.findall(r"^def (test_\w+)", path.read_text(encoding="utf-8"), re.MULTILINE):
                self._tests[name].append(f"{path.relative_to(root).as_posix()}::{name}")

    def target_of(self, mutant):
        text, becomes = Tokens(mutant.text), Tokens(mutant.becomes)
        matches = self._sources.best_matches(text, mutant.inside)
        if not matches:
            raise Lost("its text is nowhere")
        if len(matches) > 1:
            raise Lost(f"its text is at {', '.join(f'{match} ({match.inside})' for match in matches[:4])}")
        (match,) = matches
        text, becomes = _renamed(text, match.renaming), _renamed(becomes, match.renaming)
        self._require_known_names(match, becomes)
        mutated = _replaced(match, text, becomes)
        if match.source.path.suffix == ".py":
            _require_python(match, mutated)
        if mutant.killed_by and mutant.killed_by not in self._tests:
            raise Lost(f"there is no {mutant.killed_by}")
        updated = replace(mutant, inside=match.inside, text=text.text, becomes=becomes.text)
        return Target(match, updated, mutated, self._tests.get(mutant.killed_by, []))

    def survey(self, mutants):
        """The target of each mutant that has one, and why each other one is lost."""
        targets, lost = {}, {}
        for mutant in mutants:
            try:
                targets[mutant] = self.target_of(mutant)
            except Lost as error:
                lost[mutant] = str(error)
        return targets, lost

    def _require_known_names(self, match, becomes):
        """A name that only the replacement has cannot follow a renaming, and would fail any test."""
        for name in sorted(becomes.names()):
            imported = name.startswith(".") or match.source.path.suffix != ".py"
            known, word = self._sources.words if imported else match.source.tokens.words, name.lstrip(".")
            if word not in known and word not in _LIBRARY_NAMES:
                raise Lost(f"its replacement uses {name}, which is unknown at {match}")


def _renamed(tokens, renaming):
    text = tokens.text
    for at, word in reversed(list(enumerate(tokens.words))):
        # A piece of code may start just after a dot.
        new = renaming.get(tokens.dotted(at)) or (at == 0 and renaming.get(f".{word}"))
        if is_name(word) and new:
            start, end = tokens.span(at, at + 1)
            text = text[:start] + new.lstrip(".") + text[end:]
    return Tokens(text)


def _replaced(match, old, new):
    """Only the tokens that differ are replaced, so the rest keep the layout that they have now."""
    if old.words == new.words:
        raise Lost(f"it changes nothing at {match}")
    most_shared = min(len(old.words) - 1, len(new.words))
    before = min(_shared(old.words, new.words), most_shared)
    after = min(_shared(old.words[::-1], new.words[::-1]), most_shared - before)
    start, end = match.source.tokens.span(match.first + before, match.first + len(old.words) - after)
    middle = new.text[slice(*new.span(before, len(new.words) - after))] if before + after < len(new.words) else ""
    head, tail = match.source.text[:start], match.source.text[end:]
    return _joined(_joined(head, middle), tail)


def _shared(a, b):
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(a, b, strict=False))))


def _joined(left, right):
    return f"{left} {right}" if re.fullmatch(r"\w\w", left[-1:] + right[:1]) else left + right


def _require_python(match, mutated):
    """Only the statement at the top of the module that holds the mutant is parsed, to save time."""
    source = match.source
    outermost = source.around(match.first)[:2][-1]
    start = source.text.rfind("\n", 0, source.tokens.starts[outermost.first]) + 1
    end = source.tokens.starts[outermost.stop] if outermost.stop < len(source.tokens.words) else len(source.text)
    try:
        ast.parse(mutated[start : end + len(mutated) - len(source.text)])
    except SyntaxError as error:
        raise Lost(f"at {match} it makes a syntax error: {error.msg}") from None
