import numpy as np
import pytest

from tests.frontend.numpy_meaning import assert_agrees, assert_refused, floats
from tests.onnx_models import Fed

X = floats(2, 3, 4)


@pytest.mark.parametrize("shape", [[24], [0, -1], [4, 0, 2], [-1, 0, 0, 1], [2, 3, 4]])
def test_reshape_copies_zeros_and_infers_minus_one(shape):
    assert_agrees("Reshape", X, shape)


def test_reshape_to_a_scalar_and_to_no_elements():
    assert_agrees("Reshape", floats(1, 1), [])
    assert_agrees("Reshape", floats(0, 3), [3, 0], allowzero=1)


@pytest.mark.parametrize("shape", [[5, 5], [-1, 5], [-1, -1], [-2, -12], [-1, -2], [1, 1, 24, 0]])
def test_impossible_reshapes_are_refused(shape):
    assert_refused("cannot reshape", "Reshape", X, shape)


@pytest.mark.parametrize("axis", [None, 0, 3, -1, -3])
def test_flatten(axis):
    assert_agrees("Flatten", X, axis=axis)


@pytest.mark.parametrize("axes", [None, [0], [-2, 0]])
def test_squeeze(axes):
    assert_agrees("Squeeze", floats(1, 3, 1, 2), axes=axes, opset=11)
    assert_agrees("Squeeze", floats(1, 3, 1, 2), *([axes] if axes else []), opset=13)


@pytest.mark.parametrize("axes", [[0], [-1], [4, 1], [-5, -1]])
def test_unsqueeze_counts_axes_in_its_result(axes):
    assert_agrees("Unsqueeze", X, axes=axes, opset=11)
    assert_agrees("Unsqueeze", X, axes, opset=13)


@pytest.mark.parametrize("perm", [None, [1, 2, 0], [0, 1, 2]])
def test_transpose(perm):
    assert_agrees("Transpose", X, perm=perm)


@pytest.mark.parametrize("shape", [[], [4], [1, 1], [2, 1, 6]])
def test_expand_broadcasts_both_ways(shape):
    assert_agrees("Expand", floats(3, 1), shape)


def test_concat():
    assert_agrees("Concat", floats(2, 1), floats(2, 0), floats(2, 3), axis=-1)


@pytest.mark.parametrize("axis", [None, 1, -1])
@pytest.mark.parametrize("indices", [-1, [], np.int32([[0, 1], [-2, 1]]), Fed([1, -1, 0])])
def test_gather(axis, indices):
    assert_agrees("Gather", X, indices, axis=axis)


@pytest.mark.parametrize(
    ("cause", "op", "operands", "attributes"),
    [
        ("axis 4 is out of range", "Flatten", [X], {"axis": 4}),
        ("size is not 1", "Squeeze", [X, [0]], {}),
        ("an axis twice", "Unsqueeze", [X, [0, 0]], {}),
        ("40 axes", "Unsqueeze", [X, list(range(37))], {}),
        ("not a permutation", "Transpose", [X], {"perm": [0, 1]}),
        ("do not broadcast", "Expand", [X, [5]], {}),
        ("cannot broadcast", "Expand", [floats(1), [-1]], {}),
        ("cannot join", "Concat", [X, floats(2, 3, 5)], {"axis": 0}),
        ("index 2 is out of range", "Gather", [X, [0, 2]], {}),
        ("index -3 is out of range", "Gather", [[1, 2], -3], {}),
        ("expected integers", "Gather", [X, 0.0], {}),
    ],
)
def test_ill_typed_nodes_are_refused(cause, op, operands, attributes):
    assert_refused(cause, op, *operands, **attributes)
