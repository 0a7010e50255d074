"""Weaken each bounding rule in turn, and require that a test fails: python -m tests.thorough.mutation [WORD]"""

import argparse
import sys
import tempfile
from pathlib import Path

from tests.thorough.mutation.mutants import all_mutants
from tests.thorough.mutation.trials import Copy


def require_passing(copy, tests, instructions):
    if failure := copy.first_failure(tests, instructions):
        sys.exit(f"{failure} fails with no mutant")


def killer_of(copy, mutant):
    """If the test that it names lets it live, the others for its file are tried."""
    with copy.mutated(mutant):
        if mutant.killed_by and copy.first_failure([mutant.killed_by], mutant.instructions):
            return mutant.killed_by
        found = copy.first_failure(mutant.tests, mutant.instructions)
    if found:
        require_passing(copy, [found], mutant.instructions)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("word", nargs="?", default="", help="try only the mutants with this in their path or change")
    word = parser.parse_args().word
    chosen = [mutant for mutant in all_mutants() if word in str(mutant)]
    if not chosen:
        parser.error(f"no mutant has {word!r} in its path or change")
    harmful, survivors = [mutant for mutant in chosen if not mutant.harmless], 0
    with tempfile.TemporaryDirectory() as folder:
        copy = Copy(Path(folder))
        for instructions in sorted({mutant.instructions for mutant in harmful if mutant.killed_by}):
            killers = {mutant.killed_by for mutant in harmful if mutant.instructions == instructions}
            require_passing(copy, sorted(killers - {None}), instructions)
        for mutant in harmful:
            killer = killer_of(copy, mutant)
            survivors += killer is None
            news = "" if killer in (None, mutant.killed_by) else f' (write killed_by = "{killer}")'
            print(f"{'killed' if killer else 'SURVIVED'} {mutant}{news}", flush=True)
    harmless = len(chosen) - len(harmful)
    print(f"{len(chosen)} mutants: {len(harmful) - survivors} killed, {harmless} harmless, {survivors} survived")
    return bool(survivors)


if __name__ == "__main__":
    sys.exit(main())
