"""How the kernels use memory. Under the sanitizers, these tests show a read beyond an array too."""

import numpy as np
import pytest

from nnbounds import _kernels
from nnbounds.arith import floats
from nnbounds.arith.balls import algebra, products, tables
from nnbounds.arith.balls.tensor import Balls
from nnbounds.arith.native import computing, instruction_sets
from nnbounds.semantics.formats import FLOAT16, FLOAT32
from tests.instruction_sets import instruction_set

LENGTHS = range(1, 66)
"""Every remainder of the widest step, which is 64 floats."""


@pytest.fixture(params=instruction_sets())
def each_instruction_set(request):
    with instruction_set(request.param), computing(1):
        yield


def test_pooled_buffers_never_overlap():
    rng, live = np.random.default_rng(0), {}
    for mark in range(1, 250):
        live[mark] = _kernels.buffer(int(2 ** rng.uniform(0, 18)))
        live[mark][:] = mark
        if mark % 100 == 0:  # more at once than the pool keeps
            live = {key: buffer for key, buffer in live.items() if key % 10 == 0}
    assert all((buffer == mark).all() for mark, buffer in live.items())


def elementwise_results(x):
    balls = Balls.exactly(x)
    yield from (floats.try_function(op, FLOAT32, x)[0] for op in sorted(floats.NATIVE_FUNCTIONS))
    yield from (
        floats.unary("round", FLOAT16, x),
        floats.binary("div", FLOAT32, x, x),
        floats.reduce("cumsum", FLOAT32, x),
    )
    for result in (
        algebra.add(balls, balls, 3),
        algebra.mul(balls, balls, 3),
        tables.exp_table(3)(balls),
        tables.erf_table(3)(balls),
    ):
        yield np.stack(result.bounds().outward())


def test_elementwise_kernels_take_every_length(each_instruction_set):
    x = np.random.default_rng(0).normal(size=LENGTHS.stop).astype(np.float32)
    whole = list(elementwise_results(x))
    for length in LENGTHS:
        for found, expected in zip(elementwise_results(x[:length].copy()), whole, strict=True):
            assert np.array_equal(found, expected[..., :length]), length


def test_products_take_every_length_on_each_axis(each_instruction_set):
    rng = np.random.default_rng(0)
    for length in LENGTHS:
        for rows, depth, columns in [(length, 2, 3), (2, length, 3), (2, 3, length)]:
            a, b = (rng.integers(-99, 99, shape).astype(np.float32) for shape in [(rows, depth), (depth, columns)])
            assert np.array_equal(floats.matmul(FLOAT32, a, b), a @ b)
            ends = products.matmul(Balls.exactly(a), Balls.exactly(b), 3).bounds().outward()
            assert np.array_equal(ends, [a @ b, a @ b])
