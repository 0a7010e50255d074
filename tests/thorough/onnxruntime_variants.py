"""The rules for other versions of onnxruntime and other processors, against the real thing.

    python -m tests.thorough.onnxruntime_variants 1.21 1.32 --on avx512 avx2 neon [--models MODEL.onnx ...]

It runs on x86-64 Linux, and installs each version in build/onnxruntime. avx512 needs such a processor, on which
avx2 runs under qemu-user. So does neon, which needs Debian, as tests/thorough/aarch64.py does. Each of the models is a
text model, and is run on 9 tokens in place of the small cases.
"""

import argparse
import os
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

from nnbounds.arith.native import computing
from nnbounds.engine.options import Effort
from nnbounds.engine.prepared import Workspace
from nnbounds.engine.runtimes.deployed import instructions_here
from nnbounds.engine.tensors import Query
from nnbounds.frontend.fusions import fusions_of
from nnbounds.frontend.graph import read_model
from nnbounds.inputs.input_set import Stacked
from nnbounds.ir.onnxruntime.steps import NotReproduced
from nnbounds.semantics.formats import Arithmetic
from nnbounds.semantics.kernels import Kernels
from nnbounds.semantics.runtime import Runtime, variant_of
from tests.onnxruntime_cases import FAMILIES, same_bits, text_feeds
from tests.thorough import aarch64
from tests.thorough.native_copy import ROOT, pip_install, require_programs, run

FOLDER = ROOT / "build" / "onnxruntime"
RUN_THEM = """
import pathlib, sys, numpy, onnxruntime
for case in pathlib.Path(sys.argv[1]).iterdir():
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = onnxruntime.InferenceSession(str(case / "model.onnx"), options)
        numpy.savez(case / "outputs.npz", *session.run(None, dict(numpy.load(case / "feeds.npz"))))
        options.optimized_model_filepath = str(case / "optimised.onnx")
        onnxruntime.InferenceSession(str(case / "model.onnx"), options, disabled_optimizers={"NchwcTransformer"})
    except Exception:  # an old version lacks some operators and shapes
        pass
"""


def describe_processor(folder):
    """onnxruntime crashes on this machine's /proc/cpuinfo. qemu looks in the emulated system's folder first."""
    fields = "CPU implementer: 0x41\nCPU architecture: 8\nCPU variant: 0x3\nCPU part: 0xd0c\nCPU revision: 1\n"
    folder.mkdir(exist_ok=True)
    (folder / "cpuinfo").write_text(
        "".join(f"processor: {n}\nFeatures: fp asimd\n{fields}\n" for n in range(os.cpu_count()))
    )


def interpreter(version, instructions):
    """The command for a Python that has this version on this processor."""
    if instructions == "avx512" != instructions_here():
        sys.exit("avx512 needs a processor that has it")
    arm = instructions == "neon"
    wheels = FOLDER / f"{version}-{'aarch64' if arm else 'x86_64'}"
    python = [sys.executable]
    if instructions == "avx2" and instructions_here() != "avx2":
        require_programs({"qemu-x86_64": "qemu-user"})
        python = ["qemu-x86_64", "-cpu", "max,-avx512f", sys.executable]
    target = []
    if arm:
        require_programs({"qemu-aarch64": "qemu-user"})
        if not aarch64.SYSTEM.exists():
            aarch64.unpack_python()
        describe_processor(aarch64.SYSTEM / "proc")
        program = (aarch64.SYSTEM / "usr/bin/python3").resolve()
        python = [f"PYTHONHOME={aarch64.SYSTEM / 'usr'}", "qemu-aarch64", "-cpu", "neoverse-n1"]
        python += ["-L", aarch64.SYSTEM, program]
        platforms = (f"--platform=manylinux_2_{minor}_aarch64" for minor in (27, 28))
        target = [f"--python-version={program.name.removeprefix('python')}", *platforms, "numpy"]
    if not wheels.exists():
        pip_install(wheels, "--only-binary=:all:", "--no-deps", *target, f"onnxruntime=={version}.*")
    return ["env", f"PYTHONPATH={wheels}", *python]


def write_cases(folder, families, models):
    cases = [(path.stem, path, text_feeds(read_model(path).inputs, 9)) for path in models]
    for family in () if models else families:
        cases += [(f"{family}-{number}", *case) for number, case in enumerate(FAMILIES[family]())]
    for name, model, feeds in cases:
        (folder / name).mkdir()
        np.savez(folder / name / "feeds.npz", **feeds)
        if isinstance(model, Path):
            shutil.copy(model, folder / name / "model.onnx")
        else:
            onnx.save(model, folder / name / "model.onnx")


@computing(1)
def is_reproduced(case, version, instructions):
    """None if there is no rule."""
    graph, feeds = read_model(case / "model.onnx"), Stacked.of([dict(np.load(case / "feeds.npz"))])
    variant = variant_of(tuple(map(int, version.split("."))), instructions)
    runtime = Runtime(variant, fusions_of(graph, case / "optimised.onnx", version), compared=True)
    try:
        prepared = Workspace(graph).prepare(feeds.shapes, Arithmetic(), kernels=Kernels(runtime.name, runtime=runtime))
    except NotReproduced:
        return None
    ours = Query(prepared, feeds, Effort()).values().values()
    return all(map(same_bits, ours, np.load(case / "outputs.npz").values()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("versions", nargs="+")
    parser.add_argument("--on", nargs="+", choices=("avx512", "avx2", "neon"), default=["avx2", "neon"])
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=FAMILIES)
    parser.add_argument("--models", nargs="+", type=Path, default=[])
    options, failed = parser.parse_args(), False
    for version in options.versions:
        for instructions in options.on:
            with TemporaryDirectory() as folder:
                write_cases(Path(folder), options.families, options.models)
                run(*interpreter(version, instructions), "-c", RUN_THEM, folder)
                ran = sorted(path.parent for path in Path(folder).glob("*/outputs.npz"))
                found = {case.name: is_reproduced(case, version, instructions) for case in ran}
            answers, wrong = list(found.values()), [name for name, answer in found.items() if answer is False]
            counts = f"{answers.count(True)} cases agree, {answers.count(None)} have no rule, {len(wrong)} differ"
            print(f"{version} on {instructions}: {counts}", *wrong, flush=True)
            failed = failed or bool(wrong) or not ran
    sys.exit(failed)


if __name__ == "__main__":
    main()
