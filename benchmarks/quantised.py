"""MiniLM after each of onnxruntime's quantisers, certified against its float original. From the top of the checkout:

python -m benchmarks.quantised FOLDER             # makes the models there if need be, and prints times and bounds
python -m benchmarks.quantised FOLDER --confirm   # and has Arb check a certificate of each, on one short sentence

python -m benchmarks.quantised_decoder measures a decoder from onnxruntime's builder.
"""

from __future__ import annotations

import argparse
import logging
import shutil
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

import nnbounds
from benchmarks.minilm import batch_of
from examples.certify_minilm import REPOSITORY, fetch

Feeds = dict[str, np.ndarray]

SHORT_TOKENS = 8
CALIBRATION_TOKENS = (8, 16, 32, 64, 128)


class _Calibration(quantization.CalibrationDataReader):
    def __init__(self, batches: Sequence[Feeds]) -> None:
        self.batches = iter(batches)

    def get_next(self) -> Feeds | None:
        return next(self.batches, None)


def static_qdq(source: Path, target: Path, batches: Sequence[Feeds]) -> None:
    quantization.quantize_static(source, target, _Calibration(batches))


def dynamic(source: Path, target: Path, batches: Sequence[Feeds]) -> None:
    quantization.quantize_dynamic(source, target)


def four_bits(source: Path, target: Path, batches: Sequence[Feeds]) -> None:
    quantiser = MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=True)
    quantiser.process()
    onnx.save(quantiser.model.model, target)


def published(source: Path, target: Path, batches: Sequence[Feeds]) -> None:
    shutil.copyfile(hf_hub_download(REPOSITORY, "onnx/model_quantized.onnx"), target)


QUANTISERS: dict[str, Callable[[Path, Path, Sequence[Feeds]], None]] = {
    "quantized": published,
    "dynamic": dynamic,
    "static_qdq": static_qdq,
    "4bit": four_bits,
}
"""Each has onnxruntime's defaults, but for the block size and symmetry of the last."""


def timed(path: Path, reference: Path | None, feeds: Feeds, repeats: int) -> tuple[float, float, nnbounds.Certificate]:
    """CPU seconds on one thread: from the files to a certificate, and the least for one more input."""
    start = time.process_time()
    model, real = nnbounds.load(path), reference and nnbounds.load(reference)
    seconds = []
    for _ in range(1 + repeats):
        certificate = nnbounds.certify(model, [feeds], reference=real, jobs=1)
        seconds.append(time.process_time() - start)
        start = time.process_time()
    if certificate.status != "proved" or not certificate.tight:
        raise RuntimeError(f"the timed call gave no tight proof: {certificate}")
    return seconds[0], min(seconds[1:]), certificate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--confirm", action="store_true")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    source, tokenizer = fetch()
    original, feeds = Path(source), batch_of(tokenizer, [options.tokens])
    first, again, certificate = timed(original, None, feeds, options.repeats)
    print("| Model | Real side | From the files | One more input | Bound |\n|---|---|---|---|---|")
    print(f"| float | its own | {first:.1f} s | {again:.2f} s | {certificate.max_error} |", flush=True)
    options.folder.mkdir(parents=True, exist_ok=True)
    for name, quantiser in QUANTISERS.items():
        path = options.folder / f"minilm_{name}.onnx"
        if not path.exists():
            quantiser(original, path, [batch_of(tokenizer, [length]) for length in CALIBRATION_TOKENS])
        for side, reference in (("its own", None), ("the original", original)):
            own_first, own_again, certificate = timed(path, reference, feeds, options.repeats)
            times = f"{own_first / first:.2f} × | {own_again / again:.2f} ×"
            print(f"| {name} | {side} | {times} | {certificate.max_error} |", flush=True)
        if options.confirm:
            short = nnbounds.certify(path, [batch_of(tokenizer, [SHORT_TOKENS])], reference=original)
            print(f"{name}, checked by Arb: {nnbounds.check(short, 'arb').status}", flush=True)


if __name__ == "__main__":
    main()
