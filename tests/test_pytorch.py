"""Tensors where arrays go, exporting a module, and finding where an export departs from it."""

import copy
import os
import sys

import numpy as np
import pytest

import nnbounds
from nnbounds.testing import assert_close
from tests.onnx_models import ModelBuilder

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::FutureWarning")]


@pytest.fixture(scope="module")
def torch():
    if not os.environ.get("CI"):
        pytest.importorskip("onnxscript", reason="PyTorch is not installed: `make pytorch` adds it")
    import torch

    torch.set_num_threads(1)
    return torch


@pytest.fixture(scope="module")
def exported(torch, tmp_path_factory):
    """The exporter folds the norm into the convolution, so that the convolution's own result is in no tensor."""
    nn = torch.nn

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = nn.Sequential(nn.Conv1d(2, 4, 3), nn.BatchNorm1d(4), nn.ReLU(inplace=True))
            self.blocks = nn.ModuleList(nn.Sequential(nn.LayerNorm(4), nn.Linear(4, 4), nn.GELU()) for _ in range(2))

        def forward(self, x, gain):
            x = self.stem(x).transpose(1, 2) * gain
            for block in self.blocks:
                x = x + block(x)
            return {"rows": x}

    torch.manual_seed(0)
    module, path = Net(), tmp_path_factory.mktemp("export") / "net.onnx"
    module.stem[1].running_var.fill_(0.3)
    args = {"gain": torch.rand(4) + 1, "x": torch.randn(1, 2, 7)}
    return module, args, nnbounds.from_torch(module, args, path)


def test_tensors_work_wherever_arrays_do(torch):
    m = ModelBuilder()
    model = nnbounds.load(m.finish(m.node("Mul", m.input("x", ["n", 2]), np.float32([1, 3]), name="y")))
    x = np.float32([[0.5, -1.25], [3, 2]])
    y, wanted = torch.tensor(x * np.float32([1, 3]), requires_grad=True), nnbounds.certify(model, x, labels=[0, 1])
    for given in (torch.tensor(x, requires_grad=True), torch.tensor(x).bfloat16(), torch.tensor(x).to_sparse()):
        assert nnbounds.certify(model, given, labels=torch.tensor([0, 1])) == wanted
        assert model.run({"x": given})["y"].tolist() == y.tolist()
    assert model.run({"x": list(torch.tensor(x, requires_grad=True))})["y"].tolist() == y.tolist()
    assert nnbounds.compare(model, x, y, atol=0).status == "proved"
    assert_close(model, {"x": x}, y, atol=0)
    assert model.gradient({"x": x}, weights=y)["x"].lower.tolist() == (x * np.float32([1, 9])).tolist()
    ends = torch.tensor([-1.0, 1.0], requires_grad=True).bfloat16()
    assert nnbounds.certify(model, ranges={"x": tuple(ends)}, dims={"n": 1}, budget=0).status == "proved"
    with pytest.raises(nnbounds.InputError, match="'x' is not an array"):
        model.run({"x": torch.empty(1, 2, device="meta")})


def test_an_export_is_the_module_in_evaluation_mode(exported):
    module, args, model = exported
    assert module.training and module.stem[1].num_batches_tracked == 0
    wanted = copy.deepcopy(module).eval().double()(**{name: x.double() for name, x in args.items()})["rows"]
    (found,) = model.enclose(args).values()
    np.testing.assert_allclose(found.lower, wanted.detach(), rtol=1e-5, atol=1e-6)
    assert nnbounds.check(nnbounds.certify(model, [args]), "arb")


def test_a_faithful_export_is_round_off(exported):
    result = nnbounds.compare_torch(*exported)
    assert (result.finding, result.module, result.runtimes[0].name) == ("round-off", None, "PyTorch")
    assert result.runtimes[0].spans >= 8


@pytest.mark.parametrize(
    ("place", "attribute", "value"),
    [("blocks.1.2", "approximate", "tanh"), ("blocks.0.0", "eps", 1e-3), ("blocks.0.0", "eps", 100.0)],
)
def test_a_change_is_traced_to_its_submodule(exported, place, attribute, value):
    module, args, model = exported
    changed = copy.deepcopy(module)
    setattr(changed.get_submodule(place), attribute, value)
    result = nnbounds.compare_torch(changed, args, model)
    assert (result.finding, result.module) == ("not-round-off", place)
    assert f"in submodule {place!r}" in str(result).splitlines()[0]


def test_what_cannot_be_exported_is_named(torch, monkeypatch):
    with pytest.raises(nnbounds.UsageError, match=r"torch\.nn\.Module, not str"):
        nnbounds.from_torch("model.pt", ())
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(nnbounds.UsageError, match=r"nnbounds\[torch\]"):
        nnbounds.from_torch(torch.nn.ReLU(), torch.ones(1))
