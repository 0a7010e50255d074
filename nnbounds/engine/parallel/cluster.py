"""A map on a Dask cluster. Workers need nnbounds, but no shared disk. Dask sends pickles, so it must be trusted."""

import hashlib
import pickle
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from nnbounds.arith.native import computing
from nnbounds.errors import UsageError
from nnbounds.frontend.weight_store import Blocks, Buffer, Place, loads, mapped_here, place_of
from nnbounds.mappings import weights_behind

T = TypeVar("T")
R = TypeVar("R")

_CONNECT_SECONDS = 10
_WORKER_SECONDS = 60
_POLL_SECONDS = 1
_LOCK = threading.Lock()
_UNPACKED: dict[str, Callable[[Any], Any]] = {}
"""On a worker: the latest work, with the model and all that it has cached."""


def map_on_cluster(work: Callable[[T], R], items: Iterable[T], address: str) -> Generator[R, None, None]:
    """The results as they come. `work` is sent once, and each worker keeps it between items.

    It goes as a task's result and is not scattered, so the scheduler can send it again if its workers are lost.
    """
    try:
        import distributed
    except ImportError:
        raise UsageError("a scheduler needs Dask: install nnbounds with its `dask` extra") from None
    with _connected(distributed, address) as client, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        sent = _Sent(distributed, client, work)
        waiting, running = iter(items), dict[Any, bytes]()
        while True:
            try:
                room = 2 * sum(_workers(client, address).values()) - len(running)
                for item in map(pickle.dumps, islice(waiting, max(room, 0))):
                    running[sent.submit(item)] = item
                if not running:
                    return
                with suppress(TimeoutError), client.as_current():
                    distributed.wait(list(running), timeout=_POLL_SECONDS, return_when="FIRST_COMPLETED")
                for future in [future for future in running if future.done()]:
                    item, result = running.pop(future), future.result()
                    if isinstance(result, _Lacking):
                        sent.send_data_files()
                        running[sent.submit(item)] = item
                    else:
                        yield result
            except ImportError as error:
                raise UsageError(f"a worker at {address} cannot run nnbounds: {error}") from None
            except (distributed.KilledWorker, CancelledError, OSError) as error:
                raise UsageError(f"the cluster at {address} failed: {error}") from None


class _Lacking:
    """The answer of a worker that has no copy of the model's data files."""


class _Sent:
    """Work on a cluster. Weights in a data file are sent only if some worker lacks that file."""

    def __init__(self, distributed: Any, client: Any, work: object) -> None:
        from cloudpickle import Pickler

        self._distributed, self._client, self._blocks = distributed, client, Blocks(Pickler)
        body = self._blocks.dumps(work)
        self._places = [place_of(block) for block in self._blocks.arrays]
        self._data = [
            None if place else self._send(x) for x, place in zip(self._blocks.arrays, self._places, strict=True)
        ]
        self._body = self._send(np.frombuffer(body, np.uint8))
        parts = [self._body.key, *(place or data.key for place, data in zip(self._places, self._data, strict=True))]  # type: ignore[union-attr]
        self._key = hashlib.sha256(repr(parts).encode()).hexdigest()

    def _send(self, block: np.ndarray) -> Any:
        data = block.tobytes()
        if mapped := weights_behind(block):
            mapped.require_unchanged()
            mapped.release(block)
        return self._client.submit(bytes, data, key=f"nnbounds-{hashlib.sha256(data).hexdigest()}")

    def send_data_files(self) -> None:
        for at, block in enumerate(self._blocks.arrays):
            if self._data[at] is None:
                self._data[at] = self._send(block)
                with suppress(TimeoutError), self._client.as_current():  # so that few blocks wait here to be sent
                    self._distributed.wait([self._data[at]], timeout=_WORKER_SECONDS)

    def submit(self, item: bytes) -> Any:
        places = pickle.dumps(self._places)
        return self._client.submit(_run, self._key, self._body, places, self._data, item, source_digest(), pure=False)


def _connected(distributed: Any, address: str) -> Any:
    try:
        return distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise UsageError(f"cannot reach a Dask scheduler at {address}: {error}") from None


def _workers(client: Any, address: str) -> dict[str, int]:
    """The threads of each. If there is none, at the start or after the last has died, one may still come."""
    give_up = time.monotonic() + _WORKER_SECONDS
    while not (threads := client.sync(client.scheduler.ncores, callback_timeout=_WORKER_SECONDS)):
        if time.monotonic() > give_up:
            raise UsageError(f"the Dask scheduler at {address} has had no worker for {_WORKER_SECONDS} seconds")
        time.sleep(_POLL_SECONDS / 4)
    return dict(threads)


@cache
def source_digest() -> str:
    """Of the package's Python source. Commits that differ share a version number."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[2].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


@computing(1)
def _run(key: str, body: bytes, places: bytes, data: list[bytes | None], item: bytes, wanted_source: str) -> Any:
    if source_digest() != wanted_source:
        raise UsageError("a worker has another version of nnbounds than this machine: install the same on all of them")
    with _LOCK:
        if key not in _UNPACKED:
            _UNPACKED.clear()
            if (blocks := _blocks_here(pickle.loads(places), data)) is None:
                return _Lacking()
            _UNPACKED[key] = loads(body, blocks)
        work = _UNPACKED[key]
    return work(pickle.loads(item))


def _blocks_here(places: list[Place | None], data: list[bytes | None]) -> list[Buffer] | None:
    files = {file: mapped_here(file) for file in {place.file for place in places if place} if file}
    blocks: list[Buffer] = []
    for place, sent in zip(places, data, strict=True):
        if place and place.file and (mapped := files[place.file]):
            blocks.append(memoryview(mapped)[place.start : place.stop])
        elif sent is None:
            return None
        else:
            blocks.append(sent)
    return blocks
