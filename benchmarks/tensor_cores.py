"""Hold the tensor-core rule against dot products that were recorded on real GPUs.

python -m benchmarks.tensor_cores FOLDER

The folder has a file for each GPU, such as a100.npz. For each of fp16, bf16 and tf32 that the GPU has, it holds the
float32 arrays FORMAT_a and FORMAT_b of [vectors, terms], and FORMAT_c and FORMAT_d of [vectors], where d = a·b + c.
Khattak and Mikaitis publish such recordings in north-numerical-computing/MATLAB-tensor-core on GitHub.
The exit status is 1 unless the native kernel, its rational twin and the checker's replay all give every d.
"""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

from nnbounds.arith import floats
from nnbounds.arith.rational.tensor_core import dot
from nnbounds.proof.common.tensor_cores import tensor_core_product
from nnbounds.semantics.tensor_cores import GPUS, TensorCore

_PREFIXES = {"float16": "fp16", "bfloat16": "bf16", "tf32": "tf32"}


def native(core: TensorCore, a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    """The kernel starts from 0, so a block comes first whose three products add up to c exactly."""
    first = np.zeros((len(c), core.block), np.float32)
    factors, rest = np.zeros_like(first), c
    for k in range(3):
        unit = np.ldexp(np.float32(1), np.frexp(c)[1] - 8 * (k + 1))
        digits = np.trunc(rest / unit)
        first[:, k], factors[:, k], rest = digits / 2**14, unit * 2**14, rest - digits * unit
    return floats.tensor_core_matmul(core, np.hstack([first, a])[:, None], np.hstack([factors, b])[..., None]).ravel()


def rational(core: TensorCore, a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    return np.array([dot(core, *vector) for vector in zip(a.tolist(), b.tolist(), c.tolist(), strict=True)])


def replayed(core: TensorCore, a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    a, b, c = (x.astype(np.float64) for x in (a, b, c))
    return tensor_core_product(core, a[:, None], b[..., None], c[:, None, None]).ravel()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder, passed = parser.parse_args().folder, True
    ways: tuple[Callable[..., np.ndarray], ...] = (native, rational, replayed)
    print("| GPU | Operands | Vectors | Native | Rational | Replayed |\n" + "|---" * 6 + "|")
    for gpu, cores in GPUS.items():
        with np.load(folder / f"{gpu}.npz") as recorded:
            for core in cores:
                a, b, c, d = (recorded[f"{_PREFIXES[core.operands]}_{name}"] for name in "abcd")
                same = [int((way(core, a, b, c) == d).sum()) for way in ways]
                print("| " + " | ".join(map(str, (gpu, core.operands, len(d), *same))) + " |", flush=True)
                passed = passed and min(same) == len(d) > 0
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
