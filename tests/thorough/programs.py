"""Cross-check many random programs: python -m tests.thorough.programs FIRST COUNT"""

import argparse
import gc
import json
import os
import sys
import time
from collections import Counter
from pathlib import Path

from tests.campaign.families import any_program
from tests.cross_checks import SHARES, checks_for, outcomes, shrunk


def tried(seed, only):
    """The outcome of each check, by its name: whether it was decisive, or "failed"."""
    found = {}
    for check, outcome in outcomes(seed, [x for x in SHARES if x.__name__ == only] or checks_for(seed)).items():
        found[check.__name__] = "failed" if isinstance(outcome, str) else bool(outcome)
        if isinstance(outcome, str):
            small = any_program(seed, steps := shrunk(seed, check))
            operators = " ".join(node.op_type for node in small.proto.graph.node)
            print(f"FAILED {check.__name__} on any_program({seed}, {steps}): {small.formats} {operators}")
            print(outcome, flush=True)
    return found


def has_failed(record):
    return "failed" in record["checks"].values()


def print_table(records):
    tries = Counter(name for record in records for name in record["checks"])
    decisive = Counter(name for record in records for name, outcome in record["checks"].items() if outcome is True)
    print("| Check | Tried on | Decisive |\n|---|---|---|")
    for name in (check.__name__ for check in SHARES):
        print(f"| `{name}` | {tries[name]:,} | {decisive[name]:,} |")
    minutes, failed = sum(x["seconds"] for x in records) / 60, [x["seed"] for x in records if has_failed(x)]
    print(f"{len(records):,} programs in {minutes:.1f} CPU minutes. {len(failed)} failed: {failed}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int)
    parser.add_argument("--only", choices=[check.__name__ for check in SHARES], help="try one check on every program")
    parser.add_argument(
        "--resume", type=Path, help="keep each result in this file, and skip the seeds that have passed"
    )
    options = parser.parse_args()
    gc.freeze()
    with open(options.resume or os.devnull, "a+", buffering=1) as journal:
        journal.seek(0)
        records = {record["seed"]: record for record in map(json.loads, journal)}
        for seed in range(options.first, options.first + options.count):
            if seed not in records or has_failed(records[seed]):
                start, checks = time.process_time(), tried(seed, options.only)
                records[seed] = {"seed": seed, "checks": checks, "seconds": round(time.process_time() - start, 4)}
                print(json.dumps(records[seed]), file=journal)
    print_table(list(records.values()))
    return any(map(has_failed, records.values()))


if __name__ == "__main__":
    sys.exit(main())
