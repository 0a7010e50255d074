"""The main kernels on one core, beside what this machine can do: NumPy's BLAS, and a plain copy."""

import argparse
import timeit
from collections.abc import Callable

import numpy as np
from threadpoolctl import threadpool_limits

from nnbounds.arith import floats
from nnbounds.arith.balls import algebra, functions
from nnbounds.arith.balls.tensor import Balls, number
from nnbounds.arith.balls.weights import times_weights
from nnbounds.arith.native import computing, instruction_sets
from nnbounds.semantics.formats import FLOAT32

ROWS, DEPTH, COLUMNS, LIMBS = 128, 384, 1536, 7
"""MiniLM's largest product, at its average precision."""


def seconds(work: Callable[[], object]) -> float:
    return min(timeit.repeat(work, number=1, repeat=15))


def row(kernel: str, work: Callable[[], object], yardstick: str, peak: float) -> None:
    taken = seconds(work)
    print(f"| {kernel} | {taken * 1e3:.2f} ms | {yardstick} | {peak * 1e3:.2f} ms | {taken / peak:.1f} |")


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    rng = np.random.default_rng(0)
    a, weights = (rng.normal(size=shape).astype(np.float32) for shape in ((ROWS, DEPTH), (DEPTH, COLUMNS)))
    weights.flags.writeable = False
    print(f"{instruction_sets()[-1]}\n\n| Kernel | Time | Yardstick | Its time | Ratio |\n|---|---|---|---|---|")
    with computing(1), threadpool_limits(1):
        left, x = (algebra.divide(Balls.exactly(v), number(3), LIMBS) for v in (a, a @ weights / 8))
        slices, wide = np.tile(a, (LIMBS - 1, 1)).astype(np.float64), weights.astype(np.float64)
        copy = np.empty_like(x.planes)
        single, double, moving = (
            seconds(f) for f in (lambda: a @ weights, lambda: slices @ wide, lambda: np.copyto(copy, x.planes))
        )
        row("Pinned float32 product", lambda: floats.matmul(FLOAT32, a, weights), "BLAS, float32", single)
        row("Product of balls", lambda: times_weights(left, weights, LIMBS), "BLAS on its slices", 2 * double)
        row("Sum of balls", lambda: algebra.add(x, x, LIMBS), "Copying them", moving)
        row("Elementwise product of balls", lambda: algebra.mul(x, x, LIMBS), "Copying them", moving)
        row("exp of balls", lambda: functions.exp(x, LIMBS), "Copying them", moving)
        row("erf of balls", lambda: functions.erf(x, LIMBS), "Copying them", moving)


if __name__ == "__main__":
    main()
