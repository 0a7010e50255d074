"""Turning lines of text into feeds, with a tokenizer.json."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from nnbounds.errors import InputError, UsageError
from nnbounds.files import decoded, read_bytes
from nnbounds.frontend.graph import Graph
from nnbounds.inputs.feeds import quoted
from nnbounds.inputs.filling import MASKS, essential
from nnbounds.inputs.json_files import JSON_SUFFIXES, parse_texts
from nnbounds.inputs.named_arrays import content_of

_POSITION_TABLE = re.compile(r"(^|\.)(position_embeddings?|wpe|embed_positions)\.weight$")
_LONGEST_PADDING = 2**20


def read_sentences(path: Path) -> tuple[dict[str, str], str]:
    """The lines that are not blank, or the texts of a JSON file, by where they stand, and the file's SHA-256."""
    data = read_bytes(path)
    content, suffix = content_of(path, data)
    if suffix in (".csv", ".tsv", ".npz", ".npy", ".pb", ".safetensors", ".parquet"):
        raise InputError(f"with a tokenizer the inputs are lines of text or JSON, but {path} is a {suffix} file")
    text, sha256 = decoded(path, content), hashlib.sha256(data).hexdigest()
    if suffix in JSON_SUFFIXES:
        return parse_texts(path, text), sha256
    return {f"{path}, line {number},": line for number, line in enumerate(text.split("\n"), 1) if line.strip()}, sha256


def tokenized(
    graph: Graph, sentences: Mapping[str, str], path: Path
) -> tuple[list[dict[str, np.ndarray]], list[str], str]:
    """Feeds for each sentence, notes, and the tokenizer's SHA-256. No text is ever cut."""
    names = essential(graph)
    if len(names) != 1 or graph.inputs[names[0]].dtype.kind not in "iu":
        raise InputError(f"text can only feed a model that needs just token ids, but this one needs {quoted(names)}")
    tokenizer, sha256 = load_tokenizer(path)
    fixed, limit = fixed_length(graph, names[0]), most_tokens(graph, names[0])
    mask = next((name for name in MASKS if name in graph.inputs), None)
    feeds: list[dict[str, np.ndarray]] = []
    notes, doubtful = [], []
    for where, sentence in sentences.items():
        try:
            ids = np.array(tokenizer.encode(sentence).ids, np.int64)
            unseen = (plain := _as_it_looks(sentence)) != sentence and tokenizer.encode(plain).ids != ids.tolist()
        except Exception as error:  # the library has no exception class of its own
            raise InputError(f"{where} cannot be tokenized: {error}") from None
        if unseen:
            doubtful.append(
                f"{where} is the first text whose tokens are changed by what cannot be seen, which was kept: "
                "spaces at its end, no-break spaces, or accents stored apart from their letters"
            )
        if not len(ids):
            raise InputError(f"{where} has no tokens")
        if limit is not None and len(ids) > limit:
            raise InputError(f"{where} has {len(ids)} tokens, but the model takes at most {limit}: shorten or split it")
        if fixed is None or len(ids) == fixed:
            feeds.append({names[0]: ids})
            continue
        if mask is None or fixed > _LONGEST_PADDING:
            raise InputError(f"{where} has {len(ids)} tokens, but the model takes exactly {fixed}")
        feeds.append({names[0]: np.pad(ids, (0, fixed - len(ids))), mask: np.arange(fixed) < len(ids)})
        notes.append(f"the model takes exactly {fixed} tokens, so shorter texts end in masked tokens of id 0")
    return feeds, notes + doubtful[:1], sha256


def fixed_length(graph: Graph, tokens: str) -> int | None:
    shape = graph.inputs[tokens].shape
    return shape[-1] if shape and isinstance(shape[-1], int) else None


def most_tokens(graph: Graph, tokens: str) -> int | None:
    """The fixed length of the input `tokens`, or else that of a table of positions, if one is known by its name."""
    if (fixed := fixed_length(graph, tokens)) is not None:
        return fixed
    tables = [weight for name, weight in graph.weights.items() if _POSITION_TABLE.search(name) and weight.ndim == 2]
    return min(map(len, tables), default=None)


def _as_it_looks(sentence: str) -> str:
    return unicodedata.normalize("NFC", sentence).replace("\N{NO-BREAK SPACE}", " ").rstrip(" \t")


def load_tokenizer(path: Path) -> tuple[Any, str]:
    """One that neither pads nor cuts, and its SHA-256. transformers needs tokenizers 0.x, so that must serve too."""
    try:
        from tokenizers import Tokenizer
    except ImportError:
        raise UsageError("text needs the package tokenizers: pip install 'nnbounds[text]'") from None
    data = read_bytes(path)
    text = decoded(path, data)
    try:
        tokenizer: Any = Tokenizer.from_str(json.dumps(json.loads(text) | {"padding": None, "truncation": None}))
        if hasattr(tokenizer, "compile"):  # from version 1, only a compiled one encodes
            tokenizer = tokenizer.compile()
    except Exception as error:  # the library has no exception class of its own
        raise InputError(f"{path} is not a tokenizer.json: {error}") from None
    return tokenizer, hashlib.sha256(data).hexdigest()
