import hashlib

import numpy as np
import pytest

from nnbounds.errors import InputError
from nnbounds.frontend.graph import read_model
from nnbounds.inputs.input_reading import read_inputs
from tests.onnx_models import ModelBuilder


def graph(dtype=np.float32, **shapes):
    m = ModelBuilder()
    return read_model(m.finish(*(m.node("Identity", m.input(name, shape, dtype)) for name, shape in shapes.items())))


@pytest.mark.parametrize(
    ("declared", "given", "count", "each"),
    [
        (["n", 3], (5, 3), 5, (1, 3)),
        (["n", "m"], (1, 4), 1, (1, 4)),
        ([1, 3], (5, 3), 5, (1, 3)),
        ([2, 3], (6, 3), 3, (2, 3)),
        ([3], (5, 3), 5, (3,)),
        ([], (5,), 5, ()),
        (None, (5, 3), 5, (1, 3)),
    ],
)
def test_axis_0_counts_the_inputs(declared, given, count, each):
    x = np.arange(np.prod(given), dtype=np.float32).reshape(given)
    inputs = [feeds["x"] for feeds in read_inputs(graph(x=declared), {"x": x})]
    np.testing.assert_array_equal(inputs, x.reshape(count, *each), strict=True)


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [((2, 3), (3, 3), "different numbers"), ((2, 3), (2, 4), "dimension m"), ((0, 3), (0, 3), "no inputs")],
)
def test_arrays_must_agree(a, b, message):
    with pytest.raises(InputError, match=message):
        read_inputs(graph(a=["n", "m"], b=["n", "m"]), {"a": np.zeros(a), "b": np.zeros(b)})


def test_a_fixed_batch_must_be_filled():
    with pytest.raises(InputError, match="batches of 2"):
        read_inputs(graph(x=[2, 3]), np.zeros((5, 3)))


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (2**24 + 1, np.float32),
        (2**63 - 1, np.float64),
        (1.0, np.int64),
        (2**31, np.int32),
        (-1, np.uint64),
        (2**63, np.int64),
        (2, np.bool_),
        ("1", np.int64),
        (1j, np.float32),
    ],
)
def test_no_value_is_changed_to_fit(value, dtype):
    with pytest.raises(InputError, match="'x' has type"):
        read_inputs(graph(dtype, x=["n"]), {"x": [value]})


def test_the_hash_of_the_values_ignores_how_they_were_held():
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    expected = hashlib.sha256(b"".join(b'["x","float32",[1,3]]' + row.tobytes() for row in x)).hexdigest()
    for given in (x, x.astype(">f4"), np.asfortranarray(x), x.astype(int), [{"x": row[None]} for row in x]):
        assert read_inputs(graph(x=["n", 3]), given).values_sha256() == expected
