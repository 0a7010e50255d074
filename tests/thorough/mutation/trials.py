"""Running tests on a copy of the project, with or without a mutant. The checkout is only read."""

import gc
import importlib.util
import multiprocessing
import os
import runpy
import shutil
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.thorough.mutation.quick_kernels import QuickKernels
from tests.thorough.native_copy import ROOT

_COPIED = ("nnbounds", "kernels", "tests", "examples", "certificates", "benchmarks")
_LOADED_ONCE = ("numpy", "onnx", "onnxruntime", "ml_dtypes", "flint", "mpmath", "jsonschema", "z3", "pdb")
_MISTAKES = (NameError, AttributeError, ImportError, SyntaxError)
"""A test that fails with one of these shows only that the mutant is badly written."""
_SECONDS = 900


class Copy:
    def __init__(self, tree):
        self._tree = tree.resolve()
        for name in _COPIED:
            shutil.copytree(ROOT / name, tree / name, ignore=shutil.ignore_patterns("__pycache__", "*.so"))
        for path in (ROOT / "pyproject.toml", Path(__file__).with_name("sitecustomize.py")):
            shutil.copy(path, tree)
        self._kernels = QuickKernels(tree, ROOT / "build" / "mutation")
        os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
        for name in _LOADED_ONCE:
            importlib.import_module(name)
        gc.freeze()  # pytest collects garbage as it ends, which would copy all of a fork's memory

    @contextmanager
    def mutated(self, target):
        path = self._tree / target.match.source.path
        source = path.read_text(encoding="utf-8")
        _rewrite(path, target.mutated)
        try:
            yield
        finally:
            _rewrite(path, source)

    def first_failure(self, tests, instructions):
        """The name of the first test that fails, or None if all pass. They run in a fork of this process."""
        self._kernels.install(instructions)
        receiver, sender = multiprocessing.Pipe(duplex=False)
        child = multiprocessing.get_context("fork").Process(target=self._run, args=(tests, sender))
        child.start()
        child.join(_SECONDS)
        child.kill()
        if not receiver.poll():
            raise RuntimeError(f"the tests gave no answer:\n{(self._tree / 'log').read_text()[-2000:]}")
        return receiver.recv()

    def _run(self, tests, sender):
        os.chdir(self._tree)
        log = os.open("log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        os.dup2(log, 1)
        os.dup2(log, 2)
        os.environ["PYTHONPATH"] = str(self._tree)
        sys.path[:] = [entry for entry in sys.path if Path(entry) != ROOT]
        for name in _own_modules():
            del sys.modules[name]
        runpy.run_path(str(self._tree / "sitecustomize.py"))
        failures = _Failures()
        options = ["--exitfirst", "--quiet", "--tb=line", "-p", "no:cacheprovider", "-m", "not slow"]
        status = pytest.main([*options, f"--basetemp={self._tree / 'temporary'}", *tests], [failures])
        for name, module in _own_modules().items():
            file = getattr(module, "__file__", None)
            assert file is None or Path(file).is_relative_to(self._tree), f"{name} came from {file}"
        if status == pytest.ExitCode.OK or failures.first:
            sender.send(failures.first)


class _Failures:
    first = None

    def pytest_runtest_makereport(self, item, call):
        if call.when == "call" and call.excinfo and not call.excinfo.errisinstance((*_MISTAKES, pytest.skip.Exception)):
            self.first = item.nodeid.split("[")[0]


def _own_modules():
    return {name: module for name, module in sys.modules.items() if name.split(".")[0] in _COPIED}


def _rewrite(path, source):
    """Bytecode is checked only by its source's size and the second it was written in."""
    path.write_text(source, encoding="utf-8")
    with suppress(FileNotFoundError):
        os.remove(importlib.util.cache_from_source(path))
