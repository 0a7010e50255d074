import numpy as np
import onnx
import pytest
import safetensors.numpy

from nnbounds.errors import ModelError
from nnbounds.frontend.graph import read_model
from tests.onnx_models import ModelBuilder


def model():
    m = ModelBuilder()
    return m.finish(m.node("Mul", m.input("x", [3]), np.float32([1, 2, 3])))


@pytest.mark.parametrize("place", ["model.onnx", "onnx/model.onnx"])
def test_a_folder_stands_for_its_one_model(tmp_path, place):
    (tmp_path / "onnx").mkdir()
    with pytest.raises(ModelError, match=r"no \.onnx file: export"):
        read_model(tmp_path)
    onnx.save(model(), tmp_path / place)
    assert read_model(tmp_path).path == tmp_path / place
    onnx.save(model(), (tmp_path / place).with_stem("model_fp16"))
    with pytest.raises(ModelError, match=f"2 models: name one, such as {place}, "):
        read_model(tmp_path)


def test_other_formats_are_named_and_onnx_is_read_under_any_name(tmp_path):
    safetensors.numpy.save_file({"w": np.ones(3)}, tmp_path / "model.safetensors")
    with pytest.raises(ModelError, match=r"weights and no graph: .* torch\.onnx\.export"):
        read_model(tmp_path / "model.safetensors")
    (tmp_path / "model.pt").write_bytes(b"PK\x03\x04" + bytes(30))
    with pytest.raises(ModelError, match=r"a PyTorch file: .* nnbounds\.from_torch"):
        read_model(tmp_path / "model.pt")
    (tmp_path / "model.pt").write_bytes(model().SerializeToString())
    assert list(read_model(tmp_path / "model.pt").inputs) == ["x"]


def test_external_data_that_was_never_fetched_is_named(tmp_path):
    onnx.save(model(), tmp_path / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    (tmp_path / "m.data").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n")
    with pytest.raises(ModelError, match=r"'m\.data', the data of .* is a Git LFS pointer"):
        read_model(tmp_path / "m.onnx")
