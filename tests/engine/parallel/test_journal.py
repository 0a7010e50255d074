import errno
import hashlib
import json
import os
from pathlib import Path

import numpy as np
import onnx
import pytest

import nnbounds
from nnbounds.cli.main import main
from nnbounds.engine import prepared, work
from nnbounds.engine.parallel.journal import open_journal
from tests.onnx_models import ModelBuilder

ARGUMENTS = ["certify", "m.onnx", "x.npy", "--labels", "y.npy", "--atol", "1e-5", "-o", "c.json", "--jobs", "1"]


def save_model(scale=1.0):
    m = ModelBuilder()
    weights = np.random.default_rng(0).normal(size=(4, 4)).astype(np.float32) * np.float32(scale)
    onnx.save(m.finish(m.node("Tanh", m.node("MatMul", m.input("x", ["batch", 4]), weights))), "m.onnx")


class Shards:
    """Records which shards are worked on, and can interrupt."""

    def __init__(self, monkeypatch):
        self.done, self.limit = [], None
        certify_shard = work.certify_shard

        def counting(program, shard, *rest):
            if len(self.done) == self.limit:
                raise KeyboardInterrupt
            self.done.append(shard.first)
            return certify_shard(program, shard, *rest)

        monkeypatch.setattr(work, "certify_shard", counting)

    def run(self, *options, limit=None):
        self.done, self.limit = [], limit
        return main([*ARGUMENTS, *options])


@pytest.fixture
def shards(tmp_path, monkeypatch):
    """Five shards of two inputs."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(prepared.Prepared, "inputs_at_once", 2)
    save_model()
    np.save("x.npy", np.random.default_rng(1).normal(size=(10, 4)).astype(np.float32))
    np.save("y.npy", np.arange(10) % 4)
    return Shards(monkeypatch)


@pytest.fixture
def whole(shards, tmp_path):
    assert shards.run() == 0
    text = (tmp_path / "c.json").read_text()
    os.remove("c.json")
    return text


def test_an_interrupted_run_goes_on_and_gives_the_same_certificate(shards, whole, tmp_path):
    assert shards.run(limit=2) == 130
    assert not os.path.exists("c.json")
    assert shards.run("--resume", limit=1) == 130
    assert shards.run("--resume") == 0
    assert shards.done == [6, 8]
    assert (tmp_path / "c.json").read_text() == whole
    assert not os.path.exists("c.json.resume")


def test_a_line_cut_by_a_kill_or_changed_since_is_done_again(shards, whole, tmp_path):
    shards.run(limit=3)
    journal = tmp_path / "c.json.resume"
    journal.write_text(journal.read_text().replace('"finite"', '"nan"', 1)[:-40])
    assert shards.run("--resume", limit=2) == 130
    assert shards.done == [0, 4]
    assert shards.run("--resume") == 0
    assert shards.done == [6, 8]
    assert (tmp_path / "c.json").read_text() == whole


@pytest.mark.parametrize(
    "damage",
    [
        lambda record: record["correct"].pop(),
        lambda record: record["warnings"].append(1),
        lambda record: record["headroom"][0].update(largest=0),
        lambda record: record["inputs"][0].update(first_fault="a node"),
        lambda record: record["inputs"][0].update(max_error=-1),
        lambda record: record["inputs"][1].update(index=7),
    ],
)
def test_an_absurd_record_is_refused_even_if_its_hash_fits(shards, tmp_path, capsys, damage):
    shards.run(limit=1)
    journal = tmp_path / "c.json.resume"
    header, _, line = journal.read_text().splitlines()
    damage(record := json.loads(line.partition(" ")[2]))
    text = json.dumps(record)
    digest = hashlib.sha256(f"{header}\n{text}".encode()).hexdigest()
    journal.write_text(f"{header}\n{digest} {text}\n")
    assert shards.run("--resume") == 2
    assert "it is damaged" in capsys.readouterr().err


def test_a_full_disk_is_named_and_loses_nothing(shards, whole, tmp_path, monkeypatch, capsys):
    def full_after_three(descriptor):
        if len(shards.done) > 3:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full_after_three)
        assert shards.run() == 2
    assert "No space left" in capsys.readouterr().err
    assert shards.run("--resume") == 0
    assert shards.done[0] >= 6
    assert (tmp_path / "c.json").read_text() == whole


@pytest.mark.parametrize(
    ("change", "options", "named"),
    [
        (lambda: save_model(2), [], "the model"),
        (lambda: np.save("x.npy", np.zeros((10, 4), np.float32)), [], "the inputs"),
        (lambda: np.save("y.npy", np.zeros(10, int)), [], "the labels"),
        (lambda: None, ["--format", "float16"], "the formats"),
        (lambda: None, ["--atol", "1e-6"], "the tolerance"),
    ],
)
def test_a_change_is_refused_and_the_work_is_kept(shards, capsys, change, options, named):
    shards.run(limit=2)
    change()
    assert shards.run("--resume", *options) == 2
    assert named in capsys.readouterr().err
    assert os.path.exists("c.json.resume")


def test_a_file_of_the_users_is_never_taken_for_a_journal(shards, tmp_path):
    (tmp_path / "c.json.resume").write_text(json.dumps({"mine": 1}))
    assert shards.run() == shards.run("--resume") == 2
    assert json.loads((tmp_path / "c.json.resume").read_text()) == {"mine": 1}


def test_python_keeps_its_journal(shards):
    first = nnbounds.certify("m.onnx", "x.npy", resume="state")
    shards.done = []
    assert nnbounds.certify("m.onnx", "x.npy", resume="state") == first
    assert shards.done == []


def test_a_second_run_is_refused_while_the_first_holds_the_journal(shards, capsys):
    shards.run(limit=2)
    before = Path("c.json.resume").read_bytes()
    with open_journal(Path("c.json.resume")):
        assert shards.run("--format", "float16") == shards.run("--resume") == 2
    assert capsys.readouterr().err.count("another run is using") == 2
    assert Path("c.json.resume").read_bytes() == before


def test_a_record_counts_only_under_its_own_header(shards):
    journal = Path("c.json.resume")
    shards.run(limit=3)
    _, _, records = journal.read_text().partition("\n")
    shards.run("--format", "float16", limit=1)
    journal.write_text(journal.read_text() + records)
    assert shards.run("--format", "float16", "--resume") == 1
    assert shards.done == [2, 4, 6, 8]


def test_starting_again_says_so_and_loses_nothing(shards, capsys):
    shards.run(limit=2)
    assert "add --resume" in capsys.readouterr().err
    before = Path("c.json.resume").read_bytes()
    assert shards.run("--labels", "missing.npy") == 2
    assert Path("c.json.resume").read_bytes() == before
    assert shards.run() == 0
    assert shards.done == [0, 2, 4, 6, 8]
    assert "c.json.resume.old" in capsys.readouterr().err
    assert Path("c.json.resume.old").read_bytes() == before


def test_a_command_that_fails_at_once_leaves_no_journal(shards):
    assert shards.run("--labels", "missing.npy") == 2
    assert not Path("c.json.resume").exists()


def test_a_report_that_fails_at_the_end_leaves_the_certificate(shards, whole, capsys):
    os.symlink("/dev/full", "r.xml")
    assert shards.run("--report", "r.xml") == 2
    assert "The certificate is in c.json" in capsys.readouterr().err
    assert Path("c.json").read_text() == whole


def test_work_of_version_1_that_missed_an_overflow_is_done_again(tmp_path):
    m = ModelBuilder()
    x = m.input("x", ["batch", 1], np.int32)
    model, inputs, journal = m.finish(m.node("Add", x, x)), np.int32([[2**30]]), tmp_path / "state"
    nnbounds.certify(model, inputs, resume=journal)
    header, _, line = journal.read_text().splitlines()
    record = json.loads(line.partition(" ")[2])
    record["inputs"][0].update(verdict="finite", first_fault=None)
    text, header = json.dumps(record), json.dumps(json.loads(header) | {"version": 1})
    journal.write_text(f"{header}\n{hashlib.sha256(text.encode()).hexdigest()} {text}\n")
    assert nnbounds.certify(model, inputs, resume=journal).inputs[0].verdict == "overflow"
