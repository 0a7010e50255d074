"""A pytest plugin that leaves an overrun nowhere to hide from the sanitizers."""

import inspect
import math
from pathlib import Path

import pytest

from nnbounds import _kernels
from nnbounds.arith import native
from tests.instruction_sets import instruction_set


def pytest_configure():
    assert b"__asan_init" in Path(_kernels.__file__).read_bytes(), f"{_kernels.__file__} is not instrumented"
    native._POOLED_BYTES = math.inf  # a buffer from the pool may be twice the size that was asked for


def pytest_generate_tests(metafunc):
    """Each test runs on each instruction set, unless it goes through them itself, as all the pinned ones do."""
    chooses = "instruction_set" in inspect.getsource(metafunc.function)
    if not chooses and metafunc.definition.path.name != "test_pinned.py":
        metafunc.parametrize("default_instruction_set", native.instruction_sets(), indirect=True)


@pytest.fixture(autouse=True)
def default_instruction_set(request):
    with instruction_set(getattr(request, "param", native.instruction_sets()[-1])):
        yield
