"""Prove MiniLM's own certificates in Coq: `python -m benchmarks.coq_minilm [MODEL.onnx]`.

The first sentence is proved with an empty cache, and the second with the cache that this leaves. Then the second
bound is cut by 2%, and Coq must refute it. The exit status is 1 if any answer is not the one expected.
"""

import argparse
import os
import resource
import sys
import tempfile
import time
from dataclasses import replace

import nnbounds
from examples.certify_minilm import feeds_for, fetch

FIRST = [101, 1996, 4248, 2829, 4419, 14523, 2058, 1012, 102]  # The quick brown fox jumps over.
SECOND = [101, 1037, 2158, 2003, 2652, 1037, 2858, 1012, 102]  # A man is playing a guitar.


def cut(certificate, factor):
    (result,) = certificate.inputs
    bound = result.max_error * factor
    result = replace(result, max_error=bound, output_errors=dict.fromkeys(result.output_errors, bound))
    return replace(certificate, max_error=bound, inputs=(result,))


def usage():
    both = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    return time.monotonic(), sum(x.ru_utime + x.ru_stime for x in both), sum(x.ru_maxrss for x in both) / 2**20


def checked(title, certificate):
    wall, cpu, _ = usage()
    result = nnbounds.check(certificate, "coq", jobs=1)
    end_wall, end_cpu, memory = usage()
    print(
        f"{title}, bound {certificate.max_error:.4g}: {result.reason or result.status}. "
        f"{end_wall - wall:.0f} s, {end_cpu - cpu:.0f} s of CPU, and at most {memory:.1f} GB so far",
        flush=True,
    )
    return result.status


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", help="by default it is downloaded")
    parser.add_argument("--cache", help="a folder to keep and use, in place of an empty one")
    arguments = parser.parse_args()
    model = arguments.model or fetch()[0]
    first, second = (nnbounds.certify(model, feeds_for([tokens]), jobs=1) for tokens in (FIRST, SECOND))
    with tempfile.TemporaryDirectory() as empty:
        os.environ["XDG_CACHE_HOME"] = arguments.cache or empty
        answers = [checked("First", first), checked("Second", second), checked("Cut by 2%", cut(second, 0.98))]
    return int(answers != ["proved", "proved", "refuted"])


if __name__ == "__main__":
    sys.exit(main())
