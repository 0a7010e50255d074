"""Weaken each bounding rule in turn, and require that a test fails: python -m tests.thorough.mutation [WORD]"""

import argparse
import sys
import tempfile
from pathlib import Path

from tests.thorough.mutation.mutants import Project, all_mutants, write_tables
from tests.thorough.native_copy import ROOT


def require_passing(copy, tests, instructions):
    if failure := copy.first_failure(tests, instructions):
        sys.exit(f"{failure} fails with no mutant")


def likely_tests(path, targets):
    """The test files that kill a source file's mutants, and the one that mirrors it."""
    killers = [test for target in targets.values() if target.match.source.path == path for test in target.killers]
    mirror = Path("tests", *path.parts[1:-1], f"test_{path.stem}.py")
    mirrors = [mirror.as_posix()] if (ROOT / mirror).exists() else []
    return list(dict.fromkeys([*mirrors, *(test.partition("::")[0] for test in killers)]))


def killer_of(copy, mutant, targets):
    """If the test that it names lets it live, the others for its file are tried."""
    target = targets[mutant]
    with copy.mutated(target):
        if target.killers and copy.first_failure(target.killers, mutant.instructions):
            return mutant.killed_by
        others = likely_tests(target.match.source.path, targets)
        found = others and copy.first_failure(others, mutant.instructions)
    if not found:
        return None
    require_passing(copy, [found], mutant.instructions)
    return found.partition("::")[2]


def survivors_among(mutants, targets):
    from tests.thorough.mutation.trials import Copy  # pytest is slow to import, and --list does not need it

    survivors = 0
    with tempfile.TemporaryDirectory() as folder:
        copy = Copy(Path(folder))
        for instructions in sorted({mutant.instructions for mutant in mutants if mutant.killed_by}):
            killers = {test for one in mutants if one.instructions == instructions for test in targets[one].killers}
            require_passing(copy, sorted(killers), instructions)
        for mutant in mutants:
            killer = killer_of(copy, mutant, targets)
            survivors += killer is None
            news = "" if killer in (None, mutant.killed_by) else f' (write killed_by = "{killer}")'
            print(f"{'killed' if killer else 'SURVIVED'} {mutant}{news}", flush=True)
    return survivors


def drift(mutant, match):
    moved = [f"inside {match.inside}"] if match.inside != mutant.inside else []
    return ", ".join(moved + [f"{old} is {new}" for old, new in match.renaming.items()])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "word", nargs="?", default="", help="only the mutants with this in their table, place or change"
    )
    parser.add_argument("--list", action="store_true", help="run no test, and list those that are lost or have moved")
    parser.add_argument("--update", action="store_true", help="as --list, and write the moves into the tables")
    options = parser.parse_args()
    mutants = all_mutants()
    if not any(options.word in str(mutant) for mutant in mutants):
        parser.error(f"no mutant has {options.word!r} in its table, place or change")
    targets, lost = Project(ROOT).survey(mutants)
    chosen = [mutant for mutant in targets if options.word in str(mutant)]
    lost = [f"LOST {mutant}: {reason}" for mutant, reason in lost.items() if options.word in str(mutant)]
    if options.update:
        write_tables([targets[mutant].updated if mutant in chosen else mutant for mutant in mutants])
    if options.list or options.update:
        drifts = {mutant: drift(mutant, targets[mutant].match) for mutant in chosen}
        moved = [f"moved {mutant}: at {targets[mutant].match}, {how}" for mutant, how in drifts.items() if how]
        print(*moved, *lost, f"{len(chosen)} mutants found, {len(lost)} lost", sep="\n")
        return bool(lost)
    harmful = [mutant for mutant in chosen if not mutant.harmless]
    survivors = survivors_among(harmful, targets) if harmful else 0
    counts = f"{len(harmful) - survivors} killed, {len(chosen) - len(harmful)} harmless, {survivors} survived"
    print(*lost, f"{len(chosen) + len(lost)} mutants: {counts}, {len(lost)} lost", sep="\n")
    return bool(survivors or lost)


if __name__ == "__main__":
    sys.exit(main())
