"""Profile bounds on trained models, beside onnxruntime's true errors. From the top of the checkout:

python -m benchmarks.profiles max_of_two
python -m benchmarks.profiles minilm [--profile examples/sum_depth_32.toml]
"""

from __future__ import annotations

import argparse
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import nnbounds
from benchmarks.measuring import peak_megabytes
from benchmarks.minilm import OUTPUT
from examples.certify_minilm import feeds_for, fetch

EXAMPLES = Path(__file__).parent.parent / "examples"
SENTENCE = "The cat sat on the mat."
LAYERS = (*(f"/encoder/layer.{layer}/output/LayerNorm/Add_1_output_0" for layer in range(5)), OUTPUT)


@dataclass(frozen=True)
class Layer:
    bound: np.ndarray
    onnxruntime_error: np.ndarray


def minilm_layers(profile: str, count: int = len(LAYERS)) -> list[Layer]:
    path, tokenizer = fetch()
    feeds, names = feeds_for([tokenizer.encode(SENTENCE).ids]), list(LAYERS[:count])
    model, exposed = nnbounds.load(path), onnx.load(path)
    bounds = model.roundoff(feeds, profile=profile, tensors=names, jobs=1)
    real = model.enclose(feeds, tensors=names, jobs=1)
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name != OUTPUT)
    values = onnxruntime.InferenceSession(exposed.SerializeToString()).run(names, feeds)
    return [Layer(bounds[name], np.abs(x - real[name].lower)) for name, x in zip(names, values, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure profile bounds.")
    parser.add_argument("model", choices=("max_of_two", "minilm"))
    parser.add_argument("--profile", default="portable")
    options = parser.parse_args()
    profile = options.profile
    if options.model == "minilm":
        for number, layer in enumerate(minilm_layers(profile), 1):
            print(
                f"layer {number}: median bound {np.median(layer.bound):.2g}, largest {layer.bound.max():.2g}; "
                f"onnxruntime is off by {layer.onnxruntime_error.max():.2g}, "
                f"and leaves the bound at {(layer.onnxruntime_error > layer.bound).sum()} elements"
            )
    else:
        found = nnbounds.certify(
            EXAMPLES / "max_of_two.onnx", EXAMPLES / "max_of_two_inputs.npz", profile=profile, jobs=1
        )
        stable = sum(bool(result.argmax_stable) for result in found.inputs)
        print(f"{found.status}: bound {found.max_error}, argmax stable on {stable} of {len(found.inputs)} inputs")
    print(f"{time.process_time():.0f} s of CPU time, {peak_megabytes():.0f} MB")


if __name__ == "__main__":
    main()
