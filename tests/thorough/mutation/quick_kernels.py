"""Building the kernels in seconds: one instruction set, under the baseline's name, with nothing inlined."""

import hashlib
import os
import sysconfig

from tests.thorough.native_copy import pip_install, run

_COMPILER = os.environ.get("CXX", "c++")
_COMMON = ["-std=c++17", "-fPIC", "-fvisibility=hidden", "-w", "-ffp-contract=off", "-fno-math-errno"]
_INSTRUCTIONS = {"baseline": [], "avx2": ["-mavx2", "-mfma"]}


class QuickKernels:
    def __init__(self, tree, cache):
        self._tree, self._cache = tree, cache
        pip_install(cache / "tools", "nanobind")
        nanobind = cache / "tools" / "nanobind"
        headers = [nanobind / "include", nanobind / "ext" / "robin_map" / "include", sysconfig.get_path("include")]
        flags = ["-fno-strict-aliasing", *(f"-I{folder}" for folder in headers)]
        sources = [path for path in sorted(tree.glob("kernels/*.cpp")) if path.name != "instruction_set.cpp"]
        self._shared = [self._compiled(path, flags) for path in (nanobind / "src" / "nb_combined.cpp", *sources)]

    def install(self, instructions):
        """From the tree's sources as they are now."""
        flags = ["-Og", "-Dalways_inline=unused", "-DNNBOUNDS_ISA=baseline", *_INSTRUCTIONS[instructions]]
        own = self._compiled(self._tree / "kernels" / "instruction_set.cpp", flags)
        library = self._cache / f"{_digest(own, *self._shared)}.so"
        if not library.exists():
            run(_COMPILER, "-shared", "-pthread", *self._shared, own, "-o", library)
        installed = self._tree / "nnbounds" / "_kernels.so"
        installed.unlink(missing_ok=True)
        installed.symlink_to(library)

    def _compiled(self, source, flags):
        texts = [path.read_bytes() for path in sorted(source.parent.iterdir())]
        result = self._cache / f"{_digest(_COMPILER, source.name, _COMMON, flags, texts)}.o"
        if not result.exists():
            run(_COMPILER, *_COMMON, *flags, "-c", source, "-o", result)
        return result


def _digest(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]
