from contextlib import suppress
from itertools import product

import numpy as np
import pytest
from onnx import TensorProto

from nnbounds.errors import ModelError
from nnbounds.frontend.folding import LARGEST_FOLDED
from nnbounds.frontend.graph import read_model
from nnbounds.frontend.importer import import_program
from nnbounds.frontend.operators.table import OPERATORS
from nnbounds.ir.dims import NeedsSizes, symbol
from tests.frontend.numpy_meaning import arithmetic_steps, assert_agrees, assert_refused, imported
from tests.onnx_models import ModelBuilder, single_node

A = np.int64([[7, -7, 0], [2**63 - 1, -3, 2]])
B = np.int64([2, 2, -3])
MASK = np.array([True, False, True])


@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        *((op, [A, B], {}) for op in ("Add", "Sub", "Mul", "Div", "Max", "Min", "LessOrEqual", "Greater")),
        *((op, [A], {}) for op in ("Neg", "Abs", "Transpose", "Flatten")),
        *((op, [MASK, MASK[:, None]], {}) for op in ("And", "Or", "Xor")),
        *((op, [A[:1], [1]], {}) for op in ("ReduceSum", "ReduceMax", "CumSum")),
        *(("Cast", [A], {"to": to}) for to in (TensorProto.INT32, TensorProto.UINT8, TensorProto.BOOL)),
        ("Add", [np.int32(2**31 - 1), np.int32(1)], {}),
        ("Div", [np.int32(-7), np.int32(2)], {}),
        ("Where", [MASK, A, B], {}),
        ("Gather", [A, [[-1, 0]]], {"axis": 1}),
        ("Gather", [B, 1], {}),
        ("Slice", [A, [-1], [-9], [1], [-2]], {}),
        ("Concat", [A, A], {"axis": 1}),
        ("Expand", [B, [2, 1]], {}),
        ("Range", [5, 0, -2], {}),
    ],
)
def test_integer_constants_fold_to_what_a_runtime_computes(op, operands, attributes):
    assert_agrees(op, *operands, **attributes)
    assert {b.op for b in imported(*single_node(op, *operands, **attributes)).bindings} == {"constant"}


def test_floats_are_never_folded():
    assert arithmetic_steps("Add", 0.1, 0.2) == ["add"]
    assert arithmetic_steps("Less", 0.1, 0.2) == ["less"]
    assert arithmetic_steps("Cast", 3, to=TensorProto.FLOAT) == ["cast"]
    assert arithmetic_steps("Cast", 0.5, to=TensorProto.INT64) == ["cast"]


def test_large_tensors_are_not_folded():
    assert arithmetic_steps("Neg", np.arange(LARGEST_FOLDED + 1)) == ["neg"]
    assert imported(*single_node("Expand", 1, [10**3, 10**3])).bindings[-1].op == "broadcast"


def test_division_by_a_constant_zero_is_named():
    assert_refused("divided by zero", "Div", 1, 0)


def filled(compute, shapes=None):
    """The shape of a tensor whose shape is `compute(builder, shape of x)`."""
    m = ModelBuilder()
    y = m.node("ConstantOfShape", compute(m, m.node("Shape", m.input("x", ["n", 6]))), name="y")
    return import_program(read_model(m.finish(y)), shapes).outputs[y].shape


def test_symbolic_sizes_pass_through_arithmetic_and_casts():
    def compute(m, shape):
        narrow = m.node("Cast", m.node("Mul", shape, 4), to=TensorProto.INT32)
        return m.node("Cast", m.node("Div", narrow, np.int32(2)), to=TensorProto.INT64)

    assert filled(compute) == (2 * symbol("n"), 12)


def test_a_symbolic_size_is_not_minus_one():
    assert filled(lambda m, shape: m.node("Where", m.node("Equal", shape, -1), 1, shape)) == (symbol("n"), 6)


def test_an_open_comparison_needs_sizes():
    def compute(m, shape):
        return m.node("Where", m.node("Less", shape, 4), 4, shape)

    with pytest.raises(NeedsSizes, match="node 'y'"):
        filled(compute)
    assert filled(compute, {"x": (3, 6)}) == (4, 6)


def test_an_open_comparison_that_feeds_no_shape_stays_a_binding():
    m = ModelBuilder()
    y = m.node("Less", m.node("Shape", m.input("x", ["n"])), 4)
    assert import_program(read_model(m.finish(y))).bindings[-1].op == "less"


def through_floats(*steps):
    def compute(m, shape):
        x = m.node("Cast", shape, to=TensorProto.FLOAT)
        for op, *operands in steps:
            x = m.node(op, x, *operands)
        return m.node("Cast", x, to=TensorProto.INT64)

    return compute


def test_a_shape_may_come_through_floats():
    assert filled(through_floats(("Div", 3.0), ("Ceil",)), {"x": (7, 6)}) == (3, 2)
    assert filled(through_floats(("Mul", 6.0), ("Pow", 0.5)), {"x": (24, 6)}) == (12, 6)
    with pytest.raises(NeedsSizes):
        filled(through_floats())


def test_a_shape_that_rounding_changes_is_refused():
    """float32 0.7 is under 7/10, and ten times it rounds up to 7."""
    with pytest.raises(ModelError, match=r"node 'y' .* depend on how floats round"):
        filled(through_floats(("Mul", 0.7)), {"x": (10, 6)})


@pytest.mark.parametrize("step", [("Log",), ("Div", 0.0), ("Sqrt",), ("Mul", 1e30)])
def test_a_shape_that_cannot_be_followed_exactly_is_refused(step):
    with pytest.raises(ModelError, match=r"node 'y' .* by plain arithmetic"):
        filled(through_floats(step), {"x": (10, 6)})


def test_a_range_of_floats_may_end_at_a_size():
    m = ModelBuilder()
    end = m.node("Cast", m.node("Size", m.input("x", ["n"])), to=TensorProto.FLOAT)
    program = import_program(read_model(m.finish(m.node("Range", 0.0, end, 2.0, name="y"))), {"x": (7,)})
    assert program.outputs["y"].shape == (4,)


def test_the_magnitude_of_a_named_size_is_that_size():
    m = ModelBuilder()
    sizes = m.node("Abs", m.node("Neg", m.node("Shape", m.input("x", ["n", 2]))))
    program = import_program(read_model(m.finish(m.node("ConstantOfShape", sizes, name="y"))))
    assert program.outputs["y"].shape == (symbol("n"), 2)


@pytest.mark.slow
def test_every_operator_takes_named_sizes_or_says_why_not():
    accepted = set()
    for op, count, axes in product(OPERATORS, (1, 2, 3), ([0], [0, 1])):
        for kinds in product(("sizes", "differences", "numbers"), repeat=count):
            m = ModelBuilder(opset=23)
            sizes = m.node("Gather", m.node("Shape", m.input("x", ["n", "k"])), axes)
            operands = {"sizes": sizes, "differences": m.node("Sub", sizes, [3]), "numbers": axes}
            with suppress(ModelError, NeedsSizes):
                import_program(read_model(m.finish(m.node(op, *(operands[kind] for kind in kinds)))))
                accepted.add(op)
    assert {"Abs", "Div", "Expand", "ReduceMax", "Slice"} <= accepted
