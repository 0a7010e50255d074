import hashlib
import json
import os
import shutil
from dataclasses import replace

import jsonschema
import numpy as np
import pytest

import nnbounds
from tests import example_files
from tests.certificate.schemas import schema
from tests.float_modes import ENVIRONMENTS, environment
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
    jsonschema.Draft202012Validator.check_schema(schema(nnbounds.Certificate))
    jsonschema.validate(json.loads(path.read_text()), schema(nnbounds.Certificate))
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
        (lambda text: text.replace('"atol": 0.5', f'"atol": {10**400}'), "not a finite"),
        (lambda text: text.replace('"index": 0', '"index": 0.5'), r"inputs\[0\].index"),
        (lambda text: text.replace('"Soft"', '"("'), "regular expression"),
    ],
)
def test_a_damaged_certificate_is_refused(saved, tmp_path, damage, message):
    (tmp_path / "bad.json").write_text(damage(saved[1].read_text()))
    with pytest.raises(nnbounds.CertificateError, match=message):
        nnbounds.Certificate.load(tmp_path / "bad.json")


def test_integers_may_be_written_with_a_point(saved):
    certificate, path = saved
    path.with_name("points.json").write_text(json.dumps(json.loads(path.read_text(), parse_int=float)))
    loaded = nnbounds.Certificate.load(path.with_name("points.json"))
    assert loaded == certificate and {type(loaded.inputs[1].index), type(loaded.input_set.count)} == {int}


def test_each_kind_names_the_other(saved, tmp_path):
    model, _ = single_node("Neg", Fed(np.float32([1])))
    nnbounds.certify(model, ranges={"x0": (0, 1)}, budget=0).save(tmp_path / "region.json")
    with pytest.raises(nnbounds.CertificateError, match="is a certificate for a region"):
        nnbounds.Certificate.load(tmp_path / "region.json")
    with pytest.raises(nnbounds.CertificateError, match="is a certificate for a set"):
        nnbounds.RegionCertificate.load(saved[1])


def test_a_witness_must_fit_its_type(tmp_path):
    model, _ = single_node("Exp", Fed(np.float32([1])))
    data = nnbounds.certify(model, ranges={"x0": 99}).to_json()
    data["witness"]["feeds"]["x0"]["values"] = [1e39]
    (tmp_path / "region.json").write_text(json.dumps(data))
    with pytest.raises(nnbounds.CertificateError, match="overflow"):
        nnbounds.RegionCertificate.load(tmp_path / "region.json")


def test_a_pipe_that_a_certificate_names_is_not_waited_for(saved, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    certificate = replace(saved[0], input_set=replace(saved[0].input_set, path=tmp_path / "pipe"))
    with pytest.raises(nnbounds.CertificateError, match="not a regular file"):
        nnbounds.check(certificate)


def test_empty_arrays_cannot_stand_for_endless_inputs(saved):
    endless = replace(saved[0].input_set, path=None, sha256=None, values=({"tokens": np.zeros((2**40, 0))},))
    with pytest.raises(nnbounds.CertificateError, match="it has only 3"):
        nnbounds.check(replace(saved[0], input_set=endless))


@pytest.mark.parametrize("mode", ENVIRONMENTS)
def test_numbers_are_read_and_written_alike_in_every_float_mode(saved, mode):
    path = saved[1].with_name("again.json")
    certificate = replace(saved[0], max_error=0.3, tolerance=replace(saved[0].tolerance, atol=0.1, rtol=5e-324))
    with environment(ENVIRONMENTS[mode]):
        certificate.save(path)
        loaded, text = nnbounds.Certificate.load(path), str(certificate)
    assert (loaded, text) == (certificate, str(certificate))


def test_a_subnormal_range_is_listed_whatever_the_float_mode():
    proto, _ = single_node("Sqrt", Fed(np.float32([1])))
    certificate = nnbounds.certify(proto, ranges={"x0": (-1e-40, -1e-41)}, budget=0)
    with environment(ENVIRONMENTS["flush"]):
        found = certificate.to_json()
    assert found == certificate.to_json()


def test_a_region_with_one_empty_end_is_shown():
    certificate = nnbounds.certify(single_node("Neg", Fed(np.float32([1])))[0], ranges={"x0": (0, 1)}, budget=0)
    assert "x0: empty" in str(replace(certificate, ranges={"x0": (np.array(0.0), np.zeros(0))}))
