"""Whether --max-memory holds at its tightest: each job is run with the least limit that nnbounds admits for it.

python -m benchmarks.memory_limits [--decoder MODEL]...
"""

import argparse
import re
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.measuring import command
from benchmarks.scaling import EXAMPLES, saved, vocabulary


def at_least_limit(title: str, *arguments: object, start: float = 100e6) -> None:
    """Each refusal says how much is missing, and the next try has that much."""
    limit, slowest = start, 0.0
    while (usage := command("certify", *arguments, "--max-memory", int(limit))).status == 2:
        figures = re.findall(r"([\d,.]+) ([MG])B (?:may be needed|in use)", usage.output)
        if len(figures) != 2:
            raise SystemExit(f"{title}: {usage.output}")
        asked = sum(float(size.replace(",", "")) * {"M": 1e6, "G": 1e9}[unit] for size, unit in figures)
        limit, slowest = 1.04 * max(asked, limit), max(slowest, usage.seconds)
    if usage.status or usage.peak > limit:
        raise SystemExit(f"{title} took {usage.peak / 1e6:.0f} MB of {limit / 1e6:.0f} MB:\n{usage.output}")
    print(f"| {title} | {slowest:.1f} s | {limit / 1e6:,.0f} MB | {usage} |", flush=True)


def attention(folder: Path, length: int) -> tuple[Path, Path]:
    np.save(folder / "x.npy", np.random.default_rng(0).standard_normal((1, 2, length, 16), np.float32))
    steps = "k = Transpose <perm = [0, 1, 3, 2]> (x) s = MatMul(x, k) p = Softmax(s) y = MatMul(p, x)"
    return saved(folder, f"g (float[1, 2, t, 16] x) => (float[1, 2, t, 16] y) {{ {steps} }}"), folder / "x.npy"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--decoder", action="append", default=[], type=Path, help="certify 23 tokens of it too")
    options = parser.parse_args()
    print("| Job | Slowest refusal | Least limit | Time | CPU time | Peak memory |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        at_least_limit("Logits, 256 tokens × 50,000", *vocabulary(folder, 50_000, 256))
        at_least_limit("Attention, 2 heads × 2,048 tokens", *attention(folder, 2048))
        pairs = EXAMPLES / "max_of_two.onnx", EXAMPLES / "max_of_two_inputs.npz"
        at_least_limit("max_of_two, 4,096 inputs, `portable`", *pairs, "--profile", "portable", start=200e6)
        at_least_limit("Attention, 2 heads × 512 tokens, `portable`", *attention(folder, 512), "--profile", "portable")
        np.savez(folder / "x.npz", input_ids=np.random.default_rng(0).integers(1000, 20000, (1, 23)))
        for model in options.decoder:
            at_least_limit(f"{model.stem}, 23 tokens", model, folder / "x.npz")


if __name__ == "__main__":
    main()
