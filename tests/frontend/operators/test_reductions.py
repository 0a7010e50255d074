import numpy as np
import pytest

from tests.frontend.numpy_meaning import (
    arithmetic_steps,
    assert_agrees,
    assert_refused,
    floats,
    imported,
    integers,
    run,
)
from tests.onnx_models import Fed, single_node

REDUCTIONS = ["ReduceSum", "ReduceMean", "ReduceMax"]


@pytest.mark.parametrize("op", REDUCTIONS)
@pytest.mark.parametrize("axes", [None, [-1], [0], [2, 0]])
@pytest.mark.parametrize("keepdims", [0, 1])
def test_axes_are_an_attribute_in_old_opsets_and_an_input_in_new(op, axes, keepdims):
    assert_agrees(op, floats(2, 3, 4), axes=axes, keepdims=keepdims, opset=11)
    assert_agrees(op, floats(2, 3, 4), axes, keepdims=keepdims, opset=18)


@pytest.mark.parametrize("op", REDUCTIONS)
@pytest.mark.parametrize("noop", [0, 1])
def test_no_axes_mean_all_axes_or_none(op, noop):
    assert_agrees(op, floats(2, 3), [], noop_with_empty_axes=noop)


@pytest.mark.parametrize("op", REDUCTIONS)
@pytest.mark.parametrize("x", [floats(), integers(3, 5)])
def test_scalars_and_integers_reduce(op, x):
    assert_agrees(op, x)


@pytest.mark.parametrize("op", ["ReduceSum", "ReduceMax"])
def test_an_empty_axis_gives_the_identity(op):
    assert_agrees(op, floats(2, 0), [1])


def test_the_maximum_of_booleans():
    assert_agrees("ReduceMax", Fed([[False, True], [False, False]]), [1], opset=20)


def test_terms_are_in_row_major_order_however_the_axes_are_listed():
    program = imported(*single_node("ReduceSum", floats(2, 3, 4), [2, 0]))
    assert [b.params["perm"] for b in program.bindings if b.op == "transpose"] == [(1, 0, 2)]
    assert [b.args[0].shape for b in program.bindings if b.op == "sum"] == [(3, 8)]


def test_a_mean_is_not_rounded_between_its_sum_and_its_division():
    x = Fed(np.float16([60000, 60000]))
    assert arithmetic_steps("ReduceMean", x) == ["mean"]
    assert run(*single_node("ReduceMean", x))[0] == 60000


@pytest.mark.parametrize("axis", [None, 1, -1])
@pytest.mark.parametrize("keepdims", [0, 1])
@pytest.mark.parametrize("last", [0, 1])
def test_argmax_with_ties(axis, keepdims, last):
    x = Fed(np.sign(floats(4, 3, 5).value))
    assert_agrees("ArgMax", x, axis=axis, keepdims=keepdims, select_last_index=last)


@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize("exclusive", [0, 1])
@pytest.mark.parametrize("reverse", [0, 1])
@pytest.mark.parametrize("x", [floats(3, 2, 4), integers(1, 3), floats(0)])
def test_cumsum(axis, exclusive, reverse, x):
    assert_agrees("CumSum", x, axis, exclusive=exclusive, reverse=reverse)


@pytest.mark.parametrize(
    ("cause", "op", "operands"),
    [
        ("axis 2 is out of range", "ReduceSum", [floats(2, 3), [2]]),
        ("an axis twice", "ReduceSum", [floats(2, 3), [1, -1]]),
        ("from shapes and finite constants", "ReduceSum", [floats(2, 3), Fed([1])]),
        ("a list of integers", "ReduceSum", [floats(2, 3), [1.0]]),
        ("empty axis", "ArgMax", [floats(0)]),
        ("one integer", "CumSum", [floats(2, 3), [0, 1]]),
    ],
)
def test_bad_axes_are_refused(cause, op, operands):
    assert_refused(cause, op, *operands)
