"""A map on a Dask cluster. Workers need nnbounds, but no shared disk. Dask sends pickles, so it must be trusted."""

import hashlib
import io
import pickle
import threading
import warnings
from collections.abc import Callable, Generator, Iterable
from importlib.metadata import PackageNotFoundError, version
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from nnbounds.arith.native import computing
from nnbounds.errors import UsageError

T = TypeVar("T")
R = TypeVar("R")

_CONNECT_SECONDS = 10
_WORKER_SECONDS = 60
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
        waiting, running = iter(items), distributed.as_completed(loop=client.loop)
        while True:
            room = 2 * max(sum(client.nthreads().values()), 1) - running.count()
            for item in islice(waiting, max(room, 0)):
                running.add(client.submit(_run, key, shared, pickle.dumps(item), installed_version(), pure=False))
            if running.is_empty():
                return
            try:
                yield next(running).result()
            except ModuleNotFoundError as error:
                raise UsageError(f"a worker at {address} cannot run nnbounds: {error}") from None
            except (distributed.KilledWorker, distributed.client.FutureCancelledError, OSError) as error:
                raise UsageError(f"the cluster at {address} failed: {error}") from None


def _connected(distributed: Any, address: str) -> Any:
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise UsageError(f"cannot reach a Dask scheduler at {address}: {error}") from None
    try:
        client.wait_for_workers(1, timeout=_WORKER_SECONDS)
    except TimeoutError:
        client.close()
        raise UsageError(f"the Dask scheduler at {address} has had no worker for {_WORKER_SECONDS} seconds") from None
    return client


def installed_version() -> str:
    try:
        return version("nnbounds")
    except PackageNotFoundError:
        return "a source tree"


@computing(1)
def _run(key: str, packed: bytes, item: bytes, wanted_version: str) -> Any:
    if installed_version() != wanted_version:
        raise UsageError(f"a worker has nnbounds {installed_version()}, and this machine has {wanted_version}")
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
