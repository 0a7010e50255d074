import numpy as np
import pytest

from nnbounds.errors import NNBoundsError
from nnbounds.frontend.graph import read_model
from nnbounds.inputs.region_reading import read_region
from tests.onnx_models import ModelBuilder
from tests.region_models import TOKENS, attention


def graph_of(dtype, shape=(2,)):
    m = ModelBuilder()
    return read_model(m.finish(m.node("Identity", m.input("x", shape, dtype))))


@pytest.mark.parametrize(
    ("dtype", "given", "ends"),
    [
        (np.float16, (0.1, 0.3), (np.float16(0.1), np.float16(0.3))),
        (np.float32, 0.05, (np.float32(0.05), np.float32(0.05))),
        (np.float16, (-np.inf, 1e9), (-65504, 65504)),
        (np.float64, (-np.inf, 0.1), (np.finfo(np.float64).min, 0.1)),
        (np.int8, (-0.5, 1000), (0, 127)),
        (np.int64, (-np.inf, 2**63 - 2), (-(2**63), 2**63 - 2)),
        (np.bool_, 1, (True, True)),
    ],
)
def test_a_range_holds_what_its_numbers_become_when_they_are_fed(dtype, given, ends):
    assert tuple(end.item() for end in read_region(graph_of(dtype), {"x": given}).ends["x"]) == ends


@pytest.mark.parametrize(
    ("ranges", "dims", "message"),
    [
        ({}, {}, "try --range ids=0:19 --range mask=0:1"),
        (TOKENS, {}, "try --dim length=1:128"),
        (TOKENS | {"other": 1}, {}, "no input 'other'"),
        (TOKENS, {"size": 1}, "no dimension 'size'"),
        (TOKENS, {"length": (3, 2)}, "needs a size"),
        (TOKENS, {"length": 2.5}, "needs a size"),
        (TOKENS, {"length": (1, 10**6)}, "choices of sizes"),
        (TOKENS, {"batch": 2**20, "length": 2**20}, "too large"),
        (TOKENS | {"mask": (0.2, 0.8)}, {"length": 2}, "holds no int64"),
        (TOKENS | {"mask": (0, np.nan)}, {"length": 2}, "pair of numbers"),
        (TOKENS | {"mask": "01"}, {"length": 2}, "pair of numbers"),
        (TOKENS | {"mask": ([0, 1], 1)}, {"length": (2, 3)}, "has shape"),
    ],
)
def test_a_bad_region_is_named(ranges, dims, message):
    with pytest.raises(NNBoundsError, match=message):
        read_region(read_model(attention()), ranges, dims)


def test_the_points_of_a_region_are_all_of_its_inputs_once():
    region = read_region(read_model(attention()), TOKENS | {"ids": (3, 5)}, {"length": (1, 2)})
    points = list(region.points())
    assert len({(x["ids"].tobytes(), x["mask"].tobytes()) for x in points}) == len(points) == 6 + 36
    assert all(map(region.holds, points))
    assert read_region(read_model(attention()), TOKENS, {"length": 40}).points() is None


def test_vnnlib_bounds_each_element(tmp_path):
    text = """; a comment
    (set-logic QF_LRA) (declare-const X_0 Real) (declare-fun X_1 () Real)
    (assert (<= X_0 2)) (assert (>= X_0 (- 1.5)))
    (assert (or (and (<= 0.25 X_1) (>= 1e1 X_1) (<= X_1 4) (<= Y_0 Y_1)))) (check-sat)"""
    (tmp_path / "box").write_text(text)
    region = read_region(graph_of(np.float32), None, None, tmp_path / "box")
    assert np.array_equal(region.ends["x"], [[-1.5, 0.25], [2, 4]])
    assert "not checked" in region.notes[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(assert (= X_0 1)) (assert (<= X_1 1))", "X_1 has no lower bound"),
        ("(assert (<= X_2 1))", "inputs have 2 elements"),
        ("(assert (<= X_0 1_0))", "does not compare"),
        ("(assert (<= X_0 X_1))", "does not compare"),
        ("(assert (or (<= X_0 1) (>= X_0 2)))", "does not compare"),
        ("(assert (<= X_0 1)", "not closed"),
        ("(" * 5000, "too deeply"),
        ("words", "neither"),
    ],
)
def test_vnnlib_that_is_no_box_is_refused(tmp_path, text, message):
    (tmp_path / "box").write_text(text)
    with pytest.raises(NNBoundsError, match=message):
        read_region(graph_of(np.float32), None, None, tmp_path / "box")
