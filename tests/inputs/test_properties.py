"""Reading VNN-LIB as a property, and its boxes in the inputs' types."""

import gzip
from fractions import Fraction

import numpy as np
import pytest

from nnbounds.errors import InputError
from nnbounds.frontend.graph import read_model
from nnbounds.inputs.properties import Domain, Inequality, written
from nnbounds.inputs.property_reading import read_vnnlib_property
from nnbounds.inputs.region_reading import read_region
from tests.onnx_models import ModelBuilder

BOX = "(assert (<= 0 X_0 1)) (assert (<= 0 X_1 1))"
NETWORK = "(vnnlib-version <2.0>) (declare-network f (declare-input A float32 [1, 2]) (declare-output B Real [1,2]))"


def graph_of(dtype=np.float32):
    m = ModelBuilder()
    return read_model(m.finish(m.node("Neg", m.node("Abs", m.input("x", ["batch", 2], dtype), name="h"), name="y")))


@pytest.fixture
def read(tmp_path):
    def read(text, graph=None, ranges=None):
        (tmp_path / "p").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_vnnlib_property(graph or graph_of(), tmp_path / "p", ranges, None).property

    return read


def test_both_versions_and_every_way_to_save_them_give_one_property(read, tmp_path):
    old = "; a (comment\n(declare-const X_0 Real)\n" + BOX + "(assert (>= Y_1 (* 0.1 Y_0)))\n"
    new = NETWORK + "(assert (and (>= A[0,0] 0) (<= A [0, 0] 1.0) (>= A[0,1] 0) (<= A[0,1] 1)))"
    new += "(assert (not (< B[0,1] (/ B[0,0] 10))))"
    expected = read(old)
    assert expected.boxes[0].unsafe == ((Inequality((1, 0), (1, Fraction(-1, 10)), 0, False),),)
    for text in (gzip.compress(old.encode()), old.replace("\n", "\r\n").encode("utf-16"), gzip.compress(new.encode())):
        assert read(text) == expected
    assert np.array_equal(read_region(graph_of(), None, None, tmp_path / "p").ends["x"], [[[0, 0]], [[1, 1]]])


def test_a_union_of_boxes_keeps_each_ones_conditions_and_drops_the_empty(read):
    text = """(assert (= X_1 0.1)) (assert (or (<= Y_0 3) (!= Y_1 4)))
    (assert (or (and (<= 0 X_0 1)) (and (< 2 X_0) (>= 6 (* 2 X_0)) (<= Y_1 0)) (<= 5 X_0 4)))"""
    first, second = read(text).boxes
    assert (first.lower, first.upper) == ((0, Fraction(1, 10)), (1, Fraction(1, 10)))
    assert (second.lower[0], second.upper[0], second.open_lower) == (2, 3, (0,))
    assert [list(map(len, box.unsafe)) for box in (first, second)] == [[1, 1, 1], [2, 2, 2]]


def test_inner_tensors_and_inputs_can_be_watched(read):
    hidden = NETWORK.replace("(declare-output", '(declare-hidden H Real [2] "h") (declare-output')
    found = read(hidden + "(assert (<= 0 A[0,0] A[0,1] 1)) (assert (<= 0 A[0,1] 1)) (assert (<= A[0,0] 1))"
                 "(assert (> H[1] B[0,0]))")  # fmt: skip
    assert found.watched == ("h", "y", "x")
    assert [one.elements for one in found.boxes[0].unsafe[0]] == [(5, 4), (1, 2)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BOX, "says nothing of the outputs"),
        ("(assert (<= 0 X_0 1)) (assert (<= X_1 1)) (assert (<= Y_0 0))", "X_1 has no lower bound"),
        (BOX + "(assert (<= Y_2 0))", "outputs have 2 elements"),
        (BOX + "(assert (<= X_2 Y_0))", "inputs have 2 elements"),
        (BOX + "(assert (<= (* Y_0 Y_1) 0))", "not linear"),
        (BOX + "(assert (<= (/ Y_0 0) 0))", "not linear"),
        (BOX + "(assert (<= Y_0 nan))", "not a finite number"),
        (BOX + "(assert (<= Y_0 1e999))", "too large"),
        (BOX + "(assert (>= X_0 2)) (assert (<= Y_0 0))", "no input meets its bounds"),
        (BOX + "(assert (or (<= Y_0 0) (<= Y_1 0)))" * 17, "65,536 alternatives"),
        (NETWORK + "(assert (<= A[0,2] 0))", "no element"),
        (NETWORK + BOX, "X_0 is not declared"),
        (NETWORK.replace("[1,2]", "[3]"), r"gives B the shape \[3\]"),
        (NETWORK.replace("[1,2]", '[2] "z"'), "no output 'z'"),
        (NETWORK * 2, "several networks"),
        ("(vnnlib-version <3.0>)", "reads 1.0 and 2.0"),
        (gzip.compress(BOX.encode())[:-9], "truncated"),
    ],
    ids=lambda x: x[-30:] if isinstance(x, str) else "gzip",
)
def test_a_file_that_is_no_property_of_the_model_is_refused_with_the_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_proof_covers_rounded_ends_and_a_witness_does_not_use_them(read):
    stated = read("(assert (<= 0.7 X_0 0.8)) (assert (< 0 X_1 1)) (assert (<= Y_0 0))")
    floats, reals = (Domain(stated, graph_of(), real) for real in (False, True))
    below, above, least = np.float32(0.7), np.float32(0.8), 2.0**-149
    assert float(below) < 0.7 and float(above) > 0.8
    assert np.array_equal(floats.outer, [[[below, least]], [[above, 1 - 2.0**-24]]])
    assert np.array_equal(floats.inner, [[[below + 2.0**-24, least]], [[above - 2.0**-24, 1 - 2.0**-24]]])
    assert Fraction(reals.outer[0][0, 0]) < Fraction("0.7") < Fraction(np.nextafter(reals.outer[0][0, 0], 1))
    assert Fraction(reals.outer[1][0, 0]) > Fraction("0.8") and reals.outer[0][0, 1] == 0


def test_integers_take_the_whole_numbers_between_their_ends(read):
    graph = graph_of(np.int8)
    domain = Domain(read("(assert (< 1 X_0 3.5)) (assert (<= -999 X_1 -127)) (assert (<= Y_0 0))", graph), graph, False)
    assert np.array_equal(domain.outer, [[[2, -128]], [[3, -127]]]) and domain.points()[0].count == 4


@pytest.mark.parametrize("text", ["0", "-12", "0.1", "-0.000125", "1/3", "-22/7"])
def test_a_number_is_written_as_it_was_read(text):
    assert written(Fraction(text)) == text
