import numpy as np
import pytest

from tests.frontend.numpy_meaning import arithmetic_steps, assert_agrees, assert_refused, floats


@pytest.mark.parametrize(
    "attribute",
    [
        {"value": np.float64([[0.1, 2]])},
        {"value_float": 0.1},
        {"value_floats": [0.1, 2.0]},
        {"value_int": 0},
        {"value_ints": [1, -(2**63)]},
    ],
)
def test_constant(attribute):
    assert_agrees("Constant", **attribute)


@pytest.mark.parametrize("value", [None, np.float16([1.5]), np.int32([7]), np.array([True])])
@pytest.mark.parametrize("shape", [[], [2, 0], [2, 3], [50, 50]])
def test_constant_of_shape(value, shape):
    assert_agrees("ConstantOfShape", shape, value=value)


@pytest.mark.parametrize(("start", "end"), [(None, None), (1, None), (-1, 9), (-9, -1), (2, 1)])
def test_shape_clamps_its_start_and_end(start, end):
    assert_agrees("Shape", floats(2, 3, 4), start=start, end=end)


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.float32])
@pytest.mark.parametrize("operands", [(3, 9, 3), (3, 10, 3), (10, 4, -2), (10, 3, -2), (4, 1, 1), (0, 2000, 1)])
def test_range(dtype, operands):
    assert_agrees("Range", *map(dtype, operands))


def test_a_range_of_floats_is_one_composite():
    assert_agrees("Range", 0.0, 1.0, 0.1)
    assert arithmetic_steps("Range", 0.0, 1.0, 0.1) == ["progression"]


@pytest.mark.parametrize(
    ("cause", "op", "operands", "attributes"),
    [
        ("one value attribute", "Constant", [], {}),
        ("one value attribute", "Constant", [], {"value_int": 1, "value_float": 1.0}),
        ("'value_string' .* is not supported", "Constant", [], {"value_string": "text"}),
        ("one element", "ConstantOfShape", [[2]], {"value": np.float32([1, 2])}),
        ("cannot broadcast", "ConstantOfShape", [[-2]], {}),
        ("delta is 0", "Range", [0, 1, 0], {}),
        ("delta is 0", "Range", [0.0, 1.0, 0.0], {}),
        ("finite", "Range", [0.0, np.inf, 1.0], {}),
        ("scalars of one type", "Range", [0, 1.0, 1], {}),
        ("finite constants alone", "Range", [0.0, floats(), 1.0], {}),
    ],
)
def test_ill_formed_nodes_are_refused(cause, op, operands, attributes):
    assert_refused(cause, op, *operands, **attributes)
