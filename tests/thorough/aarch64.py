"""The kernels on aarch64, under qemu-user: their tests, and the same pinned bits and certificate as on this machine.

    python -m tests.thorough.aarch64 [PYTEST ARGUMENTS]

It needs Debian with g++-aarch64-linux-gnu, qemu-user, CMake and Ninja. It needs no root: Debian's arm64 Python and
the aarch64 wheels are unpacked in build/aarch64.
"""

import difflib
import platform
import shlex
import shutil
import subprocess
import sys
from importlib.metadata import requires, version

from packaging.requirements import Requirement

from tests.thorough.native_copy import KERNEL_TESTS, ROOT, built_copy, pip_install, require_programs, run

FOLDER = ROOT / "build" / "aarch64"
SYSTEM, WHEELS = FOLDER / "system", FOLDER / "wheels"
COMPILER = "aarch64-linux-gnu-g++"
TESTS = [*KERNEL_TESTS, "tests/arith/test_correct_rounding.py", "tests/test_environment.py"]
TESTS += ["-m", "not slow", "-k", "not compare"]  # that one needs onnxruntime
CERTIFY = ["-m", "nnbounds", "certify", "examples/max_of_two.onnx", "examples/max_of_two_inputs.npz"]
COMPARED = {
    "pinned bits": ["-m", "tests.thorough.pinned_bits"],
    "certificate": [*CERTIFY, "--labels", "examples/max_of_two_labels.npy", "--atol", "1e-4", "--jobs", "1", "--json"],
}


def unpack_python():
    """With lists of its own, apt takes this machine for an empty arm64 one, and fetches all that Python needs."""
    state, draft = FOLDER / "apt", SYSTEM.with_suffix(".part")
    for name in ("lists/partial", "archives/partial"):
        (state / name).mkdir(parents=True, exist_ok=True)
    (state / "status").touch()
    settings = {
        "APT::Architecture": "arm64",
        "APT::Architectures": "arm64",
        "Dir::State": state,
        "Dir::State::status": state / "status",
        "Dir::Cache": state,
    }
    apt = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in settings.items())]
    run(*apt, "update")
    run(*apt, "install", "--download-only", "--no-install-recommends", "python3", "libpython3-dev", "libstdc++6")
    shutil.rmtree(draft, ignore_errors=True)
    for package in state.glob("archives/*.deb"):
        run("dpkg", "--extract", package, draft)
    if not (draft / "lib").exists():  # since Debian 13
        (draft / "lib").symlink_to("usr/lib")
    draft.rename(SYSTEM)


def emulated_python():
    """A script that stands for the interpreter, in the processes that it starts too."""
    script, paths = FOLDER / "python", f"{FOLDER / 'copy'}:{WHEELS}"
    words = ["env", f"PYTHONHOME={SYSTEM / 'usr'}", f"PYTHONPATH={paths}", "PYTHONNOUSERSITE=1"]
    # This processor has neither SVE nor pointer authentication, which are slow to emulate.
    words += ["qemu-aarch64", "-cpu", "neoverse-n1", "-L", SYSTEM, "-0", script, SYSTEM / "usr/bin/python3"]
    script.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, words))} "$@"\n')
    script.chmod(0o755)
    return script


def install_wheels(python_version):
    """The versions that are installed here, but for Z3, whose newest aarch64 wheel may need a newer C library."""
    newest = int(platform.libc_ver()[1].split(".")[1])
    names = [needed.name for needed in map(Requirement, requires("nnbounds")) if not needed.marker]
    platforms = [f"--platform=manylinux_2_{minor}_aarch64" for minor in range(17, newest + 1)]
    target = [f"--python-version={python_version}", *platforms, "--platform=manylinux2014_aarch64"]
    wanted = [name if name == "z3-solver" else f"{name}=={version(name)}" for name in (*names, "pytest")]
    pip_install(WHEELS, "--only-binary=:all:", "--no-compile", *target, *wanted)


def output_of(python, arguments, folder):
    text = run(python, *arguments, cwd=folder, stdout=subprocess.PIPE, text=True).stdout
    return text.replace(str(folder), "").splitlines()


def main(arguments):
    require_programs({COMPILER: "g++-aarch64-linux-gnu", "qemu-aarch64": "qemu-user"})
    if not SYSTEM.exists():
        unpack_python()
    python, python_name = emulated_python(), (SYSTEM / "usr/bin/python3").resolve().name
    install_wheels(python_name.removeprefix("python"))
    settings = {
        "CMAKE_BUILD_TYPE": "Release",
        "CMAKE_SYSTEM_NAME": "Linux",
        "CMAKE_SYSTEM_PROCESSOR": "aarch64",
        "CMAKE_CXX_COMPILER": shutil.which(COMPILER),
        "CMAKE_CXX_FLAGS": shlex.join(["-idirafter", str(SYSTEM / "usr/include")]),
        "Python_EXECUTABLE": python,
        "Python_INCLUDE_DIR": SYSTEM / "usr/include" / python_name,
    }
    copy = built_copy(FOLDER, settings)
    run(python, "-m", "pytest", "--quiet", *(arguments or TESTS), cwd=copy)
    for subject, command in COMPARED.items():
        here, there = output_of(sys.executable, command, ROOT), output_of(python, command, copy)
        if not here or here != there:
            print(*list(difflib.unified_diff(here, there, "here", "aarch64", lineterm="", n=0))[:40], sep="\n")
            sys.exit(f"{subject}: not the same on aarch64")
        print(f"{subject}: the same on aarch64, in all {len(here):,} lines")


if __name__ == "__main__":
    main(sys.argv[1:])
