"""Generate text with trained decoders, and hold the tokens and the first divergence to onnxruntime's float32 run.

python -m benchmarks.export_models FOLDER smollm2-builder distilgpt2
python -m benchmarks.generate FOLDER
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from nnbounds.inputs.sentences import load_tokenizer

PROMPT = "The history of the printing press begins in"
MODELS = {
    "smollm2": ("smollm2-builder/model.onnx", "smollm2-builder/tokenizer.json"),
    "distilgpt2": ("distilgpt2.onnx", "distilgpt2.tokenizer.json"),
}


def decoded_by_onnxruntime(path: Path, prompt: Sequence[int], count: int) -> tuple[list[int], np.ndarray]:
    """The new tokens and their logits, by a loop that shares nothing with ours. It uses a cache if there is one."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    shapes, names = {one.name: one.shape for one in session.get_inputs()}, [one.name for one in session.get_outputs()]
    cache = {
        name: np.zeros((1, shape[1], 0, shape[3] if isinstance(shape[3], int) else _head_size(path)), np.float32)
        for name, shape in shapes.items()
        if name.startswith("past")
    }
    text, rows = list(prompt), []
    while len(rows) < count:
        start = len(text) - 1 if cache and rows else 0
        feeds = {"input_ids": text[start:], "attention_mask": [1] * len(text), "position_ids": range(start, len(text))}
        given = {name: np.array([values], np.int64) for name, values in feeds.items() if name in shapes}
        outputs = dict(zip(names, session.run(None, given | cache), strict=True))
        cache = {name: outputs[name.replace("past_key_values", "present")] for name in cache}
        rows.append(outputs["logits"][0, -1])
        text.append(int(rows[-1].argmax()))
    return text[len(prompt) :], np.array(rows)


def _head_size(path: Path) -> int:
    """onnxruntime's builder leaves it unstated. Its rotary table has a column for each pair of a head's entries."""
    weights = onnx.load(path, load_external_data=False).graph.initializer
    return 2 * next(weight.dims[1] for weight in weights if weight.name == "cos_cache")


def _generated(model: Path, tokenizer: Path, prompt: str, count: int, *flags: str) -> tuple[dict[str, Any], str]:
    """The command's result for the prompt, and what the whole process took."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "prompt.json").write_text(json.dumps([prompt]))
        given = [str(model), f"{folder}/prompt.json", "--tokenizer", str(tokenizer), "--max-new-tokens", str(count)]
        command = [sys.executable, "-m", "nnbounds", "generate", *given, "--stop-tokens", "none", "--json", *flags]
        before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    seconds, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    busy = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return json.loads(done.stdout)["inputs"][0], f"{seconds:.1f} s | {busy:.1f} s"


def _is_confirmed(text: dict[str, Any], tokens: list[int], logits: np.ndarray) -> bool:
    """onnxruntime's float32 tokens stand for the exact ones, as the float32 row proves them to be."""
    at, found = text["proved_tokens"], text["first_divergence"]
    if found is None:
        return at == len(tokens) and text["tokens"] == tokens
    margin = logits[at].max() - logits[at, found["float_token"]]
    is_same = text["tokens"][:at] == tokens[:at] and found["float_token"] != found["real_token"] == tokens[at]
    return is_same and abs(margin - found["margin"]) <= 0.01 * margin + 1e-3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--formats", nargs="+", default=["float32", "bfloat16"])
    parser.add_argument("--prompt", default=PROMPT)
    parser.add_argument("--tokens", type=int, default=40)
    parser.add_argument("--jobs", help="how many cores (default: all)")
    options, failed = parser.parse_args(), False
    jobs = ["--jobs", options.jobs] if options.jobs else []
    print("| Model | Format | Proved | First divergence | Margin | Error | onnxruntime confirms | Time | CPU |")
    print("|---|---|---|---|---|---|---|---|---|")
    for name in options.models:
        model, tokenizer = (options.folder / part for part in MODELS[name])
        runs = {
            format: _generated(model, tokenizer, options.prompt, options.tokens, "--format", format, *jobs)
            for format in options.formats
        }
        theirs = decoded_by_onnxruntime(model, load_tokenizer(tokenizer)[0].encode(options.prompt).ids, options.tokens)
        for format, (text, cost) in runs.items():
            found, confirmed = text["first_divergence"], _is_confirmed(text, *theirs)
            where = f"{found['float_text']!r} for {found['real_text']!r}" if found else "none"
            margin, error = (
                (found["margin"], found["max_error"]) if found else (text["least_margin"], text["max_error"])
            )
            proved = f"{text['proved_tokens']} of {len(text['tokens'])}"
            print(f"| {name} | {format} | {proved} | {where} | {margin} | {error} | {confirmed} | {cost} |", flush=True)
            failed |= not confirmed
    sys.exit(failed)


if __name__ == "__main__":
    main()
