"""A map on a Dask cluster. Workers need nnbounds, but no shared disk. Dask sends pickles, so it must be trusted."""

import hashlib
import io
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
    packed = _packed(work)
    key = hashlib.sha256(packed).hexdigest()
    with _connected(distributed, address) as client:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            shared = client.submit(bytes, packed, key=f"nnbounds-{key}")
        waiting, running = iter(items), set[Any]()
        while True:
            try:
                room = 2 * sum(_workers(client, address).values()) - len(running)
                for item in islice(waiting, max(room, 0)):
                    running.add(client.submit(_run, key, shared, pickle.dumps(item), source_digest(), pure=False))
                if not running:
                    return
                with suppress(TimeoutError), client.as_current():
                    distributed.wait(running, timeout=_POLL_SECONDS, return_when="FIRST_COMPLETED")
                for future in [future for future in running if future.done()]:
                    running.remove(future)
                    yield future.result()
            except ImportError as error:
                raise UsageError(f"a worker at {address} cannot run nnbounds: {error}") from None
            except (distributed.KilledWorker, CancelledError, OSError) as error:
                raise UsageError(f"the cluster at {address} failed: {error}") from None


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
def _run(key: str, packed: bytes, item: bytes, wanted_source: str) -> Any:
    if source_digest() != wanted_source:
        raise UsageError("a worker has another version of nnbounds than this machine: install the same on all of them")
    with _LOCK:
        if key not in _UNPACKED:
            _UNPACKED.clear()
            _UNPACKED[key] = pickle.loads(packed)
        work = _UNPACKED[key]
    return work(pickle.loads(item))


def _read_only(data: bytes, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
    return np.frombuffer(data, dtype).reshape(shape)


def _packed(work: object) -> bytes:
    from cloudpickle import Pickler

    class KeepingWeightsReadOnly(Pickler):
        """The backends cache only what they derive from read-only arrays."""

        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, np.ndarray) and not value.flags.writeable and not value.dtype.hasobject:
                return _read_only, (value.tobytes(), value.dtype, value.shape)
            return super().reducer_override(value)

    stream = io.BytesIO()
    KeepingWeightsReadOnly(stream).dump(work)
    return stream.getvalue()
