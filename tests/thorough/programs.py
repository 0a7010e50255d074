"""Cross-check many random programs: python -m tests.thorough.programs FIRST COUNT"""

import argparse
import sys
from collections import Counter

from tests.cross_checks import SHARES, checks_for, outcomes, shrunk
from tests.random_programs import program


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int)
    parser.add_argument("--only", choices=[check.__name__ for check in SHARES], help="try one check on every program")
    options = parser.parse_args()
    tried, tested, failures = Counter(), Counter(), 0
    for seed in range(options.first, options.first + options.count):
        checks = [check for check in SHARES if check.__name__ == options.only] or checks_for(seed)
        for check, outcome in outcomes(seed, checks).items():
            tried[check] += 1
            tested[check] += outcome is True
            if isinstance(outcome, str):
                failures += 1
                steps = shrunk(seed, check)
                small = program(seed, steps)
                operators = " ".join(node.op_type for node in small.proto.graph.node)
                print(f"FAILED {check.__name__} on program({seed}, {steps}): {small.formats} {operators}")
                print(outcome, flush=True)
    for check in SHARES:
        print(f"{check.__name__}: tried on {tried[check]}, and had a claim to test on {tested[check]}")
    print(f"{options.count} programs, {failures} failures")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
