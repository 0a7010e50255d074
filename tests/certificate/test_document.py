import hashlib
import json
import shutil

import jsonschema
import numpy as np
import pytest

import nnbounds
from nnbounds.certificate.encoding import schema
from tests import example_files
from tests.onnx_models import Fed, single_node


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("issued")
    tokens = example_files.some_tokens(3)
    shutil.copy(example_files.MODEL, folder / "model.onnx")
    np.savez(folder / "inputs.npz", tokens=tokens)
    np.save(folder / "labels.npy", tokens.max(1))
    options = {"labels": folder / "labels.npy", "atol": 0.5, "format": "fp16", "keep_float32": "Soft"}
    certificate = nnbounds.certify(folder / "model.onnx", folder / "inputs.npz", **options)
    certificate.save(folder / "cert.json")
    return certificate, folder / "cert.json"


def test_a_saved_certificate_meets_the_schema_and_loads_equal(saved):
    certificate, path = saved
    jsonschema.Draft202012Validator.check_schema(schema())
    jsonschema.validate(json.loads(path.read_text()), schema())
    assert nnbounds.Certificate.load(path) == certificate


def test_hashes_are_of_the_files_and_paths_move_with_the_folder(saved, tmp_path):
    moved = shutil.copytree(saved[1].parent, tmp_path / "moved")
    certificate = nnbounds.Certificate.load(moved / "cert.json")
    for subject in (certificate.model, certificate.input_set, certificate.labels):
        assert subject.path.parent == moved.resolve()
        assert subject.sha256 == hashlib.sha256(subject.path.read_bytes()).hexdigest()


def test_inputs_without_a_file_are_embedded_and_faults_are_strict_json(tmp_path):
    model, feeds = single_node("Log", Fed(np.float32([[np.nan, -0.0, np.inf]])))
    certificate = nnbounds.certify(model, feeds, labels=[1])
    certificate.save(tmp_path / "cert.json")
    loaded = nnbounds.Certificate.load(tmp_path / "cert.json")
    assert loaded == certificate and (loaded.status, loaded.max_error) == ("refuted", None)
    assert loaded.input_set.values[0]["x0"].tobytes() == feeds["x0"].tobytes()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[: len(text) // 2], "truncated"),
        (lambda text: "[]", "not an nnbounds certificate"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "upgrade"),
        (lambda text: text.replace('"proved"', '"fine"'), "status"),
        (lambda text: text.replace('"max_error": ', '"max_error": -', 1), "max_error"),
        (lambda text: text.replace('"atol": 0.5', '"atol": NaN'), "NaN"),
        (lambda text: text.replace('"atol": 0.5', '"atol": 1e999'), "1e999 is not a finite"),
        (lambda text: text.replace('"Soft"', '"("'), "regular expression"),
    ],
)
def test_a_damaged_certificate_is_refused(saved, tmp_path, damage, message):
    (tmp_path / "bad.json").write_text(damage(saved[1].read_text()))
    with pytest.raises(nnbounds.CertificateError, match=message):
        nnbounds.Certificate.load(tmp_path / "bad.json")
