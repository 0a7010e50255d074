"""The time of the whole `nnbounds certify` command, from start to exit, on a labelled input set.

python -m benchmarks.max_of_two [MODEL INPUTS LABELS]
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

EXAMPLES = Path(__file__).parent.parent / "examples"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="?", default=EXAMPLES / "max_of_two.onnx")
    parser.add_argument("inputs", nargs="?", default=EXAMPLES / "max_of_two_inputs.npz")
    parser.add_argument("labels", nargs="?", default=EXAMPLES / "max_of_two_labels.npy")
    parser.add_argument("--jobs", metavar="N", help="how many cores to use (default: all)")
    parser.add_argument("--repeats", type=int, default=5, metavar="N")
    options = parser.parse_args()
    command = [sys.executable, "-m", "nnbounds", "certify", options.model, options.inputs, "--labels", options.labels]
    if options.jobs:
        command += ["--jobs", options.jobs]
    times = []
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "cert.json")
        for _ in range(options.repeats):
            start = time.perf_counter()
            done = subprocess.run([*command, "-o", output], stdout=subprocess.PIPE, text=True)
            times.append(time.perf_counter() - start)
            if done.returncode:
                print(done.stdout, end="")
                return done.returncode
        certificate = json.loads(output.read_text())
    print(f"{options.model}: {len(certificate['inputs'])} inputs")
    for key in ("status", "max_error", "tight", "accuracy"):
        print(f"{key}: {certificate[key]}")
    print(f"seconds: median {statistics.median(times):.2f} of {len(times)}, from {min(times):.2f} to {max(times):.2f}")
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
