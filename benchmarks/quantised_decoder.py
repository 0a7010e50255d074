"""A decoder from onnxruntime's builder in int4, against the same in float32, with an empty and a filled cache.

python -m onnxruntime_genai.models.builder -m HuggingFaceTB/SmolLM2-135M-Instruct -e cpu -p fp32 -o FP32
python -m onnxruntime_genai.models.builder -m HuggingFaceTB/SmolLM2-135M-Instruct -e cpu -p int4 -o INT4
python -m benchmarks.quantised_decoder INT4 FP32
"""

import argparse
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import nnbounds

Feeds = dict[str, np.ndarray]

PROMPT = (504, 3575, 282, 4649, 314, 260, 2240, 282)
NEXT = (7042,)


def feeds_for(model: onnx.ModelProto, tokens: tuple[int, ...], cache: Feeds) -> Feeds:
    """`cache` has the outputs of the step before, or nothing."""
    (attention, *_) = (node for node in model.graph.node if node.op_type == "GroupQueryAttention")
    heads = next(attribute.i for attribute in attention.attribute if attribute.name == "kv_num_heads")
    (cosines,) = (tensor for tensor in model.graph.initializer if tensor.name == attention.input[7])
    empty = np.zeros((1, heads, 0, 2 * cosines.dims[1]), np.float32)
    names = [value.name for value in model.graph.input if value.name.startswith("past_key_values")]
    feeds = {name: cache.get(name.replace("past_key_values", "present"), empty) for name in names}
    length = feeds[names[0]].shape[2] + len(tokens)
    return feeds | {"input_ids": np.array([tokens], np.int64), "attention_mask": np.ones((1, length), np.int64)}


def session(path: Path, accuracy_level: int | None) -> onnxruntime.InferenceSession:
    """With each MatMulNBits at this level, or as stored."""
    model = onnx.load(path)
    for attribute in (attribute for node in model.graph.node for attribute in node.attribute):
        if attribute.name == "accuracy_level" and accuracy_level is not None:
            attribute.i = accuracy_level
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("quantised", type=Path)
    parser.add_argument("original", type=Path)
    options = parser.parse_args()
    path = options.quantised / "model.onnx"
    graph, model = onnx.load(path, load_external_data=False), nnbounds.load(path)
    reference = nnbounds.load(options.original / "model.onnx")
    sessions = {"in float32": session(path, 0), "as stored": session(path, None)}
    cache: Feeds = {}
    for name, tokens in (("empty cache", PROMPT), ("filled cache", NEXT)):
        feeds, start = feeds_for(graph, tokens, cache), time.process_time()
        certificate = nnbounds.certify(model, [feeds], reference=reference, jobs=1)
        bound, seconds = certificate.inputs[0].output_errors["logits"], time.process_time() - start
        print(f"{name}: {certificate.status}, tight: {certificate.tight}, logits within {bound}, {seconds:.0f} CPU s")
        cache = model.run(feeds, jobs=1)
        for level, runtime in sessions.items():
            gap = runtime.run(["logits"], feeds)[0] - cache["logits"].astype(np.float64)
            largest, rms = np.abs(gap).max(), np.sqrt(np.mean(gap**2))
            print(f"  onnxruntime, {level}, less the pinned run: at most {largest:.2g}, rms {rms:.2g}", flush=True)


if __name__ == "__main__":
    main()
