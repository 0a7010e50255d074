import numpy as np
import pytest
from onnx import TensorProto

from tests.frontend.numpy_meaning import assert_agrees, assert_refused, floats, integers, run
from tests.onnx_models import Fed, single_node

SPECIAL = np.float32([-np.inf, -1.5, -0.5, -0.0, 0.0, 0.25, 2.0, np.inf, np.nan])
COMPARISONS = ["Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal"]


@pytest.mark.parametrize("op", ["Neg", "Abs", "Floor", "Ceil", "Relu", "IsNaN", "Identity"])
def test_exact_functions_agree_on_special_values(op):
    assert_agrees(op, Fed(SPECIAL))


@pytest.mark.parametrize("op", ["Sqrt", "Exp", "Log", "Erf", "Tanh", "Sigmoid", "Sin", "Cos"])
@pytest.mark.parametrize("opset", [11, 22])
def test_elementary_functions(op, opset):
    assert_agrees(op, floats(3, 4), opset=opset)


def test_ceil_keeps_the_sign_of_zero():
    (result,) = run(*single_node("Ceil", Fed(SPECIAL[:-1])))
    assert result.tobytes() == np.ceil(SPECIAL[:-1]).tobytes()


@pytest.mark.parametrize("op", ["Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", *COMPARISONS])
@pytest.mark.parametrize("shapes", [((2, 1, 4), (3, 1)), ((), (3,)), ((), ()), ((0, 2), (2,))])
def test_both_operands_broadcast(op, shapes):
    assert_agrees(op, floats(*shapes[0]), floats(*shapes[1], seed=1))


@pytest.mark.parametrize("op", COMPARISONS)
def test_comparisons_with_nan_are_false(op):
    assert_agrees(op, Fed(SPECIAL[:, None]), Fed(SPECIAL))


@pytest.mark.parametrize("op", ["Max", "Min"])
@pytest.mark.parametrize("count", [1, 3])
def test_max_and_min_take_any_number_of_operands(op, count):
    assert_agrees(op, *(floats(4, seed=seed) for seed in range(count)))


@pytest.mark.parametrize("op", ["And", "Or", "Xor", "Equal"])
def test_truth_tables(op):
    assert_agrees(op, Fed([[False], [True]]), Fed([False, True]))


def test_not():
    assert_agrees("Not", Fed([False, True]))


def test_where_broadcasts_all_three_operands():
    assert_agrees("Where", Fed([[True], [False]]), floats(3), floats(4, 1, 1))


def test_relu_of_integers():
    assert_agrees("Relu", integers(9, dtype=np.int32))


@pytest.mark.parametrize("exponent", [np.int64(2), np.float64(3), np.int32([1, 2, 3])])
def test_pow_takes_an_exponent_of_another_type_that_converts_exactly(exponent):
    assert_agrees("Pow", floats(3), exponent)


def test_pow_takes_a_narrower_exponent_from_an_input():
    assert_agrees("Pow", floats(3, dtype=np.float64), Fed(np.float32([1, 2, 3])))


@pytest.mark.parametrize("exponent", [np.int64(2**24 + 1), np.float64(0.1), integers(3)])
def test_pow_never_rounds_its_exponent(exponent):
    assert_agrees("Pow", Fed(np.float32([-1, 0.5, 1.5])), exponent)


@pytest.mark.parametrize("to", ["FLOAT", "DOUBLE", "FLOAT16", "INT32", "INT64", "BOOL"])
def test_cast(to):
    assert_agrees("Cast", Fed(SPECIAL[1:-2]), to=getattr(TensorProto, to), saturate=1, opset=19)


@pytest.mark.parametrize(
    ("cause", "op", "operands", "attributes"),
    [
        ("do not broadcast", "Add", [floats(2), floats(3)], {}),
        ("different types", "Add", [floats(2), integers(2)], {}),
        ("expected floats", "Exp", [integers(2)], {}),
        ("expected booleans", "Xor", [floats(2), floats(2)], {}),
        ("expected booleans", "Where", [floats(2), floats(2), floats(2)], {}),
        ("cast to string", "Cast", [floats(2)], {"to": TensorProto.STRING}),
        ("cast to number 999", "Cast", [floats(2)], {"to": 999}),
    ],
)
def test_ill_typed_nodes_are_refused(cause, op, operands, attributes):
    assert_refused(cause, op, *operands, **attributes)
