import hashlib
import os
import shutil
import tracemalloc
from functools import partial

import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError

import nnbounds
from nnbounds import mappings
from nnbounds.frontend import graph as graphs
from nnbounds.frontend.embedded import parse_apart
from nnbounds.frontend.graph import read_model
from nnbounds.frontend.weight_store import Blocks, loads, pickling_for_children
from nnbounds.ir.evaluate import evaluate
from nnbounds.mappings import weights_behind
from nnbounds.proof import processes
from nnbounds.proof.common.deadline import Deadline
from nnbounds.proof.common.replay import REPLAY
from nnbounds.semantics.formats import Arithmetic
from tests.onnx_models import ModelBuilder, saved_with_large_data

WEIGHTS = np.random.default_rng(0).normal(size=(512, 512)).astype(np.float32)
FEEDS = {"x": np.ones((1, 512), np.float32)}


def linear():
    m = ModelBuilder()
    return m.finish(m.node("MatMul", m.input("x", [1, 512]), m.weight(WEIGHTS, "w")))


@pytest.fixture
def path(tmp_path):
    return saved_with_large_data(tmp_path / "m.onnx", linear())


def test_mapped_weights_give_the_same_claims_and_the_hash_of_their_file(path):
    assert weights_behind(read_model(path).weights["w"])
    certificate = nnbounds.certify(path, [FEEDS])
    assert certificate.inputs == nnbounds.certify(linear(), [FEEDS]).inputs
    digest = hashlib.sha256(path.with_name("m.onnx.data").read_bytes()).hexdigest()
    assert read_model(path).external_sha256 == {"m.onnx.data": digest}


def test_weights_at_an_odd_offset_are_copied(tmp_path):
    m = ModelBuilder()
    outputs = m.weight(np.ones(1025, np.int8), "first"), m.weight(WEIGHTS, "w")
    weights = read_model(saved_with_large_data(tmp_path / "m.onnx", m.finish(*outputs))).weights
    assert weights_behind(weights["first"])
    assert weights["w"].flags.aligned
    np.testing.assert_array_equal(weights["w"], WEIGHTS)


def cut_short(data):
    os.truncate(data, 0)


def cut_and_restored(data, weights):
    """Its size and its time are as they were, so only the lost pages tell."""
    before = data.stat()
    os.truncate(data, 0)
    weights.sum()
    os.truncate(data, before.st_size)
    os.utime(data, ns=(before.st_atime_ns, before.st_mtime_ns))


def overwritten(data):
    with open(data, "r+b") as stream:
        stream.write(bytes(64))
    os.utime(data, (0, 0))


@pytest.mark.parametrize("change", [cut_short, cut_and_restored, overwritten])
def test_a_file_that_changes_in_the_middle_of_a_run_is_an_error(path, change):
    model = nnbounds.load(path)
    program = model._workspace.prepare({"x": (1, 512)}, Arithmetic()).program
    if change is cut_and_restored:
        change = partial(change, weights=model._workspace.graph.weights["w"])

    def interfere(binding, operands, result):
        if binding.op == "input":
            change(path.with_name("m.onnx.data"))

    with pytest.raises(nnbounds.ModelError, match=r"m\.onnx\.data has changed since the model was loaded"):
        evaluate(program, REPLAY, FEEDS, interfere)
    with pytest.raises(nnbounds.ModelError, match="has changed"):
        model.run(FEEDS)


def test_a_file_that_is_replaced_or_deleted_stays_as_it_was_loaded(path):
    model = nnbounds.load(path)
    shutil.rmtree(path.parent)
    np.testing.assert_equal(model.run(FEEDS), nnbounds.load(linear()).run(FEEDS))


@pytest.mark.skipif(not os.path.exists("/proc/self/smaps"), reason="only Linux says which pages are resident")
def test_the_pages_of_a_large_file_leave_after_use(path, monkeypatch):
    def resident_kb():
        with open("/proc/self/smaps") as stream:
            return int(stream.read().split(f"{path}.data")[1].split("Rss:")[1].split()[0])

    model = nnbounds.load(path)
    model.run(FEEDS)
    assert resident_kb() >= WEIGHTS.nbytes / 1024
    monkeypatch.setattr(mappings, "_MOST_RESIDENT", 0)
    model.run(FEEDS)
    assert resident_kb() == 0


def test_embedded_weights_are_held_once_even_while_they_are_read(tmp_path, monkeypatch):
    monkeypatch.setattr(graphs, "MAPPED_BYTES", 1)
    m = ModelBuilder()
    onnx.save(m.finish(*(m.weight(WEIGHTS + n, f"w{n}") for n in range(8))), tmp_path / "m.onnx")
    tracemalloc.start()
    try:
        graph = read_model(tmp_path / "m.onnx")
        assert tracemalloc.get_traced_memory()[1] < 9.5 * WEIGHTS.nbytes
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(graph.weights["w7"], WEIGHTS + 7)
    assert graph.sha256 == hashlib.sha256((tmp_path / "m.onnx").read_bytes()).hexdigest()


def test_parsing_apart_is_parsing_whole_on_merged_and_damaged_files(tmp_path):
    m = ModelBuilder()
    first = m.finish(m.node("Add", m.weight(WEIGHTS[0, :3]), m.weight(WEIGHTS[1, :3]))).SerializeToString()
    rng = np.random.default_rng(0)
    files = [first, first + first, *(first[:length] for length in range(len(first)))]
    for at in rng.integers(len(first), size=1000):
        files.append(first[:at] + rng.bytes(1) + first[at + 1 :])
    accepted = 0
    with open(tmp_path / "m.onnx", "w+b") as stream:
        for data in files:
            stream.seek(0), stream.write(data), stream.truncate(), stream.seek(0)
            try:
                expected = onnx.ModelProto.FromString(data)
            except DecodeError:
                with pytest.raises(DecodeError):
                    parse_apart(stream)
                continue
            model, apart, _ = parse_apart(stream)
            for position, raw_data in apart.items():
                model.graph.initializer[position].raw_data = raw_data
            assert model.SerializeToString() == expected.SerializeToString()
            accepted += 1
    assert 100 < accepted < len(files) - 100


def views_of(weights):
    return [weights, weights.T, weights[::-3, 5:], weights[:0], weights[3, :4], np.ones(2)]


def test_views_of_one_tensor_travel_as_one_block():
    views, blocks = views_of(read_model(linear()).weights["w"]), Blocks()
    body = blocks.dumps(views)
    assert len(body) < 2000
    arrived = loads(body, [block.tobytes() for block in blocks.arrays])
    np.testing.assert_equal(arrived, views)
    assert [x.flags.writeable for x in arrived] == [x.flags.writeable for x in views]
    assert np.shares_memory(arrived[0], arrived[1])


def send_sums(arrays, send):
    send([(float(x.sum(dtype=float)), weights_behind(x) is not None) for x in arrays])


def test_other_processes_map_the_weights(path):
    arrays = [*views_of(read_model(path).weights["w"]), read_model(linear()).weights["w"][1:]]
    with pickling_for_children() as dumps:
        assert len(dumps(arrays)) < 3000
    path.with_name("m.onnx.data").unlink()
    expected = []
    send_sums(arrays, expected.append)
    assert list(processes.messages([partial(send_sums, arrays)], Deadline())) == expected
