"""What inputs of different lengths gain from sharing a pass over the weights. From the top of the checkout:

python -m benchmarks.lengths [new] [few] [many] [large]

`--fail-fast` keeps the shards apart, and changes nothing else where no input is refuted, so it is the yardstick.
"""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx

from benchmarks.cost_of_proof import short_inputs
from benchmarks.measuring import measure
from benchmarks.minilm import Feeds
from examples.certify_minilm import fetch
from nnbounds.api.model import workspace_of
from nnbounds.semantics.formats import Arithmetic

ROWS = ("new", "few", "many", "large")
WIDTH, INNER, LAYERS = 2048, 16384, 5


def large_model(folder: Path) -> Path:
    """Feed-forward layers with 1.3 GB of random weights, which is more than stays resident."""
    rng = np.random.default_rng(0)
    steps = (
        f"a{i} = MatMul(x{i}, u{i}) r{i} = Relu(a{i}) b{i} = MatMul(r{i}, d{i}) x{i + 1} = Add(x{i}, b{i})"
        for i in range(LAYERS)
    )
    head = f'<ir_version: 10, opset_import: ["": 18]> g (float[1, t, {WIDTH}] x0) => (float[1, t, {WIDTH}] x{LAYERS})'
    model = onnx.parser.parse_model(f"{head} {{ {' '.join(steps)} }}")
    with open(folder / "weights", "wb") as stream:
        for layer in range(LAYERS):
            for name, shape in (("u", (WIDTH, INNER)), ("d", (INNER, WIDTH))):
                tensor = model.graph.initializer.add(
                    name=f"{name}{layer}", data_type=onnx.TensorProto.FLOAT, dims=shape
                )
                tensor.data_location = onnx.TensorProto.EXTERNAL
                for key, value in (("location", "weights"), ("offset", stream.tell()), ("length", 4 * WIDTH * INNER)):
                    tensor.external_data.add(key=key, value=str(value))
                stream.write((rng.standard_normal(shape, np.float32) * shape[0] ** -0.5).data)
    onnx.save(model, folder / "large.onnx")
    return folder / "large.onnx"


def new_lengths(path: str) -> None:
    workspace, taken = workspace_of(path), []
    for length in range(5, 25):
        start = time.process_time()
        workspace.prepare(dict.fromkeys(workspace.graph.inputs, (1, length)), Arithmetic())
        taken.append(time.process_time() - start)
    for title, own in (("imported", taken[0]), ("recorded", taken[1]), ("replayed", statistics.median(taken[2:]))):
        print(f"| MiniLM's program for one length, {title} | | {own:.3f} s | |", flush=True)


def both_ways(title: str, model: str | Path, inputs: list[Feeds], folder: Path, jobs: int) -> None:
    listed = folder / "inputs.jsonl"
    listed.write_text("".join(json.dumps({key: x.tolist() for key, x in one.items()}) + "\n" for one in inputs))
    for way, flags in (("apart", ["--fail-fast"]), ("shared", [])):
        measure(f"{title}, {way}", "certify", model, listed, "--jobs", jobs, "-o", folder / f"{way}.json", *flags)
    if (folder / "apart.json").read_bytes() != (folder / "shared.json").read_bytes():
        raise SystemExit(f"{title}: the certificates differ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"some of {', '.join(ROWS)}")
    parser.add_argument("--inputs", type=int, default=1000, metavar="N", help="for the row `many`")
    parser.add_argument("--jobs", type=int, default=1, metavar="N")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"there is no row {unknown.pop()!r}")
    rows = options.rows or ROWS
    print("| Command | Time | CPU time | Peak memory |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if "new" in rows:
            new_lengths(fetch()[0])
        for count in (count for row, count in (("few", 30), ("many", options.inputs)) if row in rows):
            path, tokenizer = fetch()
            both_ways(f"MiniLM, {count:,} short inputs", path, short_inputs(tokenizer, count), folder, options.jobs)
        if "large" in rows:
            rng = np.random.default_rng(1)
            inputs = [{"x0": rng.standard_normal((1, length, WIDTH), np.float32)} for length in range(5, 13)]
            both_ways("1.3 GB of weights, 5 to 12 rows", large_model(folder), inputs, folder, options.jobs)


if __name__ == "__main__":
    main()
