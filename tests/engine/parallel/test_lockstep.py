import pytest

from nnbounds import memory
from nnbounds.engine.footprint import Footprint, room_for
from nnbounds.engine.parallel.lockstep import in_lockstep, together
from nnbounds.ir.program import BOOL, Source, Var


def noting(log, key):
    return lambda operands: log.append((key, sorted(operands))) or [(key, x) for x in operands]


def test_jobs_do_together_the_steps_that_they_have_in_common():
    log = []

    def job(keys):
        return keys, [together(key, keys, noting(log, key)) for key in keys]

    for keys, results in in_lockstep(job, ["abd", "abcd", "ab"]):
        assert results == [(key, keys) for key in keys]
    assert log[:2] == [(key, ["ab", "abcd", "abd"]) for key in "ab"]


def test_a_step_that_is_last_waits_for_the_jobs_that_have_others():
    log = []

    def job(keys):
        for key in keys:
            together(key, keys, noting(log, key), last=key == "z")

    in_lockstep(job, ["z", "abz"])
    assert log == [("a", ["abz"]), ("b", ["abz"]), ("z", ["abz", "z"])]


def test_a_step_that_fails_together_is_done_by_each_alone():
    def job(x):
        try:
            return together("divide", x, lambda operands: [12 // own for own in operands])
        except ZeroDivisionError:
            return -1

    assert sorted(in_lockstep(job, [3, 0, 4])) == [-1, 3, 4]


def test_one_job_that_fails_ends_them_all():
    def job(x):
        while together("step", x, list):
            pass
        raise ValueError("the last")

    with pytest.raises(ValueError, match="the last"):
        in_lockstep(job, [1, 2, 0])


def test_jobs_that_do_not_fit_side_by_side_go_on_without_each_other(monkeypatch):
    monkeypatch.setattr(memory, "room", lambda: 100)
    log = []

    def job(x):
        with room_for(Footprint(40, Source("", ""), Var(BOOL, ()))):
            return together("step", x, noting(log, "step"))[1]

    assert sorted(in_lockstep(job, [1, 2, 3])) == [1, 2, 3]
    assert max(len(operands) for _, operands in log) == 2
