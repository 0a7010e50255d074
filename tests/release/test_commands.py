"""A script written against the release's command line keeps working."""

import io
import json
from contextlib import redirect_stdout

import pytest

from nnbounds.cli.main import main
from tests.release.interface import command, flags, outline, recorded


@pytest.mark.parametrize("name", recorded("flags"))
def test_a_command_takes_the_same_flags(name):
    old, new = recorded("flags")[name], flags(name)
    assert old.keys() <= new.keys()
    for flag, was in old.items():
        now = new[flag]
        assert now["takes"] == was["takes"], flag
        assert now["repeats"] or not was["repeats"], flag
        assert now["choices"] is None or (was["choices"] and set(was["choices"]) <= set(now["choices"])), flag
    assert all(old.get(flag, {}).get("required") for flag, now in new.items() if now["required"])


@pytest.mark.parametrize(
    "line", [pytest.param(line, marks=pytest.mark.slow if "probe" in line else ()) for line in recorded("commands")]
)
def test_a_command_gives_the_same_exit_status_keys_and_answers(line, files):
    old, (status, printed) = recorded("commands")[line], command(line)
    assert status == old["exit"]
    if "--json" in line:
        assert set(old["json"]) - outline(json.loads(printed)) == set()


@pytest.mark.parametrize(
    ("cause", "status"), [(MemoryError, 2), (ZeroDivisionError, 70), (KeyboardInterrupt, 130), (BrokenPipeError, 141)]
)
def test_a_command_that_is_stopped_gives_the_same_exit_status(cause, status, files):
    class Stopping(io.StringIO):
        def write(self, text):
            raise cause

    with redirect_stdout(Stopping()):
        assert main(["inspect", "small.onnx", "--json"]) == status
