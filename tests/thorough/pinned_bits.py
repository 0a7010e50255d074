"""Print a hash of each pinned primitive's results on fixed operands, and of the example's run, for each format.

Two machines must print the same. The operands come from integers alone, so they are the same on both.
"""

import hashlib

import numpy as np

import nnbounds
from nnbounds.arith import floats
from nnbounds.arith.native import computing
from nnbounds.backends.pinned import PINNED
from nnbounds.semantics.formats import COMPUTING_FORMATS, FORMATS
from tests import example_files
from tests.backends.test_pinned import BINARY, REDUCTIONS, UNARY, bound, held, landmarks, patterns


def operand(rng, format, shape):
    """Multiples of 2^-50 under 8, rounded to the format."""
    return floats.unary("round", format, rng.integers(-(2**53), 2**53, shape) / 2.0**50)


def cases(rng, format):
    marks, bits = landmarks(format), held(format, patterns(rng, format, 200))
    x, y = operand(rng, format, (2, 37, 131))
    for op in UNARY:
        yield op, (np.concatenate([marks, bits, x.ravel()]),), {}
    for op in BINARY:
        yield from ((op, pair, {}) for pair in [(marks[:, None], marks[None]), (bits, bits[::-1]), (abs(x), y)])
    for op in REDUCTIONS:
        yield from ((op, (rows,), {}) for rows in (x, bits.reshape(-1, 4)))
    yield from (("matmul", pair, {}) for pair in [(x, y.T), (bits.reshape(-1, 2), bits.reshape(2, -1))])
    for dtype in (*FORMATS, np.dtype(np.int32), np.dtype(np.uint64)):
        yield "cast", (np.concatenate([marks, bits, x.ravel()]),), {"dtype": dtype}


def digest(array):
    return hashlib.sha256(array.tobytes()).hexdigest()[:32]


def main():
    model = nnbounds.load(example_files.MODEL)
    for format in COMPUTING_FORMATS:
        for op, operands, params in cases(np.random.default_rng(0), format):
            with computing(2):
                result = PINNED[op](bound(op, format, operands, **params), *operands)
            print(format.name, op, result.shape, result.dtype, digest(result))
        for name, result in model.run({"tokens": example_files.some_tokens(256)}, format.name).items():
            print(format.name, name, digest(result))


if __name__ == "__main__":
    main()
