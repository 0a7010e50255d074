"""The mutants, from the TOML files beside this one.

Each `[[file]]` has a `path`, the `tests` to search for one that kills a mutant, and perhaps the `instructions` that its
kernels need. Each `[[file.mutant]]` says what `change` it makes by replacing `text` with `becomes`. It names the test
that it is `killed_by`, or says why it is `harmless`.
"""

import tomllib
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Mutant:
    path: str
    tests: list[str]
    change: str
    text: str
    becomes: str
    instructions: str = "baseline"
    killed_by: str | None = None
    harmless: str | None = None

    def __str__(self):
        return f"{self.path}: {self.change}"

    def applied_to(self, source):
        if source.count(self.text) != 1:
            raise ValueError(f"{self}: its text occurs {source.count(self.text)} times")
        return source.replace(self.text, self.becomes)


def all_mutants():
    found = []
    for table in sorted(Path(__file__).parent.glob("*.toml")):
        for file in tomllib.loads(table.read_text(encoding="utf-8"))["file"]:
            entries = file.pop("mutant")
            found += [Mutant(**file | entry) for entry in entries]
    return found
