import tracemalloc

import numpy as np
import onnx
import pytest

import nnbounds
from nnbounds import memory
from tests.frontend.numpy_meaning import floats
from tests.onnx_models import ModelBuilder, single_node

HUGE = [250_000, 100_000]
"""100 GB of float32."""


def declaring(**fields):
    model, _ = single_node("Neg", [1.0])
    model.graph.initializer[0].CopyFrom(onnx.TensorProto(name="weight_0", data_type=1, **fields))
    return model


@pytest.mark.parametrize(
    "model",
    [
        declaring(dims=HUGE),
        declaring(dims=HUGE, data_location=onnx.TensorProto.EXTERNAL),
        single_node("Expand", floats(1), HUGE)[0],
        single_node("ConstantOfShape", HUGE)[0],
        single_node("Tile", floats(1, 1), HUGE)[0],
        single_node("Pad", floats(1, 1), [0, 0, *HUGE])[0],
        single_node("Range", 0, 10**11, 1)[0],
        single_node("Attention", *[floats(1, 1, 200_000, 1)] * 3, opset=23)[0],
    ],
)
def test_a_huge_tensor_is_refused_before_any_allocation(model):
    tracemalloc.start()
    try:
        with pytest.raises(nnbounds.ModelError, match="over the limit of 2,147,483,648 elements"):
            nnbounds.load(model)
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()


def test_a_size_that_the_inputs_decide_is_checked_with_them():
    m = ModelBuilder()
    x = m.input("x", ["n", 1])
    model = nnbounds.load(m.finish(m.node("Add", x, m.node("Transpose", x))))
    with pytest.raises(nnbounds.ModelError, match=r"\(Add\).* over the limit"):
        model.run({"x": np.zeros((200_000, 1), np.float32)})


def test_only_outputs_and_weights_must_fit_in_memory_to_load_a_model(monkeypatch):
    monkeypatch.setattr(memory, "machine_memory", lambda: 10**9)
    monkeypatch.setattr(memory, "_used", lambda: (10**8, 0, 0))
    m = ModelBuilder()
    chain = [m.input("x", [10**8])]
    for _ in range(5):
        chain.append(m.node("Neg", chain[-1]))
    nnbounds.load(m.finish(chain[-1]))
    with pytest.raises(nnbounds.ModelError, match=r"2\.00 GB may be needed .* this machine allows 1\.00 GB"):
        nnbounds.load(m.finish(*chain[1:]))
    with pytest.raises(nnbounds.ModelError, match="the weights do not fit"):
        nnbounds.load(declaring(dims=[10**9], data_location=onnx.TensorProto.EXTERNAL))


@pytest.mark.slow
def test_a_graph_20_000_nodes_deep_is_certified():
    m = ModelBuilder()
    x, step = m.input("x", [1]), m.weight(0.1)
    for _ in range(20_000):
        x = m.node("Add", x, step)
    certificate = nnbounds.certify(m.finish(x), [{"x": np.zeros(1, np.float32)}], jobs=1)
    error = abs(float(np.full(20_000, 0.1, np.float32).cumsum()[-1]) - 20_000 * float(np.float32(0.1)))
    assert certificate.status == "proved"
    assert error <= certificate.max_error <= 1.01 * error
