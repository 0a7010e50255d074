"""Certify exported models in float32, and give the time, peak memory and bound for each.

python -m benchmarks.models FOLDER [NAME ...]

Models that FOLDER lacks are exported into it first, which needs what export_models.py does: in this Python,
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
from benchmarks.measuring import peak_megabytes
from benchmarks.minilm import Feeds
from nnbounds.frontend.graph import read_model
from nnbounds.inputs.feeds import completed

NAMES = (
    "distilbert",
    "distilgpt2",
    "flan-t5-small-encoder",
    "smollm2",
    "smollm2-builder",
    "smollm2-builder+cache",
    "mixtral",
    "vit",
    "dinov2",
    "whisper-tiny-encoder",
)
"""With `+cache`, a model takes the last token, after a cache that onnxruntime has filled with the others."""
SENTENCE = "The film is slow to start, but its last hour is as moving as anything made this year."
_IMAGE = ("pixel_values", (1, 3, 224, 224))
_FEATURES = {"vit": _IMAGE, "dinov2": _IMAGE, "whisper-tiny-encoder": ("input_features", (1, 80, 3000))}


def files_of(name: str, folder: Path) -> tuple[Path, Path]:
    """The model and its tokenizer. onnxruntime's builder writes a folder."""
    name = name.removesuffix("+cache")
    if name.endswith("-builder"):
        return folder / name / "model.onnx", folder / name / "tokenizer.json"
    return folder / f"{name}.onnx", folder / f"{name}.tokenizer.json"


def by_onnxruntime(path: Path, feeds: Feeds) -> Feeds:
    """Its outputs by name. A cache that is left out is empty."""
    session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, completed(read_model(path), feeds)[0]), strict=True))


def feeds_for(name: str, folder: Path) -> Feeds:
    """The sentence, or waves and seeded noise within [−1, 1], where both preprocessors put their values."""
    if name not in _FEATURES:
        ids = np.array([Tokenizer.from_file(str(files_of(name, folder)[1])).compile().encode(SENTENCE).ids])
        feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
        if name.endswith("+cache"):
            earlier = by_onnxruntime(files_of(name, folder)[0], {"input_ids": ids[:, :-1]})
            cache = {key.replace("present", "past_key_values"): x for key, x in earlier.items() if key != "logits"}
            feeds |= {"input_ids": ids[:, -1:], **cache}
        return feeds
    key, shape = _FEATURES[name]
    rows, columns = np.indices(shape[-2:])
    waves = 0.7 * np.sin(rows / 9) * np.cos(columns / 23)
    return {key: (waves + np.random.default_rng(0).uniform(-0.3, 0.3, shape)).astype(np.float32)}


def measure(name: str, folder: Path, feeds: Feeds, jobs: int) -> tuple[str, bool]:
    """A row of the table, and whether it shows a tight proof. onnxruntime runs last, to stay out of the peak."""
    path = files_of(name, folder)[0]
    model = nnbounds.load(path)
    start = time.process_time()
    certificate = nnbounds.certify(model, [feeds], jobs=jobs)
    seconds, peak = time.process_time() - start, peak_megabytes()
    ours, theirs = model.run(feeds, jobs=jobs), by_onnxruntime(path, feeds)
    cells = (
        name,
        "×".join(map(str, next(iter(feeds.values())).shape)),
        certificate.status + (", tight" if certificate.tight else ""),
        str(certificate.max_error),
        f"{max(np.abs(x).max() for x in ours.values()):.3g}",
        f"{max(np.abs(x - theirs[key]).max() for key, x in ours.items()):.1e}",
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
    if missing := {name.removesuffix("+cache") for name in names if not files_of(name, options.folder)[0].exists()}:
        script = Path(__file__).with_name("export_models.py")
        subprocess.run([options.exporter, script, options.folder, *sorted(missing)], check=True)
    print("| Model | Input | Status | Bound | Largest output | From onnxruntime | CPU time | Peak memory |")
    print("|---|---|---|---|---|---|---|---|")
    all_proved = True
    for name in names:  # each in a new process, so that the peak is its own
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as process:
            feeds = process.submit(feeds_for, name, options.folder).result()
            row, proved = process.submit(measure, name, options.folder, feeds, options.jobs).result()
        print(row, flush=True)
        all_proved &= proved
    return 0 if all_proved else 1


if __name__ == "__main__":
    raise SystemExit(main())
