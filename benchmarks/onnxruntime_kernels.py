"""Certify trained text models for the installed onnxruntime: are the bits its own, and what does that cost?

python -m benchmarks.onnxruntime_kernels MODEL.onnx ... [--tokens 128] [--inputs 1] [--repeats 3]

Each model's output bits are compared at 1, 9 and 128 tokens, and with padding. Each time is the least of several, on
one thread in a new process, and covers loading the model and certifying. The exit status is 1 unless every bit is
equal and every certificate is proved and tight.
"""

import argparse
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime

import nnbounds

_COMPARED = ((1, 0), (9, 0), (128, 0), (20, 7))
"""Tokens, and how many of them are padding."""


def feeds_for(model: nnbounds.Model, tokens: int, padding: int = 0, seed: int = 0) -> dict[str, np.ndarray]:
    ids = np.random.default_rng(seed).integers(1000, 20000, (1, tokens))
    mask = (np.arange(tokens) < tokens - padding).astype(np.int64)[None]
    feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    return {name: feeds[name] for name in model.input_names}


def has_the_same_bits(path: Path) -> bool:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, model = onnxruntime.InferenceSession(str(path), options), nnbounds.load(path)
    for tokens, padding in _COMPARED:
        feeds = feeds_for(model, tokens, padding)
        ours = model.run(feeds, kernels="onnxruntime", jobs=1).values()
        if [x.tobytes() for x in ours] != [x.tobytes() for x in session.run(None, feeds)]:
            return False
    return True


def certified(path: Path, kernels: str, tokens: int, inputs: int) -> tuple[float, float | None, bool]:
    """The CPU time, the bound, and whether it is proved and tight."""
    start = time.process_time()
    model = nnbounds.load(path)
    feeds = [feeds_for(model, tokens, seed=seed) for seed in range(inputs)]
    certificate = nnbounds.certify(model, feeds, kernels=kernels, jobs=1)
    return time.process_time() - start, certificate.max_error, certificate.status == "proved" and certificate.tight


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--inputs", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=3)
    options, passed = parser.parse_args(), True
    print("| Model | Same bits | Bound | Tight | Pinned | onnxruntime | Ratio |\n" + "|---" * 7 + "|")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for path in options.models:
            same = pool.submit(has_the_same_bits, path).result()
            runs = [
                pool.submit(certified, path, kernels, options.tokens, options.inputs).result()
                for _ in range(options.repeats)
                for kernels in ("pinned", "onnxruntime")
            ]
            (pinned, _, _), (own, bound, tight) = min(runs[::2]), min(runs[1::2])
            cells = path.stem, same, bound, tight, f"{pinned:.1f} s", f"{own:.1f} s", f"{own / pinned:.2f}"
            print("| " + " | ".join(map(str, cells)) + " |", flush=True)
            passed = passed and same and tight
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
