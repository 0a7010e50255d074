"""Prove MiniLM's own certificates in Coq: `python -m benchmarks.coq_minilm [MODEL.onnx]`. It needs Linux.

The first sentence is proved with an empty cache, and the second with the cache that this leaves. Then the second
bound is cut by 2%, and Coq must refute it. The exit status is 1 if any answer is not the one expected, or if the first
theorem assumes more than the standard library's axioms.
"""

import argparse
import os
import re
import resource
import sys
import tempfile
import threading
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import nnbounds
from examples.certify_minilm import feeds_for, fetch
from nnbounds.proof.coq import library
from tests.proof.judges import REALS, axioms

FIRST = [101, 1996, 4248, 2829, 4419, 14523, 2058, 1012, 102]  # The quick brown fox jumps over.
SECOND = [101, 1037, 2158, 2003, 2652, 1037, 2858, 1012, 102]  # A man is playing a guitar.

_AUDIT = "From Certificate Require Check. Print Assumptions Check.sound_0.\n"


def cut(certificate, factor):
    (result,) = certificate.inputs
    bound = result.max_error * factor
    result = replace(result, max_error=bound, output_errors=dict.fromkeys(result.output_errors, bound))
    return replace(certificate, max_error=bound, inputs=(result,))


def peak_bytes():
    """The sum of the resident peaks of this process and of all that now run under it."""
    children, peaks = defaultdict(list), {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError):
            if found := re.search(r"PPid:\s*(\d+).*VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text(), re.S):
                children[int(found[1])].append(pid)
                peaks[pid] = 1024 * int(found[2])

    def total(pid):
        return peaks[pid] + sum(map(total, children[pid]))

    return total(os.getpid())


def clocks():
    both = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    return time.monotonic(), sum(x.ru_utime + x.ru_stime for x in both)


def checked(title, certificate, jobs, audit=None):
    """What `Print Assumptions` says of the theorem is added to `audit`. That counts towards the figures."""
    (wall, cpu), peaks, done, output_of = clocks(), [0], threading.Event(), library.output_of

    def watch():
        while not done.wait(0.5):
            peaks[0] = max(peaks[0], peak_bytes())

    def logged(file, *arguments, **keywords):
        start = time.monotonic()
        for line in output_of(file, *arguments, **keywords):
            if not line.isspace() and file.name.startswith("Segment_"):
                print(f"  {line.strip()}", flush=True)
            yield line
        if keywords.get("computing"):
            print(f"  {file.name}: from {start - wall:.0f} s to {time.monotonic() - wall:.0f} s", flush=True)
        if audit is not None and file.name == "Check.v":
            file.with_name("Audit.v").write_text(_AUDIT)
            audit.extend(logged(file.with_name("Audit.v"), *arguments, **keywords))

    threading.Thread(target=watch, daemon=True).start()
    with patch.object(library, "output_of", logged):
        result = nnbounds.check(certificate, "coq", jobs=jobs)
    done.set()
    end_wall, end_cpu = clocks()
    print(
        f"{title}, bound {certificate.max_error:.4g}: {result.reason or result.status}. "
        f"{end_wall - wall:.0f} s, {end_cpu - cpu:.0f} s of CPU, and {peaks[0] / 1e9:.1f} GB in all processes together",
        flush=True,
    )
    return result.status


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", help="by default it is downloaded")
    parser.add_argument("--cache", help="a folder to keep and use, in place of an empty one")
    parser.add_argument("--jobs", type=int, help="by default, one for each core")
    arguments = parser.parse_args()
    model, jobs, audit = arguments.model or fetch()[0], arguments.jobs, []
    first, second = (nnbounds.certify(model, feeds_for([tokens]), jobs=1) for tokens in (FIRST, SECOND))
    with tempfile.TemporaryDirectory() as empty:
        os.environ["XDG_CACHE_HOME"] = arguments.cache or empty
        answers = [checked("First", first, jobs, audit)]
        assumed = axioms("".join(audit))
        print(f"Besides primitive floats and integers, it assumes: {', '.join(sorted(assumed))}", flush=True)
        answers += [checked("Second", second, jobs), checked("Cut by 2%", cut(second, 0.98), jobs)]
    return int(answers != ["proved", "proved", "refuted"] or assumed != REALS)


if __name__ == "__main__":
    sys.exit(main())
