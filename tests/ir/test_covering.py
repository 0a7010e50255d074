import numpy as np
import pytest

from nnbounds.backends.ranges import with_fixed_integers
from nnbounds.engine.prepared import Workspace
from nnbounds.frontend.graph import read_model
from nnbounds.ir.covering import Cover
from nnbounds.semantics.formats import Arithmetic
from tests.onnx_models import ModelBuilder
from tests.region_models import attention


def covers(model, large, small):
    graph = read_model(model)
    prepared = (Workspace(graph).prepare(dict.fromkeys(graph.inputs, (1, n)), Arithmetic()) for n in (large, small))
    larger, smaller = (with_fixed_integers(x.program) for x in prepared)
    return Cover(larger).covers(smaller)


@pytest.mark.parametrize("length", [1, 2, 8, 39])
def test_longer_attention_covers_shorter_but_not_the_reverse(length):
    assert covers(attention(), 40, length)
    assert not covers(attention(), length, 40)


def test_a_step_that_divides_by_the_length_is_not_covered():
    assert not covers(attention(pooled=True), 8, 4)


def test_an_index_that_only_fits_the_longer_table_is_not_covered():
    m = ModelBuilder()
    assert not covers(
        m.finish(m.node("Gather", m.input("x", [1, "n"]), m.input("i", [1, "n"], np.int64), axis=1)), 8, 4
    )


def test_weights_that_are_cut_differently_are_not_covered():
    m = ModelBuilder()
    x = m.input("x", [1, "n"])
    rows = m.node("Slice", np.ones((8, 2), np.float32), m.node("Neg", m.node("Shape", x, start=1)), [8], [0])
    assert not covers(m.finish(m.node("MatMul", x, rows)), 8, 4)
