"""MiniLM in nnbounds, beside onnxruntime and python-flint. From the top of the checkout:

python -m benchmarks.minilm             # times and memory at 128 tokens
python -m benchmarks.minilm --confirm   # every element's bound, checked in python-flint
"""

from __future__ import annotations

import argparse
import platform
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version

import numpy as np
import onnx
import onnxruntime
from tokenizers import CompiledTokenizer, Truncation

import nnbounds
from benchmarks import flint_reference
from benchmarks.measuring import least_seconds, peak_megabytes, seconds
from examples.certify_minilm import SENTENCES, feeds_for, fetch
from nnbounds.semantics.formats import FLOAT32

Feeds = dict[str, np.ndarray]

OUTPUT = "last_hidden_state"
FORMATS = ("float32", "float16", "bfloat16")
FLINT_BITS = 192
"""For timing: about the fewest that give a useful radius."""
CONFIRMING_BITS = 320
BATCHES = ((8,), (16,), (32,), (64,), (128,), (8, 13, 24), (9, 128))
"""The tokens in each sentence. A batch is padded to its longest."""


def batch_of(tokenizer: CompiledTokenizer, lengths: Sequence[int]) -> Feeds:
    """English text, cut to exactly these numbers of tokens, [CLS] and [SEP] included."""
    sentences = []
    for row, length in enumerate(lengths):
        text = " ".join(SENTENCES[(row + at) % len(SENTENCES)] for at in range(length))
        sentences.append(tokenizer.encode(text, truncation=Truncation(max_length=length)).ids)
    return feeds_for(sentences)


def prove(model: nnbounds.Model, feeds: Feeds, threads: int) -> None:
    certificate = nnbounds.certify(model, [feeds], jobs=threads)
    if certificate.status != "proved" or not certificate.tight:
        raise RuntimeError(f"the timed call gave no tight proof: {certificate}")


def onnxruntime_seconds(path: str, feeds: Feeds, threads: int) -> float:
    """The session ends here, so that its threads cannot spin while nnbounds is timed."""
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])
    return least_seconds(partial(session.run, None, feeds))


def measure(path: str, feeds: Feeds, thread_counts: Sequence[int], repeats: int, with_flint: bool) -> None:
    start = time.perf_counter()
    model = nnbounds.load(path)
    print(f"load: {time.perf_counter() - start:.2f} s")
    first = seconds(partial(prove, model, feeds, thread_counts[0]))
    print(f"first certify, jobs={thread_counts[0]}: {first:.2f} s")
    prove(model, feeds, thread_counts[-1])
    print(f"peak memory of the process, before onnxruntime or python-flint runs: {peak_megabytes():.0f} MB")
    print(
        "\n| Threads | onnxruntime | Run, float32 | Run, float16 | Run, bfloat16 | Certify |\n|---|---|---|---|---|---|"
    )
    for threads in thread_counts:
        runs = [partial(model.run, feeds, format, constants="clamp", jobs=threads) for format in FORMATS]
        # Rounds take turns, so that a slow spell of the machine falls on every column alike.
        rounds = [
            (
                onnxruntime_seconds(path, feeds, threads),
                *map(least_seconds, runs),
                seconds(partial(prove, model, feeds, threads)),
            )
            for _ in range(repeats)
        ]
        theirs, *ours = map(min, zip(*rounds, strict=True))
        cells = " | ".join(f"{taken * 1e3:.0f} ms ({taken / theirs:.1f}×)" for taken in ours)
        print(f"| {threads} | {theirs * 1e3:.1f} ms | {cells} |")
    if with_flint:
        flint = seconds(partial(flint_reference.evaluate, onnx.load(path), feeds, FLINT_BITS))
        print(f"\npython-flint, the real value alone, {FLINT_BITS} bits, one thread, once: {flint:.1f} s")


@dataclass(frozen=True)
class Confirmation:
    certificate: nnbounds.Certificate
    check: flint_reference.BoundCheck

    @property
    def holds(self) -> bool:
        """Every element's bound is sound and tight, and the certificate's covers the largest error."""
        stored = self.certificate.max_error
        covers = stored is not None and self.check.largest_error <= stored
        return self.certificate.status == "proved" and self.certificate.tight and self.check.confirmed and covers


def confirmation(model: nnbounds.Model, proto: onnx.ModelProto, feeds: Feeds) -> Confirmation:
    real = flint_reference.evaluate(proto, feeds, CONFIRMING_BITS)[OUTPUT]
    floats, bounds = model.run(feeds)[OUTPUT], model.roundoff(feeds)[OUTPUT]
    check = flint_reference.check_bounds(real, floats, bounds, FLOAT32.unit_roundoff, FLOAT32.smallest_normal)
    return Confirmation(nnbounds.certify(model, [feeds]), check)


def confirm(path: str, tokenizer: CompiledTokenizer, batches: Sequence[Sequence[int]]) -> bool:
    model, proto = nnbounds.load(path), onnx.load(path)
    print("| Tokens | Status | Stored bound | Largest error in Arb | Elements | Unsound | Loose |")
    print("|---|---|---|---|---|---|---|")
    all_hold = True
    for lengths in batches:
        found = confirmation(model, proto, batch_of(tokenizer, lengths))
        claimed = f"{', '.join(map(str, lengths))} | {found.certificate.status} | {found.certificate.max_error}"
        check = found.check
        checked = f"{check.largest_error:.4e} | {check.elements} | {check.unsound} | {check.loose}"
        print(f"| {claimed} | {checked} |", flush=True)
        all_hold &= found.holds
    print("\nconfirmed" if all_hold else "\nNOT CONFIRMED")
    return all_hold


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--confirm", action="store_true", help="check bounds in python-flint, in place of timing")
    parser.add_argument("--tokens", type=int, nargs="+", metavar="N", help="use one batch with these lengths")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2], metavar="N")
    parser.add_argument("--repeats", type=int, default=7, metavar="N", help="times are the least of so many rounds")
    parser.add_argument("--no-flint", action="store_true", help="do not time python-flint")
    options = parser.parse_args()
    path, tokenizer = fetch()
    libraries = ", ".join(f"{name} {version(name)}" for name in ("numpy", "onnxruntime", "python-flint"))
    print(f"{platform.machine()}, Python {platform.python_version()}, {libraries}\n")
    if options.confirm:
        return 0 if confirm(path, tokenizer, [options.tokens] if options.tokens else BATCHES) else 1
    feeds = batch_of(tokenizer, options.tokens or [128])
    print(f"input shape: {list(feeds['input_ids'].shape)}")
    measure(path, feeds, options.threads, options.repeats, not options.no_flint)
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
