from collections import Counter

import numpy as np
import pytest

from nnbounds import constant_cache, memory
from nnbounds.constant_cache import cached, kept_bytes

SIZE = 8000


@pytest.fixture(autouse=True)
def room_for_three(monkeypatch):
    constant_cache._drop(lambda entry: True)
    monkeypatch.setitem(constant_cache.BUDGETS, "dear", 3 * SIZE)


class Model:
    def __init__(self, layers):
        self.weights = [np.frombuffer(bytes(SIZE)) for _ in range(layers)]

    def run(self, worth="dear"):
        """How many results had to be computed."""
        computed = Counter()
        for x in self.weights:
            cached(x, "copy", lambda x=x: computed.update([id(x)]) or x + 1, worth)
        return computed.total()


def test_a_cycle_that_is_over_the_budget_keeps_a_steady_part():
    model = Model(5)
    assert [model.run() for _ in range(4)] == [5, 2, 2, 2]
    assert kept_bytes("dear") == 3 * SIZE


def test_a_model_in_use_takes_the_room_of_an_idle_one_and_frees_it_at_its_end():
    idle, busy = Model(3), Model(2)
    idle.run()
    assert [busy.run() for _ in range(3)] == [2, 2, 0]
    del busy
    assert kept_bytes("dear") == 0


def test_nothing_is_kept_in_memory_that_work_has_reserved_but_parts_of_programs(monkeypatch):
    monkeypatch.setattr(memory, "spare", lambda: -1)
    model, dequantised = Model(2), Model(5)
    assert [model.run() for _ in range(3)] == [2, 2, 2]
    assert [dequantised.run("essential") for _ in range(2)] == [5, 0]
