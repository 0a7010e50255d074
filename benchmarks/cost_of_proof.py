"""What a certificate costs beside inference in onnxruntime, on two threads. From the top of the checkout:

python -m benchmarks.cost_of_proof                  # every row, in about two minutes
python -m benchmarks.cost_of_proof one faults       # some of them
"""

from __future__ import annotations

import argparse
import json
import random
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import onnxruntime
from tokenizers import CompiledTokenizer

import nnbounds
from benchmarks.max_of_two import EXAMPLES
from benchmarks.measuring import seconds
from benchmarks.minilm import Feeds, batch_of, onnxruntime_seconds, prove
from examples.certify_minilm import SENTENCES, feeds_for, fetch
from nnbounds.arith.native import instruction_sets

THREADS = 2
SHORTEST, LONGEST = 5, 24
ROWS = ("one", "many", "faults", "small")


def one_input(path: str, tokenizer: CompiledTokenizer, rounds: int) -> tuple[Sequence[float], ...]:
    """The seconds of nnbounds and of onnxruntime in each round. They take turns, so that a slow spell falls on both."""
    feeds, model = batch_of(tokenizer, [128]), nnbounds.load(path)
    certifying = partial(prove, model, feeds, THREADS)
    certifying()
    return (
        *zip(*[(seconds(certifying), onnxruntime_seconds(path, feeds, THREADS)) for _ in range(rounds)], strict=True),
    )


def short_inputs(tokenizer: CompiledTokenizer, count: int) -> list[Feeds]:
    """Shuffled English words, in lengths that are evenly spread and come in no order."""
    generator, words = random.Random(0), " ".join(SENTENCES).split()
    texts = (tokenizer.encode(" ".join(generator.choices(words, k=LONGEST))).ids for _ in range(count))
    return [feeds_for([[*ids[: generator.randint(SHORTEST, LONGEST) - 1], ids[-1]]]) for ids in texts]


def one_at_a_time(path: str, inputs: Sequence[Feeds]) -> float:
    """Without the time to load the model, which the command does pay."""
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])
    session.run(None, inputs[0])
    return seconds(lambda: [session.run(None, feeds) for feeds in inputs])


def command(folder: Path, *arguments: str | Path) -> float:
    """From the start of the process to its end."""
    output = folder / "cert.json"
    line = [sys.executable, "-m", "nnbounds", "certify", *arguments, "--jobs", str(THREADS), "-o", output]
    taken = seconds(partial(subprocess.run, line, stdout=subprocess.DEVNULL, check=True))
    certificate = json.loads(output.read_text())
    if not (certificate["tight"] or certificate.get("faults_only")):
        raise RuntimeError("the timed command gave no tight proof")
    return taken


def show(work: str, ours: float, theirs: float, most: int) -> None:
    print(f"| {work} | {ours:.3g} s | {theirs:.3g} s | {ours / theirs:.1f} × | {most} × |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"some of {', '.join(ROWS)}")
    parser.add_argument("--inputs", type=int, default=1000, metavar="N")
    parser.add_argument("--repeats", type=int, default=5, metavar="N", help="for the quick rows")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"there is no row {unknown.pop()!r}")
    rows, (path, tokenizer) = options.rows or ROWS, fetch()
    print(f"Instruction set: {instruction_sets()[-1]}\n")
    print("| Work | nnbounds | onnxruntime | Ratio | Target |\n|---|---|---|---|---|")
    if "one" in rows:
        ours, theirs_each = one_input(path, tokenizer, options.repeats)
        for word, pick in (("least", min), ("median", statistics.median)):
            show(f"MiniLM, 128 tokens, model loaded, the {word} round", pick(ours), pick(theirs_each), 20)
    with tempfile.TemporaryDirectory() as name:
        timed: Callable[..., float] = partial(command, Path(name))
        inputs, listed = short_inputs(tokenizer, options.inputs), Path(name, "inputs.jsonl")
        listed.write_text("".join(json.dumps({key: x.tolist() for key, x in one.items()}) + "\n" for one in inputs))
        theirs = one_at_a_time(path, inputs) if {"many", "faults"} & set(rows) else 0.0
        work = f"{len(inputs):,} inputs of {SHORTEST} to {LONGEST} tokens, the whole command"
        if "faults" in rows:
            show(f"{work}, `--faults-only`", timed(path, listed, "--faults-only"), theirs, 2)
        if "many" in rows:
            show(work, timed(path, listed), theirs, 15)
        if "small" in rows:
            model, pairs, labels = (EXAMPLES / f"max_of_two{end}" for end in (".onnx", "_inputs.npz", "_labels.npy"))
            median = statistics.median(timed(model, pairs, "--labels", labels) for _ in range(options.repeats))
            print(f"| max_of_two, 4,096 inputs, the whole command | {median:.3g} s | | | 2 s |")


if __name__ == "__main__":
    main()
