"""The kernel tests under AddressSanitizer and UndefinedBehaviorSanitizer, on each instruction set of this processor.

    python -m tests.thorough.sanitizers [PYTEST ARGUMENTS]

It needs GCC on Linux, CMake and Ninja, and builds in build/sanitizers.
"""

import os
import site
import sys

from tests.thorough.native_copy import KERNEL_TESTS, ROOT, built_copy, run

FLAGS = [
    "-O1",
    "-g1",
    "-fsanitize=address,undefined,float-cast-overflow",
    "-fno-sanitize-recover=all",
    # These would keep every vector in memory. A null pointer still faults, and ASan still knows each object's size.
    "-fno-sanitize=null,object-size,pointer-overflow",
    "-fno-sanitize-address-use-after-scope",
]


def library(name):
    return run("g++", f"-print-file-name={name}", capture_output=True, text=True).stdout.strip()


def main(arguments):
    settings = {
        "CMAKE_BUILD_TYPE": "Sanitized",
        "CMAKE_CXX_COMPILER": "g++",
        "CMAKE_CXX_FLAGS": " ".join(FLAGS),
        "Python_EXECUTABLE": sys.executable,
    }
    copy = built_copy(ROOT / "build" / "sanitizers", settings)
    environment = os.environ | {
        # Python is not instrumented, so the runtime must come first. It wraps C++'s throw, which must be there too.
        "LD_PRELOAD": f"{library('libasan.so')} {library('libstdc++.so')}",
        "ASAN_OPTIONS": "detect_leaks=0:redzone=128:malloc_context_size=2:allocator_may_return_null=1",
        "UBSAN_OPTIONS": "print_stacktrace=1",
        "PYTHONPATH": os.pathsep.join([str(copy), *site.getsitepackages()]),
    }
    # With -S, an editable install cannot redirect the import. With --capture=sys, a sanitizer's report is not lost.
    pytest = [sys.executable, "-S", "-m", "pytest", "--quiet", "--capture=sys", "-p", "tests.thorough.exposed_kernels"]
    run(*pytest, *(arguments or KERNEL_TESTS), cwd=copy, env=environment)
    print("The sanitizers found nothing.")


if __name__ == "__main__":
    main(sys.argv[1:])
