"""How time and memory grow with the number of inputs, their length and the model's depth.

Each figure is a whole command in a process of its own, so it includes starting up and loading the model.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download

EXAMPLES = Path(__file__).parent.parent / "examples"


def measure(title: str, *arguments: object) -> None:
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "nnbounds", *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{title}: the command failed")
    print(f"| {title} | {time.perf_counter() - start:.2f} s | {usage.ru_maxrss / 1024:.0f} MB |", flush=True)


def more_inputs(folder: Path) -> None:
    tokens = np.load(EXAMPLES / "max_of_two_inputs.npz")["tokens"]
    for times, jobs in ((1, 2), (10, 2), (10, 1)):
        np.save(folder / "x.npy", np.tile(tokens, (times, 1)))
        title = f"max_of_two, {times * len(tokens):,} inputs, --jobs {jobs}"
        measure(
            title, "certify", EXAMPLES / "max_of_two.onnx", folder / "x.npy", "-o", folder / "c.json", "--jobs", jobs
        )


def larger_inputs(folder: Path) -> None:
    weights = onnx.numpy_helper.from_array(np.random.default_rng(0).normal(size=(2**16, 4)).astype(np.float32), "w")
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 18]> g (float[n, 65536] x) => (float[n, 4] y) { y = MatMul(x, w) }'
    )
    model.graph.initializer.append(weights)
    onnx.save(model, folder / "wide.onnx")
    for count in (400, 4000):
        with open(folder / "x.npy", "wb") as stream:  # row by row, so that this process stays small for its children
            np.lib.format.write_array_header_1_0(
                stream, {"descr": "<f4", "fortran_order": False, "shape": (count, 2**16)}
            )
            for row in range(count):
                stream.write(np.random.default_rng(row).random(2**16, np.float32).tobytes())
        measure(f"A linear layer, {count // 4:,} MiB of inputs", "certify", folder / "wide.onnx", folder / "x.npy")


def longer_and_deeper(folder: Path) -> None:
    whole = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    half = folder / "half.onnx"
    # In a process of its own, as a child's peak memory starts from its parent's.
    cut = (
        "import sys, onnx; m = onnx.load(sys.argv[1]); m.graph.output[0].name = sys.argv[2]; onnx.save(m, sys.argv[3])"
    )
    subprocess.run(
        [sys.executable, "-c", cut, whole, "/encoder/layer.2/output/LayerNorm/Add_1_output_0", half], check=True
    )
    for model, layers, count, tokens, jobs in (
        (half, 3, 4, 128, 2),
        (whole, 6, 4, 128, 2),
        (whole, 6, 1, 512, 2),
        (whole, 6, 16, 128, 1),
        (whole, 6, 16, 128, 2),
    ):
        np.savez(folder / "x.npz", input_ids=np.random.default_rng(0).integers(1000, 20000, (count, tokens)))
        title = f"MiniLM, {layers} layers, {count} × {tokens} tokens, --jobs {jobs}"
        measure(title, "certify", model, folder / "x.npz", "--jobs", jobs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--decoder", metavar="MODEL", help="also certify 32 tokens of this language model")
    options = parser.parse_args()
    print("| Command | Time | Peak memory |\n|---|---|---|")
    measure("--help", "--help")
    with tempfile.TemporaryDirectory() as folder:
        for part in (more_inputs, larger_inputs, longer_and_deeper):
            part(Path(folder))
        if options.decoder:
            np.savez(f"{folder}/x.npz", input_ids=np.random.default_rng(0).integers(1000, 20000, (1, 32)))
            measure(f"{Path(options.decoder).stem}, 32 tokens", "certify", options.decoder, f"{folder}/x.npz")


if __name__ == "__main__":
    main()
