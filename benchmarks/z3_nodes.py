"""Have Z3 check the steps of a part of a trained text model: by default, MiniLM's first attention block.

python -m benchmarks.z3_nodes MODEL.onnx [--nodes REGEX] [--tokens 4] [--jobs 1]

The exit status is 1 unless every step of those nodes is proved.
"""

import argparse
import resource
import sys
import time
from pathlib import Path

import nnbounds
from benchmarks.onnxruntime_kernels import feeds_for


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--nodes", default=r"layer\.0/attention/")
    parser.add_argument("--tokens", type=int, default=4)
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    model = nnbounds.load(options.model)
    certificate = nnbounds.certify(model, [feeds_for(model, options.tokens)], jobs=options.jobs)
    cpu, wall = time.process_time(), time.perf_counter()
    result = nnbounds.check(certificate, "z3", nodes=options.nodes, jobs=options.jobs)
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(result.conclusion)
    print(f"{time.process_time() - cpu:.0f} s of CPU, {time.perf_counter() - wall:.0f} s in all, {gigabytes:.1f} GB")
    return 0 if result.nodes else 1


if __name__ == "__main__":
    sys.exit(main())
