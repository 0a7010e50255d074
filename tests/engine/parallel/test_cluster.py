import os
import signal
import socket
from dataclasses import replace

import distributed
import numpy as np
import pytest

import nnbounds
from nnbounds.engine import prepared
from nnbounds.engine.parallel import cluster
from tests.onnx_models import ModelBuilder, saved_with_large_data


@pytest.fixture(scope="module")
def workers():
    """A real scheduler and two worker processes, on loopback."""
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 100}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **options) as local:
        yield local


def model():
    m = ModelBuilder()
    table = np.random.default_rng(0).normal(size=(32, 32)).astype(np.float32)
    hidden = m.node("Gather", table, m.input("token", ["batch"], np.int64))
    return m.finish(m.node("Softmax", m.node("MatMul", hidden, table)))


def test_a_killed_worker_loses_nothing(workers, monkeypatch):
    monkeypatch.setattr(prepared.Prepared, "inputs_at_once", 2)
    inputs = {"token": np.arange(32)}
    victims = [nanny.pid for nanny in workers.workers.values()]

    def kill_them_in_turn(done, total):
        if done >= 6 * (3 - len(victims)) and victims:
            os.kill(victims.pop(), signal.SIGKILL)

    found = nnbounds.certify(model(), inputs, scheduler=workers.scheduler_address, progress=kill_them_in_turn)
    assert not victims
    assert found == nnbounds.certify(model(), inputs)


def test_a_certificate_is_checked_on_the_cluster(workers):
    certificate = nnbounds.certify(model(), {"token": np.arange(3)})
    options = {"model": model(), "scheduler": workers.scheduler_address}
    assert nnbounds.check(certificate, "arb", **options).confirmed == 3
    false = replace(certificate, inputs=(*certificate.inputs[:2], replace(certificate.inputs[2], argmax_stable=False)))
    assert nnbounds.check(false, "arb", **options).reason.startswith("input 2")


def test_a_workers_error_arrives_as_it_is(workers):
    with pytest.raises(nnbounds.InputError, match="99"):
        nnbounds.certify(model(), {"token": np.array([99])}, scheduler=workers.scheduler_address)


def test_a_scheduler_that_is_not_there_is_named(monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(nnbounds.UsageError, match="cannot reach"):
            nnbounds.certify(model(), {"token": np.arange(2)}, scheduler=address)


def test_a_worker_with_other_source_is_refused(workers, monkeypatch):
    monkeypatch.setattr(cluster, "source_digest", lambda: "of another commit")
    with pytest.raises(nnbounds.UsageError, match="another version"):
        nnbounds.certify(model(), {"token": np.arange(2)}, scheduler=workers.scheduler_address)


@pytest.mark.slow
def test_losing_the_last_worker_ends_the_wait(monkeypatch):
    monkeypatch.setattr(prepared.Prepared, "inputs_at_once", 2)
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 100}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, processes=True, **options) as local:

        def remove_the_worker(done, total):
            if done:
                monkeypatch.setattr(cluster, "_WORKER_SECONDS", 2)
                local.sync(local.workers[0].close)

        with pytest.raises(nnbounds.UsageError, match="no worker"):
            nnbounds.certify(
                model(), {"token": np.arange(32)}, scheduler=local.scheduler_address, progress=remove_the_worker
            )


@pytest.mark.parametrize("shared_disk", [True, False])
def test_a_data_file_is_sent_only_to_workers_that_lack_it(workers, tmp_path, monkeypatch, shared_disk):
    m = ModelBuilder()
    weights = np.random.default_rng(int(shared_disk)).normal(size=(512, 512)).astype(np.float32)
    path = saved_with_large_data(tmp_path / "m.onnx", m.finish(m.node("MatMul", m.input("x", [1, 512]), weights)))
    loaded, inputs, sizes, send = nnbounds.load(path), [{"x": weights[:1]}], [], cluster._Sent._send
    monkeypatch.setattr(cluster._Sent, "_send", lambda self, block: sizes.append(len(block)) or send(self, block))
    if not shared_disk:
        path.with_name("m.onnx.data").unlink()
    assert nnbounds.certify(loaded, inputs, scheduler=workers.scheduler_address) == nnbounds.certify(loaded, inputs)
    assert sum(sizes) // weights.nbytes == (0 if shared_disk else 1)
