"""Language models of four tokens, whose logits can be read off a table."""

import json

import numpy as np

from tests.onnx_models import ModelBuilder

WORDS = ["zero", "one", "two", "three"]
COUNTING = np.roll(np.eye(4, dtype=np.float32), 1, axis=1)
"""Each token is followed by the next."""
NEAR_TIE = COUNTING + np.float32([[0] * 4, [0, 0, 0, 1 + 2**-10], [0] * 4, [0] * 4])
"""After 1 comes 3, but in bfloat16 that ties with 2."""


def bigram(table, then="Identity", last_only=False, length="length"):
    m = ModelBuilder()
    rows = m.node("Gather", np.float32(table), m.input("input_ids", [1, length], np.int64))
    if length != "length":
        m.input("attention_mask", [1, length], np.int64)
    if last_only:
        rows = m.node("Gather", rows, np.array(-1), axis=1)
    return m.finish(m.node(then, rows, name="logits"))


def averaging(table):
    """Every position has the mean of all the text's rows. It takes a mask, and ignores it."""
    m = ModelBuilder()
    rows = m.node("Gather", np.float32(table), m.input("input_ids", [1, "length"], np.int64))
    m.input("attention_mask", [1, "length"], np.int64)
    mean = m.node("ReduceMean", rows, [1])
    return m.finish(m.node("Add", m.node("Mul", rows, [0.0]), mean, name="logits"))


def tokenizer(folder, words=WORDS):
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False) | {"special": True}
    model = {"type": "WordPiece", "unk_token": "zero", "continuing_subword_prefix": "##", "max_input_chars_per_word": 9}
    content = {
        "version": "1.0",
        "added_tokens": [{"id": at, "content": word, **flags} for at, word in enumerate(words) if "<" in word],
        "pre_tokenizer": {"type": "Whitespace"},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": False},
        "model": model | {"vocab": {word: at for at, word in enumerate(words)}},
    }
    (folder / "tokenizer.json").write_text(json.dumps(content))
    return folder / "tokenizer.json"
