"""The product of sliced matrices through BLAS, for any processor and precision.

Slices hold integers of at most 2^21, so a dot product of up to 2^11 of them never leaves the integers up to
2^53, whatever its order and whether or not it is fused. All that is asked of BLAS is that it multiplies
and adds the entries (Strassen's method, which none in NumPy uses, would form larger sums).
"""

from itertools import product

import numpy as np

from nnbounds import _kernels
from nnbounds.arith.balls.slices import Sliced, spread
from nnbounds.arith.balls.tensor import Balls
from nnbounds.arith.native import empty, for_each, thread_count

EXACT_DEPTH = 2**11
_BLOCK_BYTES = 1 << 23


def multiply(a: Sliced, b: Sliced, out: Balls) -> None:
    """From the pairs of slices whose level is under the number of a's slices, in blocks that stay in cache."""
    levels, batch, rows, depth = a.digits.shape
    runs = [(j, start) for j in range(min(len(b.digits), levels)) for start in range(0, depth, EXACT_DEPTH)]
    level = np.array([level for j, _ in runs for level in range(j, levels)], np.int32)

    digits, radius = a.digits.astype(np.float64), spread(a, b)

    def block(where: tuple[slice, slice]) -> None:
        matrices, columns = where
        result = out[matrices, :, columns]
        terms, done = empty((len(level), *result.shape), np.float64), 0
        for j, start in runs:
            span = slice(start, start + EXACT_DEPTH)
            left, to = digits[: levels - j, matrices, :, span], terms[done : done + levels - j]
            if batch == 1:  # all of a's slices in one call
                left, to = left.reshape(1, -1, left.shape[-1]), to.reshape(1, -1, to.shape[-1])
            np.matmul(left, b.digits[j, matrices, span, columns].astype(np.float64), out=to)
            done += levels - j
        summaries = a.summary[:, matrices], b.summary[:, matrices, :, columns]
        _kernels.ball_combine(terms, level, levels, depth, *summaries, radius[:, matrices, :, columns], result.planes)

    columns, entries = out.shape[-1], _BLOCK_BYTES // (8 * len(level) * rows)
    if batch == 1:
        for_each(block, list(product([slice(None)], _pieces(columns, max(entries, 64)))))
    else:
        for_each(block, list(product(_pieces(batch, entries // columns), _pieces(columns, max(entries, 64), 1))))


def _pieces(length: int, most: int, threads: int | None = None) -> list[slice]:
    """Even pieces of at most `most`, a whole number of them for each thread."""
    threads = threads or thread_count()
    count = -(-length // (max(most, 1) * threads)) * threads
    size = -(-length // count)
    return [slice(start, start + size) for start in range(0, length, size)]
