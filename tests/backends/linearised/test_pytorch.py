"""PyTorch's CPU kernels are one more runtime that must stay inside the portable bounds."""

import os

import numpy as np
import onnx
import pytest

import nnbounds
from tests import example_files
from tests.campaign.trial import least_error
from tests.onnx_models import Fed, single_node
from tests.random_programs import values

pytestmark = pytest.mark.slow
WIDTH = 96
WEIGHTS = np.random.default_rng(0).normal(size=(WIDTH, 8)).astype(np.float32)
ONES = np.ones(WIDTH, np.float32)
NODES = {
    **{
        op: ((), lambda torch, x, op=op: getattr(torch, op.lower())(x))
        for op in ("Sqrt", "Exp", "Log", "Erf", "Tanh", "Sigmoid", "Sin", "Cos")
    },
    "Gelu": ((), lambda torch, x: torch.nn.functional.gelu(x)),
    "Softmax": ((), lambda torch, x: x.softmax(-1)),
    "ReduceMean": (([-1],), lambda torch, x: x.mean(-1, keepdim=True)),
    "MatMul": ((WEIGHTS,), lambda torch, x: x @ torch.tensor(WEIGHTS).to(x.dtype)),
    "LayerNormalization": ((ONES,), lambda torch, x: torch.nn.functional.layer_norm(x, [WIDTH])),
}
"""The stored operands of each node, and the same in PyTorch."""


@pytest.fixture(scope="module")
def torch():
    if not os.environ.get("CI"):
        pytest.importorskip("torch", reason="PyTorch is not installed: `make pytorch` adds it")
    import torch

    torch.set_num_threads(1)
    with torch.no_grad():
        yield torch


def assert_within_bounds(model, feeds, format, theirs):
    (bound,), (real,) = model.roundoff(feeds, format, "portable").values(), model.enclose(feeds).values()
    error = least_error(theirs.double().numpy(), real)
    assert (error <= bound).all()
    assert ((error > 0) & (bound < np.inf)).mean() > 0.25


@pytest.mark.parametrize("format", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("op", NODES)
def test_one_node_on_hostile_rows(torch, op, format):
    rng, (stored, compute) = np.random.default_rng(1), NODES[op]
    rows = np.stack([values(rng, (WIDTH,)) for _ in range(12)])
    if op in ("Sqrt", "Log"):
        rows = np.abs(rows)
    if op == "Gelu":  # PyTorch halves after the product, which moves a scale, and so overflows above 1.7e38
        rows = np.minimum(rows, 1.6e38)
    proto, feeds = single_node(op, Fed(rows), *stored, opset=20)
    theirs = compute(torch, torch.tensor(feeds["x0"]).to(getattr(torch, format)))
    assert_within_bounds(nnbounds.load(proto), feeds, format, theirs)


def test_the_trained_example(torch):
    from examples.train_max_of_two import MaxOfTwo

    graph, module = onnx.load(example_files.MODEL).graph, MaxOfTwo()
    stored = {x.name: torch.tensor(onnx.numpy_helper.to_array(x)) for x in graph.initializer}
    matrices = [stored[n.input[1]].T for n in graph.node if n.op_type == "MatMul" and n.input[1] in stored]
    for layer, matrix in zip(("query", "key", "value", "output"), matrices, strict=True):
        stored[f"attention.{layer}.weight"] = matrix
    module.load_state_dict({name: stored.get(name, x) for name, x in module.state_dict().items()})
    model, tokens = nnbounds.load(example_files.MODEL), example_files.some_tokens(24)
    for row, logits in zip(tokens, module(torch.tensor(tokens)), strict=True):
        assert_within_bounds(model, {"tokens": row[None]}, None, logits[None])
