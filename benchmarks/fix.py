"""`fix` beside onnxconverter-common's automatic search, by time and by nodes kept in float32.

python -m benchmarks.fix MODEL.onnx TOKENIZER.json [--atol A] [--unseen [--headroom H]]

With --unseen there is no other search. The model is fixed on 8 English sentences, and the file is then certified on the
100 lines of fix_unseen.txt, and run on them in onnxruntime. A language model wrote those lines, before any was run.

Otherwise both get the same 16 sentences as one padded batch, and errors at padding count for neither. Without --atol,
the other search asks only for finite outputs. It judges by onnxruntime's CPU provider, which runs most float16 nodes in
float32, so its model is then certified as `fix`'s is.

onnxconverter-common's own converter mistypes the Cast nodes of these exports, so that its first trial does not load.
The last row is therefore its search over onnxruntime's converter, which takes the same arguments.
"""

from __future__ import annotations

import argparse
import ast
import io
import time
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from unittest.mock import patch

import numpy as np
import onnx
import onnxruntime
from onnxruntime.transformers import float16 as runtime_converter
from tokenizers import Tokenizer

import nnbounds
from benchmarks.minilm import Feeds
from examples.certify_minilm import feeds_for
from nnbounds.api.fixing import fix
from nnbounds.api.model import workspace_of
from nnbounds.inputs.input_reading import read_inputs

SENTENCES = (
    "translate English to German: The house is wonderful.",
    "summarize: The committee met on Tuesday and agreed to postpone the vote until the budget is known.",
    "What is the capital of France?",
    "Answer yes or no: can a penguin fly?",
    "The quick brown fox jumps over the lazy dog.",
    "Please explain why the sky is blue, step by step.",
    "translate English to French: I would like a cup of coffee, please.",
    "Is this review positive or negative? The film was far too long.",
    "If Anna has 12 apples and gives away 5, how many are left?",
    "Write a short poem about the sea.",
    "Water boils at 100 degrees Celsius at sea level.",
    "Who wrote the first computer program?",
    "Correct the grammar: she go to school every days.",
    "Hello!",
    "Premise: it rained all night. Hypothesis: the street is wet. Does the premise entail the hypothesis?",
    "Name three rivers in South America.",
)


class OutOfTime(Exception):
    pass


def ours(model: Path, feeds: Feeds, atol: float | None, output: Path) -> tuple[object, ...]:
    start = time.process_time()
    result = fix(model, [feeds], output, atol=atol, ignore_padding=True, jobs=1)
    seconds = time.process_time() - start
    if not result or result.conversion is None:
        raise SystemExit(result.reason)
    onnxruntime.InferenceSession(output, providers=["CPUExecutionProvider"]).run(None, feeds)
    share = result.conversion.weight_multiply_adds
    print(f"fix leaves {share.converted / share.total:.1%} of the weight-matrix multiply-adds in float16\n")
    kept = sum(node.reason != "structure" for node in result.conversion.kept)
    return "nnbounds fix", result.trials, f"{seconds:.0f} s", kept, result.status, result.max_error


def unseen(model: Path, tokenizer: Path, atol: float | None, headroom: float | None, output: Path) -> None:
    start = time.process_time()
    result = fix(model, SENTENCES[:8], output, tokenizer=tokenizer, atol=atol, headroom=headroom, jobs=1)
    if not result or result.conversion is None:
        raise SystemExit(result.reason)
    print(result, f"\n\nfix took {time.process_time() - start:.0f} s of CPU\n", flush=True)
    lines = Path(__file__).with_name("fix_unseen.txt")
    print(nnbounds.certify(output, lines, tokenizer=tokenizer, faults_only=True, jobs=1), flush=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    sessions = [onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"]) for path in (model, output)]
    errors, mixed = [], nnbounds.load(output)
    for feeds in read_inputs(workspace_of(model).graph, lines, tokenizer):
        original, fixed = (session.run(None, dict(feeds))[0] for session in sessions)
        pinned = next(iter(mixed.run(feeds).values()))
        errors.append([np.abs(x - original).max() for x in (fixed, pinned, 0)])
    runtime, own, size = np.max(errors, axis=0)
    print(f"\nFrom the original in onnxruntime, whose outputs reach {size:.3g}, the file differs by up to")
    print(f"{runtime:.3g} in onnxruntime {onnxruntime.__version__}, and {own:.3g} in the pinned run.")


def theirs(model: Path, feeds: Feeds, atol: float | None, limit: float, converter: ModuleType) -> tuple[object, ...]:
    from onnxconverter_common import auto_mixed_precision  # which --unseen does without

    counted, start, log = feeds["attention_mask"] != 0, time.process_time(), io.StringIO()

    def close(expected: Sequence[np.ndarray], found: Sequence[np.ndarray]) -> bool:
        if time.process_time() - start > limit:
            raise OutOfTime
        errors = np.abs(found[0] - expected[0])[counted]
        return bool(np.isfinite(found[0]).all() and (atol is None or errors.max() <= atol))

    converting = patch.object(auto_mixed_precision, "float16", converter)
    try:
        with redirect_stdout(log), warnings.catch_warnings(action="ignore"), converting:
            mixed = auto_mixed_precision.auto_convert_mixed_precision(
                onnx.load(model), feeds, close, keep_io_types=True
            )
        outcome = None
    except OutOfTime:
        outcome = "stopped at the time limit"
    except Exception as error:  # onnxruntime's errors have no narrower base
        outcome = f"failed: {error}"
    spent = converter.__name__, log.getvalue().count("Running attempt"), f"{time.process_time() - start:.0f} s"
    if outcome:
        return *spent, "", outcome, ""
    kept = ast.literal_eval(log.getvalue().rpartition("Done: ")[2].splitlines()[0])
    certificate = nnbounds.certify(mixed, [feeds], reference=model, atol=atol, ignore_padding=True, jobs=1)
    verdict = f"{certificate.status}: {certificate.reason}" if certificate.reason else certificate.status
    return *spent, len(kept), verdict, certificate.max_error


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("tokenizer")
    parser.add_argument("--atol", type=float, metavar="A")
    parser.add_argument("--limit", type=float, default=1200, metavar="SECONDS", help="of CPU, for the other search")
    parser.add_argument("--unseen", action="store_true")
    parser.add_argument("--headroom", type=float, metavar="H")
    options = parser.parse_args()
    if options.unseen:
        with TemporaryDirectory() as folder:
            unseen(options.model, Path(options.tokenizer), options.atol, options.headroom, Path(folder, "mixed.onnx"))
        return
    from onnxconverter_common import float16 as own_converter

    tokenizer = Tokenizer.from_file(options.tokenizer)
    tokenizer.padding = None
    encode = tokenizer.compile().encode
    batch = feeds_for([encode(sentence).ids for sentence in SENTENCES])
    feeds = {name: batch[name] for name in nnbounds.load(options.model).input_names}
    with TemporaryDirectory() as folder:
        first = ours(options.model, feeds, options.atol, Path(folder, "mixed.onnx"))
    print("| Search | Trials | CPU time | Nodes kept | Certificate | Error bound |\n|---|---|---|---|---|---|")
    print(f"| {' | '.join(map(str, first))} |", flush=True)
    for converter in (own_converter, runtime_converter):
        row = theirs(options.model, feeds, options.atol, options.limit, converter)
        print(f"| {' | '.join(map(str, row))} |", flush=True)


if __name__ == "__main__":
    main()
