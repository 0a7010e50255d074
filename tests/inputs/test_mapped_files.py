import hashlib

import numpy as np
import pytest

import nnbounds
from nnbounds.frontend.graph import read_model
from nnbounds.inputs import mapped_files
from nnbounds.inputs.input_reading import read_inputs
from tests.onnx_models import ModelBuilder

X = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)


def model():
    m = ModelBuilder()
    return m.finish(m.node("Exp", m.input("x", ["batch", 3])))


@pytest.fixture(autouse=True)
def every_file_is_large(monkeypatch):
    monkeypatch.setattr(mapped_files, "MAPPED_BYTES", 1)


@pytest.mark.parametrize(
    ("name", "save", "stays_on_disk"),
    [
        ("x.npy", lambda path: np.save(path, X), True),
        ("x.npy", lambda path: np.save(path, np.asfortranarray(X)), False),
        ("x.npz", lambda path: np.savez(path, x=X), True),
        ("x.npz", lambda path: np.savez_compressed(path, x=X), False),
    ],
)
def test_a_mapped_file_gives_the_same_claims(tmp_path, name, save, stays_on_disk):
    path = tmp_path / name
    save(path)
    held = read_inputs(read_model(model()), path).runs[0].arrays["x"]
    assert (mapped_files.file_behind(held) is not None) == stays_on_disk
    found, expected = nnbounds.certify(model(), path), nnbounds.certify(model(), X)
    assert (found.inputs, found.input_set.values_sha256) == (expected.inputs, expected.input_set.values_sha256)
    assert found.input_set.sha256 == hashlib.sha256(path.read_bytes()).hexdigest()


def test_damage_is_still_noticed(tmp_path):
    path = tmp_path / "x.npz"
    np.savez(path, x=X)
    path.write_bytes(path.read_bytes().replace(X[20].tobytes(), X[21].tobytes()))
    with pytest.raises(nnbounds.InputError, match="damaged"):
        nnbounds.certify(model(), path)


def test_a_file_that_changes_during_the_run_gives_no_certificate(tmp_path):
    path = tmp_path / "x.npy"
    np.save(path, X)

    def append(done, total):
        with open(path, "ab") as stream:
            stream.write(b"more")

    with pytest.raises(nnbounds.InputError, match="changed"):
        nnbounds.certify(model(), path, progress=append)


def test_a_file_that_is_cut_short_during_the_run_does_not_kill_the_process(tmp_path):
    path = tmp_path / "x.npy"
    np.save(path, np.tile(X, (100, 1)))
    with pytest.raises(nnbounds.InputError, match="changed"):
        nnbounds.certify(model(), path, progress=lambda done, total: path.write_bytes(b""))


def test_scattered_rows_are_read_as_numpy_reads_them(tmp_path):
    np.save(tmp_path / "x.npy", X)
    run, which = read_inputs(read_model(model()), tmp_path / "x.npy").runs[0], np.array([7, 8, 9, 2, 39])
    assert np.array_equal(run.take(which).arrays["x"], X[which, None])
