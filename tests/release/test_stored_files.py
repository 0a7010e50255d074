"""Certificates, journals and profile files of the release open whole."""

import hashlib
import json
from pathlib import Path

import pytest

import nnbounds
from tests.release import calls
from tests.release.interface import as_attributes, command, differences, outline, recorded

pytestmark = pytest.mark.usefixtures("files")


def stored(name):
    return json.loads(Path(f"{name}.cert.json").read_text())


@pytest.mark.parametrize("name", recorded("certificates"))
def test_a_certificate_keeps_every_field_through_load_and_save(name):
    certificate = calls.load_certificate(name)
    certificate.save("again.cert.json")
    assert list(differences(stored(name), stored("again"))) == []
    attributes = outline(as_attributes(certificate, certificate.to_json()))
    assert set(recorded("certificates")[name]["attributes"]) - attributes == set()


@pytest.mark.parametrize("name", recorded("certificates"))
def test_a_certificate_is_accepted_as_before(name):
    """What the release could not decide may now be accepted."""
    result = nnbounds.check(f"{name}.cert.json", jobs=1)
    assert result.status in ("proved", recorded("certificates")[name]["check"]), result.reason
    assert result.certificate_status == stored(name)["status"]


@pytest.mark.parametrize("name", [name for name in calls.CERTIFICATES if not name.startswith("region")])
def test_a_bound_is_no_looser_than_before(name):
    _, printed = command(f"certify {calls.CERTIFICATES[name]} --json")
    for old, new in zip(stored(name)["inputs"], json.loads(printed)["inputs"], strict=True):
        assert new["verdict"] == old["verdict"]
        if old["max_error"] is not None:
            assert new["max_error"] <= old["max_error"] * 1.01


def test_a_profile_file_has_the_same_settings():
    now = nnbounds.certify("small.onnx", "x.npy", profile="profile.toml").to_json()["arithmetic"]["family"]
    assert list(differences(stored("profile_file")["arithmetic"]["family"], now)) == []


def mark(journal):
    """Puts a warning in the first record. Only work that is taken from the journal can show it."""
    header, _, first, *rest = journal.read_text().split("\n")
    record = json.dumps(json.loads(first.partition(" ")[2]) | {"warnings": ["from the journal"]})
    journal.write_text("\n".join([header, f"{hashlib.sha256(record.encode()).hexdigest()} {record}", *rest]))


def assert_resumes(name):
    journal = Path(f"{name}.resume")
    finished = [json.loads(line.partition(" ")[2])["inputs"][0] for line in journal.read_text().split("\n")[2:5:2]]
    mark(journal)
    certificate = nnbounds.certify("text.onnx", "lengths.jsonl", resume=journal, **calls.JOURNALS[name])
    assert "from the journal" in certificate.warnings
    assert [result.index for result in certificate.inputs] == [0, 1, 2]
    for old, new in zip(finished, certificate.inputs, strict=False):
        assert {key: getattr(new, key) for key in old} == old


@pytest.mark.parametrize("name", calls.JOURNALS)
def test_a_journal_resumes(name):
    assert_resumes(name)


def test_a_journal_resumes_in_another_version(monkeypatch):
    """The version may be read from the package or from its metadata, so the journal's own is changed too."""
    monkeypatch.setattr(nnbounds, "__version__", "99.0")
    journal = Path("pinned.resume")
    assert journal.read_text().count('"0.1.0"') == 1
    journal.write_text(journal.read_text().replace('"0.1.0"', '"0.0.9"'))
    assert_resumes("pinned")


def test_the_command_resumes_from_beside_the_certificate():
    mark(Path("portable.resume").rename("new.json.resume"))
    assert command("certify text.onnx lengths.jsonl --profile portable -o new.json --resume")[0] == 0
    assert "from the journal" in nnbounds.Certificate.load("new.json").warnings


def test_a_journal_of_other_work_is_refused():
    with pytest.raises(nnbounds.UsageError, match="profile"):
        nnbounds.certify("text.onnx", "lengths.jsonl", resume="portable.resume", profile="gpu")
