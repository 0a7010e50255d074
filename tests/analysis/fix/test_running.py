import numpy as np
import pytest

import nnbounds
from tests.onnx_models import ModelBuilder
from tests.onnxruntime_runs import by_onnxruntime


@pytest.mark.parametrize(
    ("operator", "indices", "reduction", "expected"),
    [
        ("ScatterND", [[1], [1]], "add", [2, 7, 6, 8]),
        ("ScatterND", [[1], [2]], "max", [2, 4, 6, 8]),
        ("ScatterElements", [1, 1], "mul", [2, 8, 6, 8]),
    ],
)
def test_the_fixed_file_runs_where_the_original_did(tmp_path, operator, indices, reduction, expected):
    m = ModelBuilder()
    x = m.input("x", [4])
    doubled = m.node("Add", x, x, name="doubled")
    scattered = m.node(operator, doubled, np.int64(indices), np.float32([1, 2]), reduction=reduction)
    feeds, path = {"x": np.float32([1, 2, 3, 4])}, tmp_path / "fixed.onnx"
    result = nnbounds.fix(m.finish(m.node("Abs", scattered)), [feeds], output=path)
    assert by_onnxruntime(path, feeds)[0].tolist() == expected
    assert {entry.op_type for entry in result.conversion.kept} <= {operator}
