"""How time and memory grow with the number of inputs, their length, the vocabulary and the depth.

Each figure is a whole command in a process of its own, so it includes starting up and loading the model.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download

from benchmarks.measuring import measure

EXAMPLES = Path(__file__).parent.parent / "examples"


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


def saved(folder: Path, text: str, **weights: np.ndarray) -> Path:
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.float32(x), name) for name, x in weights.items())
    onnx.save(model, folder / "m.onnx")
    return folder / "m.onnx"


def vocabulary(folder: Path, size: int, tokens: int = 64) -> tuple[Path, Path]:
    """The last layer of a language model, and an input."""
    rng = np.random.default_rng(0)
    np.save(folder / "x.npy", rng.standard_normal((1, tokens, 32), np.float32))
    text = "g (float[1, t, 32] x) => (float[1, t, v] y) { y = MatMul(x, w) }"
    return saved(folder, text, w=rng.standard_normal((32, size), np.float32)), folder / "x.npy"


def wider(folder: Path) -> None:
    for size in (20_000, 200_000):
        measure(f"Logits, 64 tokens × {size:,}", "certify", *vocabulary(folder, size))


def more_nodes(folder: Path) -> None:
    np.save(folder / "x.npy", np.ones((1, 8), np.float32))
    for nodes in (3000, 30_000):
        steps = (f"a{i} = Add(x{i}, b) m{i} = Mul(a{i}, k) x{i + 1} = Relu(m{i})" for i in range(nodes // 3))
        text = f"g (float[n, 8] x0) => (float[n, 8] x{nodes // 3}) {{ {' '.join(steps)} }}"
        model = saved(folder, text, b=np.random.default_rng(0).random(8), k=np.array(0.9))
        measure(f"A chain of {nodes:,} small nodes", "certify", model, folder / "x.npy")


def more_layers(folder: Path) -> None:
    rng = np.random.default_rng(0)
    np.save(folder / "x.npy", rng.standard_normal((1, 64, 256), np.float32))
    for layers in (4, 40):
        steps = (
            f"a{i} = MatMul(x{i}, u{i}) t{i} = Erf(a{i}) b{i} = MatMul(t{i}, d{i}) x{i + 1} = Add(x{i}, b{i})"
            for i in range(layers)
        )
        text = f"g (float[1, t, 256] x0) => (float[1, t, 256] x{layers}) {{ {' '.join(steps)} }}"
        shapes = {f"{w}{i}": shape for i in range(layers) for w, shape in (("u", (256, 1024)), ("d", (1024, 256)))}
        weights = {name: rng.standard_normal(shape) / shape[0] ** 0.5 for name, shape in shapes.items()}
        measure(f"{layers} feed-forward layers", "certify", saved(folder, text, **weights), folder / "x.npy")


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
    every = more_inputs, larger_inputs, wider, more_nodes, more_layers, longer_and_deeper
    parts = {part.__name__: part for part in every}
    parser.add_argument("--only", nargs="*", choices=parts, default=parts)
    parser.add_argument("--decoder", metavar="MODEL", help="also certify 23 tokens of this language model")
    options = parser.parse_args()
    print("| Command | Time | CPU time | Peak memory |\n|---|---|---|---|")
    measure("--help", "--help")
    with tempfile.TemporaryDirectory() as folder:
        for name in options.only:
            parts[name](Path(folder))
        if options.decoder:
            np.savez(f"{folder}/x.npz", input_ids=np.random.default_rng(0).integers(1000, 20000, (1, 23)))
            measure(f"{Path(options.decoder).stem}, 23 tokens", "certify", options.decoder, f"{folder}/x.npz")


if __name__ == "__main__":
    main()
