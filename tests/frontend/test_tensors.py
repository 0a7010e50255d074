import hashlib

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from nnbounds.errors import ModelError
from nnbounds.frontend.graph import read_model
from nnbounds.frontend.tensors import DTYPES, TensorReader
from tests.onnx_models import ModelBuilder

WEIGHT = np.float32([[1, 2], [3, 4]])


@pytest.mark.parametrize("code", DTYPES)
@pytest.mark.parametrize("raw", [False, True])
def test_every_type_decodes_to_an_array_that_cannot_be_written(code, raw):
    value = np.array([[0, 1, 3]]).astype(DTYPES[code])
    tensor = numpy_helper.from_array(value) if raw else helper.make_tensor("w", code, [1, 3], value)
    array = TensorReader(None).read(tensor, "w")
    assert (array.dtype, array.shape, array.tobytes()) == (value.dtype, value.shape, value.tobytes())
    while isinstance(array, np.ndarray):
        assert not array.flags.writeable
        array = array.base


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"dims": [3], "raw_data": bytes(8)}, "8 bytes are stored, and 12 are needed"),
        ({"dims": [3], "float_data": [1.0]}, "does not hold"),
        ({"dims": [10**4, 10**4]}, "does not hold"),
        ({"dims": [-1], "raw_data": bytes(8)}, "negative size"),
        ({"data_type": TensorProto.COMPLEX64}, "unsupported element type complex64"),
    ],
)
def test_a_bad_tensor_is_named(fields, cause):
    with pytest.raises(ModelError, match=f"the weight .*{cause}"):
        TensorReader(None).read(TensorProto(**{"data_type": TensorProto.FLOAT, **fields}), "the weight")


def save_with_external_weight(path, **entries):
    m = ModelBuilder()
    model = m.finish(m.weight(WEIGHT, "w"))
    tensor = model.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


def test_external_data_is_read_at_its_offset_and_hashed_whole(tmp_path):
    data = b"abc" + WEIGHT.tobytes() + b"more"
    (tmp_path / "data").mkdir()
    (tmp_path / "data/w.bin").write_bytes(data)
    graph = read_model(save_with_external_weight(tmp_path / "m.onnx", location="data/w.bin", offset=3))
    np.testing.assert_array_equal(graph.weights["w"], WEIGHT, strict=True)
    assert graph.weights["w"].flags.aligned
    assert graph.external_sha256 == {"data/w.bin": hashlib.sha256(data).hexdigest()}


def test_the_links_of_the_hugging_face_cache_are_followed(tmp_path):
    save_with_external_weight(tmp_path / "blobs/1111", location="model.onnx_data", length=16)
    (tmp_path / "blobs/2222").write_bytes(WEIGHT.tobytes())
    folder = tmp_path / "snapshots/main/onnx"
    folder.mkdir(parents=True)
    (folder / "model.onnx").symlink_to("../../../blobs/1111")
    (folder / "model.onnx_data").symlink_to("../../../blobs/2222")
    np.testing.assert_array_equal(read_model(folder / "model.onnx").weights["w"], WEIGHT)


@pytest.mark.parametrize("location", ["../private.bin", "{root}/private.bin", "link.bin", "up/private.bin"])
def test_data_outside_the_folder_is_refused(tmp_path, location):
    (tmp_path / "private.bin").write_bytes(WEIGHT.tobytes())
    path = save_with_external_weight(tmp_path / "model/m.onnx", location=location.format(root=tmp_path))
    (tmp_path / "model/link.bin").symlink_to("../private.bin")
    (tmp_path / "model/up").symlink_to("..")
    with pytest.raises(ModelError, match="outside the model's folder"):
        read_model(path)


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"location": "lost.bin"}, "no such file"),
        ({"location": "w.bin", "offset": 8}, "bytes 8 to 24 of 'w.bin', which has 16"),
        ({"location": "w.bin", "length": 8}, "8 bytes are stored"),
        ({"location": "w.bin", "offset": "start"}, "does not hold"),
    ],
)
def test_missing_or_short_data_is_named(tmp_path, entries, cause):
    (tmp_path / "w.bin").write_bytes(WEIGHT.tobytes())
    with pytest.raises(ModelError, match=f"initializer 'w' .*{cause}"):
        read_model(save_with_external_weight(tmp_path / "m.onnx", **entries))


def test_a_proto_has_no_folder_for_external_data(tmp_path):
    path = save_with_external_weight(tmp_path / "m.onnx", location="w.bin")
    with pytest.raises(ModelError, match="give the model's path"):
        read_model(onnx.load(path, load_external_data=False))
