"""Fetch all-MiniLM-L6-v2 (90 MB) from Hugging Face, and certify it on some sentences.

pip install ".[examples]"
python examples/certify_minilm.py ["A sentence of your own." ...]
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import CompiledTokenizer, Tokenizer, Truncation

import nnbounds

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SENTENCES = (
    "Floating-point addition is not associative.",
    "The ferry leaves at dawn, unless the fog is too thick to see the far shore.",
    "How far is this embedding from the one that exact arithmetic would give?",
)


def fetch() -> tuple[str, CompiledTokenizer]:
    """The model's path, and a tokenizer that does not pad."""
    tokenizer = Tokenizer.from_pretrained(REPOSITORY)
    tokenizer.padding = None
    tokenizer.truncation = Truncation(max_length=512)
    return hf_hub_download(REPOSITORY, "onnx/model.onnx"), tokenizer.compile()


def feeds_for(sentences: Sequence[Sequence[int]]) -> dict[str, np.ndarray]:
    """One batch of token ids, padded to its longest sentence."""
    ids, mask, types = np.zeros((3, len(sentences), max(map(len, sentences))), np.int64)
    for row, sentence in enumerate(sentences):
        ids[row, : len(sentence)] = sentence
        mask[row, : len(sentence)] = 1
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": types}


def main() -> int:
    parser = argparse.ArgumentParser(description="Certify all-MiniLM-L6-v2 on some sentences.")
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--atol", type=float, default=1e-5, help="the tolerance to prove (default: 1e-5)")
    parser.add_argument("-o", "--output", metavar="CERT", help="where to write the certificate")
    options = parser.parse_args()
    path, tokenizer = fetch()
    inputs = [feeds_for([tokenizer.encode(sentence).ids]) for sentence in options.sentences]
    try:
        certificate = nnbounds.certify(path, inputs, atol=options.atol)
        if options.output:
            certificate.save(options.output)
    except nnbounds.NNBoundsError as error:
        parser.error(str(error))
    for result, sentence in zip(certificate.inputs, options.sentences, strict=True):
        print(f"{result.verdict}, |float - real| <= {result.max_error}: {sentence}")
    claim = f"no NaN or overflow, and every error within {options.atol}, on nnbounds' pinned float32 kernels"
    print(f"{certificate.status}: {certificate.reason or claim}")
    return {"proved": 0, "refuted": 1, "unknown": 3}[certificate.status]


if __name__ == "__main__":
    raise SystemExit(main())
