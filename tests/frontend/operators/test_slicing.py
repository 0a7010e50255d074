from itertools import product

import pytest

from nnbounds.frontend.graph import read_model
from nnbounds.frontend.importer import import_program
from tests.frontend.numpy_meaning import assert_agrees, assert_model_agrees, assert_refused, floats
from tests.onnx_models import ModelBuilder

LARGEST = 2**63 - 1


@pytest.mark.parametrize("length", [0, 1, 4])
@pytest.mark.parametrize("step", [1, 3, -1, -2])
def test_slice_clamps_every_start_and_end(length, step):
    m = ModelBuilder()
    x = m.input("x", [length])
    places = [-LARGEST - 1, *range(-6, 7), 10**6]
    slices = [m.node("Slice", x, [start], [end], [0], [step]) for start, end in product(places, places)]
    assert_model_agrees(m.finish(*slices), {"x": floats(length).value})


def test_slice_on_several_axes():
    assert_agrees("Slice", floats(4, 5, 6), [1, 0], [3, LARGEST])
    assert_agrees("Slice", floats(4, 5, 6), [5, 1], [0, -1], [-1, 0], [-2, 1])
    assert_agrees("Slice", floats(4, 5, 6), [0, 1], [4, 5], None, [2, 3])


@pytest.mark.parametrize(
    ("start", "end", "step", "size"),
    [(0, LARGEST, 1, "n"), (-1, -LARGEST, -1, "n"), (0, 8, 1, "min(8,n)"), (-1, LARGEST, 1, "min(1,n)")],
)
def test_slices_of_a_symbolic_axis(start, end, step, size):
    m = ModelBuilder()
    y = m.node("Slice", m.input("x", ["n"]), [start], [end], [0], [step])
    assert str(import_program(read_model(m.finish(y))).outputs[y]) == f"float32[{size}]"


def test_split_by_sizes():
    assert_agrees("Split", floats(2, 6), axis=-1, split=[1, 0, 5], outputs=3, opset=11)
    assert_agrees("Split", floats(6, 2), [2, 4], outputs=2, opset=13)


def test_split_into_equal_parts():
    assert_agrees("Split", floats(6), outputs=3, opset=13)


@pytest.mark.parametrize("length", [6, 7, 8])
def test_with_num_outputs_the_last_part_may_be_smaller(length):
    assert_agrees("Split", floats(length), num_outputs=3, outputs=3)


@pytest.mark.parametrize(
    ("cause", "op", "operands", "options"),
    [
        ("a step is 0", "Slice", [[0], [1], [0], [0]], {}),
        ("differ in number", "Slice", [[0], [1, 2]], {}),
        ("cannot split", "Split", [], {"outputs": 2, "opset": 13}),
        ("cannot split", "Split", [[2, 2]], {"outputs": 2}),
        ("cannot split", "Split", [[6, -1]], {"outputs": 2}),
        ("cannot split", "Split", [[2, 3]], {"outputs": 3}),
        ("cannot split", "Split", [], {"outputs": 4, "num_outputs": 4}),
        ("num_outputs is 3", "Split", [], {"outputs": 2, "num_outputs": 3}),
        ("both", "Split", [[2, 3]], {"outputs": 2, "num_outputs": 2}),
    ],
)
def test_ill_formed_nodes_are_refused(cause, op, operands, options):
    assert_refused(cause, op, floats(5), *operands, **options)
