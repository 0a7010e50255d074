import numpy as np
import pytest

import nnbounds
from tests.onnx_models import Fed, ModelBuilder, single_node

INF = np.inf
FINE = ("finite", None, True)


def faults(model, x, **options):
    """The verdict, the first fault and whether the outputs are finite, for each row. Both backends must agree."""
    found = []
    for backend in ("native", "rational"):
        certificate = nnbounds.certify(model, np.float32(x), backend=backend, **options)
        found.append([(r.verdict, r.first_fault, r.outputs_finite) for r in certificate.inputs])
        assert (certificate.status == "proved") == all(r.verdict == "finite" for r in certificate.inputs)
    assert found[0] == found[1]
    return found[0]


def one_node(op, *stored, width=1, **attributes):
    return single_node(op, Fed(np.zeros((1, width), np.float32)), *stored, **attributes)[0]


def test_overflow_starts_at_the_first_value_that_rounds_to_infinity():
    found = faults(one_node("Add", [65504.0]), [[15.5], [16]], format="float16")
    assert found == [FINE, ("overflow", "it", False)]


def test_a_pole_is_an_overflow_and_a_domain_error_is_a_nan():
    assert faults(one_node("Log"), [[0], [-1], [2]]) == [("overflow", "it", False), ("nan", "it", False), FINE]


def test_an_input_that_is_not_finite_or_rounds_to_infinity_is_named():
    found = faults(one_node("Tanh"), [[INF], [np.nan], [1e5]], format="float16")
    assert found == [("overflow", "x0", True), ("nan", "x0", False), ("overflow", "x0", True)]


def test_the_graphs_own_cast_of_an_input_is_charged_to_the_cast():
    assert faults(one_node("Cast", to=10), [[1e5]]) == [("overflow", "it", False)]


def test_an_accumulator_can_overflow_where_the_sum_would_not():
    model, x = one_node("ReduceSum", width=3), [[6e4, 6e4, -6e4]]
    assert faults(model, x, format="float16") == [FINE]
    assert faults(model, x, format="float16", accumulate="float16") == [("overflow", "it", False)]


def test_an_overflow_inside_a_composite_is_a_fault_though_it_is_absorbed():
    model, x = one_node("LayerNormalization", [1.0, 1.0], width=2), [[1e20, -1e20]]
    assert faults(model, x) == [("overflow", "it", True)]
    assert 1 <= nnbounds.certify(model, np.float32(x)).max_error <= 1.01


def test_the_first_fault_in_program_order_wins():
    m = ModelBuilder()
    big = m.node("Exp", m.input("x", [1, 1]), name="first")
    assert faults(m.finish(m.node("Sub", big, big)), [[100]]) == [("overflow", "first", False)]


def masked_softmax(guard=False):
    m = ModelBuilder()
    mask = m.node("Where", m.node("Less", m.input("x", [1, 2]), [0.0]), [-INF], [0.0])
    weights = m.node("Softmax", m.node("Add", "x", mask), name="softmax")
    return m, m.node("Where", m.node("IsNaN", weights), [0.0], weights) if guard else weights


def test_a_mask_is_no_fault_until_it_fills_a_row():
    m, weights = masked_softmax()
    assert faults(m.finish(weights), [[1, -1], [-1, -1]]) == [FINE, ("nan", "softmax", False)]


def test_a_nan_that_the_graph_replaces_is_handled():
    m, safe = masked_softmax(guard=True)
    assert faults(m.finish(safe), [[-1, -1]]) == [FINE]
    assert nnbounds.certify(m.finish(safe), np.float32([[-1, -1]]), atol=0).status == "proved"


def test_a_nan_with_another_use_is_not_handled():
    m, safe = masked_softmax(guard=True)
    assert faults(m.finish(safe, m.node("Neg", "softmax")), [[-1, -1]]) == [("nan", "softmax", False)]


@pytest.mark.parametrize(
    ("op", "x", "expected"),
    [("Mul", 1, "overflow"), ("Mul", 0, "nan"), ("Add", 1, "overflow"), ("Div", 1, "overflow"), ("Max", 1, "finite")],
)
def test_a_mask_used_as_a_number_is_a_fault(op, x, expected):
    assert faults(one_node(op, [-INF]), [[x]])[0][0] == expected


def test_a_constant_that_rounds_to_infinity_is_a_mask_and_a_warning():
    m = ModelBuilder()
    model = m.finish(m.node("Softmax", m.node("Add", m.input("x", [1, 2]), [0.0, -1e9], name="masking")))
    cast = nnbounds.certify(model, np.float32([[1, 2]]), format="float16")
    assert cast.status == "proved" and len(cast.warnings) == 1 and "'masking'" in cast.warnings[0]
    assert nnbounds.certify(model, np.float32([[1, 2]]), format="float16", constants="clamp").warnings == ()


def test_equal_infinities_differ_by_nothing():
    model = one_node("Min", [-INF])
    assert nnbounds.load(model).roundoff({"x0": np.float32([[1]])})["it"] == 0


def test_a_stored_nan_that_reaches_an_output_is_a_fault():
    m = ModelBuilder()
    model = m.finish(m.node("Where", m.node("Less", m.input("x", [1, 1]), [0.0]), [np.nan], "x", name="pick"))
    assert faults(model, [[1], [-1]]) == [FINE, ("nan", "pick", False)]
