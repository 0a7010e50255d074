import resource
import threading

import pytest

from nnbounds import UsageError, memory


@pytest.mark.parametrize(
    ("text", "size"),
    [("4GB", 4 * 10**9), ("1.5g", 1.5e9), ("512 MiB", 2**29), ("2000000", 2e6), (".5T", 5e11), (4e9, 4e9)],
)
def test_sizes(text, size):
    assert memory.size_named(text) == size


@pytest.mark.parametrize("text", ["", "4", "4 gallons", "-4GB", "1,5GB", "nan", 0, True, float("inf"), [4]])
def test_what_is_no_size_is_named(text):
    with pytest.raises(UsageError, match="such as 4GB"):
        memory.size_named(text)


def test_the_limits_of_enclosing_control_groups_count(tmp_path):
    for path, text in {
        "a/b/memory.max": "max",
        "a/memory.max": "500\n",
        "other/memory.max": "1",
        "memory/old/memory.limit_in_bytes": "700",
    }.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    assert list(memory.cgroup_limits("0::/a/b\n3:cpu:/other\n4:memory:/old\n", tmp_path)) == [500, 700]


@pytest.mark.parametrize("kind", [resource.RLIMIT_AS, resource.RLIMIT_DATA])
def test_ulimit_counts(monkeypatch, kind):
    monkeypatch.setattr(resource, "getrlimit", lambda own: (10**9 if own == kind else resource.RLIM_INFINITY, -1))
    with pytest.raises(memory.NoRoom, match=r"ulimit allows 1\.00 GB"):
        memory.require_memory(10**9, "it")


def test_work_waits_for_the_room_that_another_thread_has_reserved(monkeypatch):
    monkeypatch.setattr(memory, "room", lambda: 100)
    order = []

    def second():
        with memory.reserved(60, "the second"):
            order.append("second")

    with memory.reserved(60, "the first"):
        (other := threading.Thread(target=second)).start()
        other.join(0.05)
        order.append("first")
    other.join()
    assert order == ["first", "second"]
    assert memory.spare() == 100
