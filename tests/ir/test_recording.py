"""However a function uses its sizes, a replay gives what a call would give, or nothing."""

import math
from contextlib import suppress
from fractions import Fraction

import numpy as np
import pytest

from nnbounds.ir.program import INT64, Var
from nnbounds.ir.recording import decide, entries, follow, record


def caught(n):
    with suppress(ZeroDivisionError):
        return 12 // (n - 5)
    return -1


def changed_in_place(n):
    values = follow(np.full, 2, n)
    np.asarray(values)[0] = 0
    return entries(values)


USES = {
    "arithmetic": lambda n: [n * n - 3, 20 // n, -n % 3, abs(2 - n), n << 1],
    "comparison": lambda n: [min(n, 6), n == 7, n in (3, 4), bool(n - 2), 1 if n > 3 else n],
    "set": lambda n: len({n, 7}),
    "key": lambda n: {3: "three"}.get(n, "other"),
    "loop": lambda n: [*range(n), (0,) * n],
    "float": lambda n: [math.sqrt(n), 1 / n, n * 0.5, Fraction(n, 3)],
    "numpy": lambda n: [np.array([n, 2]).tolist(), str((np.ones(1, np.float32) * n).dtype), int(np.int64(2) + n)],
    "isinstance": lambda n: isinstance(n, int) and isinstance(follow(np.arange, n), np.ndarray),
    "array": lambda n: [follow(np.arange, n).shape, follow(np.arange, n).sum().item()],
    "entries": lambda n: entries(follow(np.full, 2, n)),
    "decision": lambda n: decide(lambda size: size % 2, n),
    "text": lambda n: f"{n} entries",
    "array of objects": lambda n: np.array([n, None]).tolist(),
    "set in the result": lambda n: frozenset({n}),
    "closure": lambda n: follow(lambda m: m + n, n),
    "caught error": caught,
    "changed in place": changed_in_place,
}


@pytest.mark.parametrize("use", USES)
def test_a_replay_is_right_or_is_refused(use):
    function = USES[use]
    made = record(lambda sizes: [function(*sizes)], [5])
    if made is None:
        assert use in ("text", "set in the result", "closure", "caught error", "changed in place")
        return
    assert repr(made[0]) == repr(made[1].replayed([5])) == repr([function(5)])
    for size in range(1, 10):
        assert repr(made[1].replayed([size])) in ("None", repr([function(size)]))


def test_arithmetic_is_no_condition_and_a_comparison_only_that():
    _, recording = record(lambda sizes: [2 * sizes[0] if sizes[0] > 3 else 0], [5])
    assert [recording.replayed([size]) for size in (3, 4, 100)] == [None, [8], [200]]


def test_each_replay_has_variables_of_its_own():
    first, recording = record(lambda sizes: [scalar := Var(INT64, ()), Var(INT64, ()), scalar], [5])
    second = recording.replayed([6])
    assert second[0] is second[2] and len({*first, *second}) == 4
