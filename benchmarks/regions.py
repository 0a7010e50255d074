"""Figures for docs/benchmarks.md.

python benchmarks/regions.py radii                    a class of examples/max_of_two.onnx, stable in a ball
python benchmarks/regions.py bound MODEL BOX.vnnlib   a round-off bound over a box, and its check
python benchmarks/regions.py lengths MINILM.onnx      no fault for any tokens, at every length up to 512
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import nnbounds

TRANSFORMER = Path(__file__).parent.parent / "examples/max_of_two.onnx"
TOKENS = [3, 41]


def largest_radius(proved: Callable[[float], bool]) -> float:
    """Among those of two digits, by bisection."""
    radii = [float(f"{digits}e{power}") for power in range(-5, -2) for digits in range(10, 100)]
    least, most = -1, len(radii)
    while most - least > 1:
        middle = (least + most) // 2
        least, most = (middle, most) if proved(radii[middle]) else (least, middle)
    return radii[least] if least >= 0 else 0.0


def radii() -> None:
    model, label = nnbounds.load(TRANSFORMER), max(TOKENS)
    centre = model.run({"tokens": [TOKENS]}, tensors=["embedding"])["embedding"]

    def box(radius: float) -> dict:
        return {"embedding": (centre - np.float32(radius), centre + np.float32(radius))}

    def by_intervals(radius: float) -> bool:
        logits = model.ranges(box(radius), profile="portable", budget=0)["logits"]
        return bool(np.delete(logits.upper[0], label).max() < logits.lower[0, label])

    def verified(radius: float) -> nnbounds.PropertyCertificate:
        return nnbounds.verify(model, ranges=box(radius), label=label, profile="portable", budget=3, jobs=1)

    radius = largest_radius(lambda radius: verified(radius).status == "proved")
    print(f"intervals: {largest_radius(by_intervals)}; linear bounds: {radius}")
    start = time.process_time()
    checked(verified(radius), start)


def checked(certificate: nnbounds.PropertyCertificate | nnbounds.RegionCertificate, start: float) -> None:
    middle = time.process_time()
    result = nnbounds.check(certificate, jobs=1)
    print(
        f"{certificate.status}, {middle - start:.1f} CPU s; check: {result.status}, {time.process_time() - middle:.1f}"
    )


def bound(model: str, box: str) -> None:
    for profile in ("pinned", "portable"):
        start = time.process_time()
        certificate = nnbounds.certify(model, vnnlib=box, profile=profile, jobs=1)
        print(f"{profile}: {certificate.max_error} in {sum(len(x.leaves) for x in certificate.subdivisions)} parts")
        checked(certificate, start)


def lengths(model: str) -> None:
    ranges, start = {"input_ids": (0, 30521), "attention_mask": (0, 1), "token_type_ids": (0, 1)}, time.process_time()
    checked(nnbounds.certify(model, ranges=ranges, dims={"sequence_length": (1, 512)}, profile="portable"), start)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("figure", choices=("radii", "bound", "lengths"))
    parser.add_argument("files", nargs="*")
    options = parser.parse_args()
    {"radii": radii, "bound": bound, "lengths": lengths}[options.figure](*options.files)
