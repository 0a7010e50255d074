"""A copy of the project with kernels that are built another way. The installed kernels are left alone."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
KERNEL_TESTS = [
    *sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("tests/arith/test_ball_*.py")),
    *sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("tests/*/test_fixed_*.py")),
    "tests/arith/test_ellipsoids.py",
    "tests/arith/test_native.py",
    "tests/arith/test_tensor_cores.py",
    "tests/backends/test_pinned.py",
    "tests/backends/test_real.py",
]
_COPIED = ("nnbounds", "tests", "examples", "benchmarks")


def run(*command, **options):
    """End the script if the command fails."""
    words = [str(word) for word in command]
    result = subprocess.run(words, **options)
    if result.returncode:
        sys.exit(f"failed with status {result.returncode}: {' '.join(words)}")
    return result


def require_programs(packages):
    """`packages` gives the Debian package of each program."""
    missing = [package for program, package in packages.items() if not shutil.which(program)]
    if missing:
        sys.exit(f"install these first: apt-get install {' '.join(missing)}")


def pip_install(target, *arguments):
    """Once: the folder gets its name only when it is complete."""
    if not target.exists():
        draft = target.with_suffix(".part")
        shutil.rmtree(draft, ignore_errors=True)
        run(sys.executable, "-m", "pip", "install", "--quiet", "--target", draft, *arguments)
        draft.rename(target)


def built_copy(folder, settings):
    """Build what has changed with these CMake settings, and give a fresh copy of the project that uses the result."""
    require_programs({"cmake": "cmake", "ninja": "ninja-build"})
    tools, objects, copy = folder / "tools", folder / "objects", folder / "copy"
    pip_install(tools, "nanobind")
    settings = {"nanobind_DIR": tools / "nanobind" / "cmake", **settings}
    definitions = [f"-D{name}={value}" for name, value in settings.items()]
    run("cmake", "-S", ROOT, "-B", objects, "-G", "Ninja", "--log-level=WARNING", *definitions)
    run("cmake", "--build", objects, "--parallel", os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL", os.cpu_count()))
    for name in _COPIED:
        _mirror(ROOT / name, copy / name)
    shutil.copy(ROOT / "pyproject.toml", copy)
    run("cmake", "--install", objects, "--prefix", copy)
    return copy


def _mirror(source, target):
    """Bytecode is kept, since compiling it again is slow under an emulator."""
    for path in target.rglob("*"):
        if path.is_file() and path.suffix != ".pyc":
            path.unlink()
    shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__", "*.so"), dirs_exist_ok=True)
