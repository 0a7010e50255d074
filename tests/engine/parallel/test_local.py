import threading

import pytest

from nnbounds.engine.parallel.local import map_in_threads, stop_if_abandoned


@pytest.mark.parametrize("threads", [1, 3])
def test_every_item_is_done_once_and_few_are_taken_ahead(threads):
    taken = []
    results = []
    for result in map_in_threads(lambda x: x * x, (taken.append(x) or x for x in range(50)), threads):
        results.append(result)
        assert len(taken) - len(results) <= threads + 1
    assert sorted(results) == [x * x for x in range(50)]


def test_a_failure_stops_the_work_that_is_running():
    started = threading.Event()

    def work(item):
        if item == 0:
            started.wait()
            raise KeyError("failed")
        started.set()
        while True:
            stop_if_abandoned()

    with pytest.raises(KeyError):
        list(map_in_threads(work, range(2), 2))
