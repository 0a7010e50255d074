"""The pinned functions on every float32 input, bit for bit against float64 and, near a tie, against Arb.

python -m tests.thorough.every_float32 [FUNCTION ...] [--step N] [--instruction-set NAME]
"""

import argparse
import sys
import time

import numpy as np

from nnbounds.arith import correct_rounding
from nnbounds.arith.native import computing, instruction_sets
from nnbounds.semantics.formats import FLOAT32
from tests.instruction_sets import instruction_set
from tests.rounding_reference import IN_FLOAT64, screened

QUICK = ["exp", "erf", "tanh", "sigmoid", "sqrt"]
"""The rest take about an hour each without a step."""
AT_ONCE = 1 << 13
"""Larger arrays would each be mapped afresh, which takes longer than the arithmetic."""


def wrong_results(op, step):
    inputs = near_ties = wrong = 0
    started = time.process_time()
    for first in range(0, 2**32, AT_ONCE * step):
        x = np.arange(first, min(first + AT_ONCE * step, 2**32), step, dtype=np.uint32).view(np.float32)
        expected, asked = screened(op, FLOAT32, x)
        with np.errstate(invalid="ignore"):  # some are signalling NaNs
            found = correct_rounding.function(op, FLOAT32, x)
        differing = np.flatnonzero(found.view(np.uint32) != expected.view(np.uint32))
        for at in differing[: max(10 - wrong, 0)]:
            print(f"{op}({float(x[at]).hex()}) is {float(expected[at]).hex()}, not {float(found[at]).hex()}")
        inputs, near_ties, wrong = inputs + len(x), near_ties + asked, wrong + len(differing)
    seconds = time.process_time() - started
    print(f"{op}: {wrong:,} wrong of {inputs:,}, with {near_ties:,} decided by Arb, in {seconds:.0f} s", flush=True)
    return wrong


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("functions", nargs="*", default=QUICK, help=f"of {', '.join(IN_FLOAT64)}")
    parser.add_argument("--step", type=int, default=1, metavar="N", help="take every Nth bit pattern")
    parser.add_argument("--instruction-set", choices=instruction_sets(), default=instruction_sets()[-1])
    options = parser.parse_args()
    if options.step < 1 or not set(options.functions) <= IN_FLOAT64.keys():
        parser.error(f"the step must be positive, and the functions among {', '.join(IN_FLOAT64)}")
    with computing(1), instruction_set(options.instruction_set):
        wrong = sum(wrong_results(op, options.step) for op in options.functions)
    sys.exit(1 if wrong else 0)


if __name__ == "__main__":
    main()
