"""Tokens as text, and the tokens that end a text."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from nnbounds.errors import InputError
from nnbounds.files import decoded, read_bytes
from nnbounds.inputs.sentences import load_tokenizer

_CONFIGS = ("generation_config.json", "genai_config.json", "config.json")
_ENDS = ("<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|eot_id|>", "<|end|>", "</s>", "<eos>", "<end_of_turn>")


class Vocabulary:
    """That of a tokenizer.json. Without one, no token has a text."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._tokenizer = load_tokenizer(path)[0] if path else None

    def text(self, tokens: Sequence[int | None]) -> str | None:
        if self._tokenizer is None or not all(token is not None and token < 2**32 for token in tokens):
            return None
        return str(self._tokenizer.decode(list(tokens), skip_special_tokens=False))

    def usual_ends(self) -> tuple[int, ...]:
        """A name counts only if the tokenizer was given it whole, and did not learn it as it did `</s>` in HTML."""
        added = json.loads(decoded(self._path, read_bytes(self._path))).get("added_tokens") if self._path else None
        return tuple(sorted(entry["id"] for entry in added or () if entry["content"] in _ENDS))


def configured_ends(folders: Iterable[Path]) -> tuple[tuple[int, ...], Path] | None:
    """The first `eos_token_id` in the files that Hugging Face and onnxruntime-genai write, and its file."""
    for path in (folder / name for folder in folders for name in _CONFIGS):
        if path.is_file() and (ends := _ends_in(path)) is not None:
            return ends, path
    return None


def _ends_in(path: Path) -> tuple[int, ...] | None:
    try:
        config: Any = json.loads(decoded(path, read_bytes(path)))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON ({error}): mend it, or name the stop tokens") from None
    holders = (config, config.get("model")) if isinstance(config, dict) else ()
    found = next((one["eos_token_id"] for one in holders if isinstance(one, dict) and "eos_token_id" in one), None)
    ends: list[Any] = found if isinstance(found, list) else [found]
    if found is not None and not all(type(end) is int and end >= 0 for end in ends):
        raise InputError(f"the eos_token_id of {path} is not a token's number: mend it, or name the stop tokens")
    return None if found is None else tuple(ends)
