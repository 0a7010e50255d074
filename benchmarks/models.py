"""Certify six trained models in float32, and give the time, peak memory and bound for each.

python -m benchmarks.models FOLDER [NAME ...]

Models that FOLDER lacks are exported into it first, which needs torch, transformers and onnxscript: in this Python,
or in the one given by --exporter. The exit status is 1 unless every model is proved with a tight bound.
"""

from __future__ import annotations

import argparse
import multiprocessing
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

import nnbounds
from benchmarks.minilm import Feeds, peak_megabytes

NAMES = ("distilbert", "distilgpt2", "flan-t5-small-encoder", "smollm2", "vit", "whisper-tiny-encoder")
SENTENCE = "The film is slow to start, but its last hour is as moving as anything made this year."
_FEATURES = {"vit": ("pixel_values", (1, 3, 224, 224)), "whisper-tiny-encoder": ("input_features", (1, 80, 3000))}


def feeds_for(name: str, folder: Path) -> Feeds:
    """The sentence, or waves and seeded noise within [−1, 1], where both preprocessors put their values."""
    if name not in _FEATURES:
        ids = np.array([Tokenizer.from_file(str(folder / f"{name}.tokenizer.json")).compile().encode(SENTENCE).ids])
        return {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    key, shape = _FEATURES[name]
    rows, columns = np.indices(shape[-2:])
    waves = 0.7 * np.sin(rows / 9) * np.cos(columns / 23)
    return {key: (waves + np.random.default_rng(0).uniform(-0.3, 0.3, shape)).astype(np.float32)}


def measure(name: str, folder: Path, jobs: int) -> tuple[str, bool]:
    """A row of the table, and whether it shows a tight proof. onnxruntime runs last, to stay out of the peak."""
    path = folder / f"{name}.onnx"
    model = nnbounds.load(path)
    feeds = feeds_for(name, folder)
    start = time.process_time()
    certificate = nnbounds.certify(model, [feeds], jobs=jobs)
    seconds, peak = time.process_time() - start, peak_megabytes()
    (ours,) = model.run(feeds, jobs=jobs).values()
    (theirs,) = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"]).run(None, feeds)
    cells = (
        name,
        "×".join(map(str, next(iter(feeds.values())).shape)),
        certificate.status + (", tight" if certificate.tight else ""),
        str(certificate.max_error),
        f"{np.abs(ours).max():.3g}",
        f"{np.abs(ours - theirs).max():.1e}",
        f"{seconds:.1f} s",
        f"{peak / 1e3:.1f} GB",
    )
    return f"| {' | '.join(cells)} |", certificate.status == "proved" and certificate.tight


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
    parser.add_argument("--exporter", default=sys.executable, metavar="PYTHON")
    parser.add_argument("--jobs", type=int, default=1, metavar="N")
    options = parser.parse_args()
    names = options.names or NAMES
    if unknown := set(names) - set(NAMES):
        parser.error(f"unknown models: {', '.join(sorted(unknown))}")
    if missing := [name for name in names if not (options.folder / f"{name}.onnx").exists()]:
        script = Path(__file__).with_name("export_models.py")
        subprocess.run([options.exporter, script, options.folder, *missing], check=True)
    print("| Model | Input | Status | Bound | Largest output | From onnxruntime | CPU time | Peak memory |")
    print("|---|---|---|---|---|---|---|---|")
    all_proved = True
    for name in names:  # each in a new process, so that the peak is its own
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            row, proved = process.submit(measure, name, options.folder, options.jobs).result()
        print(row, flush=True)
        all_proved &= proved
    return 0 if all_proved else 1


if __name__ == "__main__":
    raise SystemExit(main())
