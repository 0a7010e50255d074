"""The memory and the threads that the kernels run on."""

import numpy as np

from nnbounds import _kernels


def test_pooled_buffers_never_overlap():
    rng, live = np.random.default_rng(0), {}
    for mark in range(1, 250):
        live[mark] = _kernels.buffer(int(2 ** rng.uniform(0, 18)))
        live[mark][:] = mark
        if mark % 100 == 0:  # more at once than the pool keeps
            live = {key: buffer for key, buffer in live.items() if key % 10 == 0}
    assert all((buffer == mark).all() for mark, buffer in live.items())
