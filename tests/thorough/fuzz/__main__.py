"""Fuzzes every reader through the command line. A case must give a result, or exit status 2 with a cause.

python -m tests.thorough.fuzz --count 1000                             # of each kind
python -m tests.thorough.fuzz --only models --first 17 --count 1 --keep FOLDER   # one case again, with its files
"""

import argparse
import contextlib
import faulthandler
import resource
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

from tests.frontend.node_cases import cases_by_operator
from tests.thorough.fuzz.cases import KINDS, prepare
from tests.thorough.fuzz.running import REFUSED, RESULT, outcome

MEMORY = 8 << 30


class Hang(BaseException):
    """Not an Exception, so that the command does not catch it."""


def _interrupt(*_):
    raise Hang


def _watched(kind, seed, patience):
    signal.setitimer(signal.ITIMER_PROF, patience)
    try:
        return outcome(kind, seed)
    except Hang:
        return f"no answer in {patience} CPU seconds\n{traceback.format_exc()}"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def _options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=KINDS, default=list(KINDS), metavar="KIND", help=", ".join(KINDS))
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000, help="how many cases of each kind")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="the most CPU time for each kind")
    parser.add_argument("--patience", type=float, default=20, help="the CPU seconds after which a case is a hang")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="work in this new folder, and leave it")
    return parser.parse_args()


def fuzz(options):
    """How many findings there were."""
    findings = 0
    for kind in options.only:
        counts, start = Counter(), time.process_time()
        for seed in range(options.first, options.first + options.count):
            if time.process_time() - start > options.seconds:
                break
            Path("case").write_text(f"{kind} {seed}\n")  # a crash leaves the folder, and this says which case it was
            found = _watched(kind, seed, options.patience)
            if found not in (RESULT, REFUSED):
                print(f"FINDING --only {kind} --first {seed} --count 1\n{found}", flush=True)
                found = "finding"
            counts[found] += 1
        tally = f"{counts[RESULT]} results, {counts[REFUSED]} refused, {counts['finding']} findings"
        print(f"{kind}: {counts.total()} cases in {time.process_time() - start:.0f} s: {tally}", flush=True)
        findings += counts["finding"]
    return findings


if __name__ == "__main__":
    options = _options()
    faulthandler.enable()
    signal.signal(signal.SIGPROF, _interrupt)
    with contextlib.suppress(ValueError):  # the limit may be lower already
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    if options.keep:
        options.keep.mkdir()
    with tempfile.TemporaryDirectory(prefix="nnbounds-fuzz-") as folder, contextlib.chdir(options.keep or folder):
        prepare()
        if "operators" in options.only:
            cases_by_operator()  # this takes seconds, which must not count against the first case
        sys.exit(bool(fuzz(options)))
