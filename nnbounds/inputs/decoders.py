"""What a language model is fed as its text grows, and where it gives the logits of the next token."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nnbounds.errors import InputError, ModelError
from nnbounds.frontend.graph import Graph
from nnbounds.inputs.caches import CACHE
from nnbounds.inputs.feeds import completed, quoted
from nnbounds.inputs.filling import CACHE_FLAG, MASKS, OF_THE_ENCODER, POSITIONS, TOKEN_TYPES, essential, lengths
from nnbounds.inputs.sentences import fixed_length

Feeds = Mapping[str, np.ndarray]

_DECODER_TOKENS, _DECODER_MASK = "decoder_input_ids", "decoder_attention_mask"
_PAST, _PRESENT = re.compile(r"^past(_key_values)?"), re.compile(r"^present(_key_values)?")


@dataclass(frozen=True, eq=False)
class Step:
    feeds: Feeds
    last: int
    """The place of the newest token among those fed. A fixed length has padding after it."""

    def rows(self, shape: Sequence[int], count: int = 1) -> slice | None:
        """Of logits with this shape, seen as [rows, vocabulary], those that follow the last `count` tokens.

        None if the model gives only its last row, and more are asked for.
        """
        if len(shape) == 3 and shape[1] > 1:
            return slice(self.last + 1 - count, self.last + 1)
        return slice(0, 1) if count == 1 else None


@dataclass(frozen=True, eq=False)
class Decoder:
    """A prompt is one set of its feeds, with a batch of one. Inputs that do not follow the tokens stay as they are."""

    graph: Graph

    @cached_property
    def tokens(self) -> str:
        """The input that grows."""
        inputs = self.graph.inputs
        integers = [name for name in essential(self.graph) if inputs[name].dtype.kind in "iu"]
        found = [name for name in (_DECODER_TOKENS, "input_ids") if name in integers][:1] or integers
        if len(found) != 1:
            raise ModelError(f"generating text needs a model that takes token ids, and this one takes {quoted(inputs)}")
        return found[0]

    @cached_property
    def logits(self) -> str:
        outputs = self.graph.outputs
        return min(outputs, key=lambda name: (name != "logits", "logit" not in name, bool(_PRESENT.match(name))))

    @cached_property
    def caches(self) -> dict[str, str]:
        """For each input of the cache, the output that gives its next value. Empty unless there is one for each."""
        given = {_PRESENT.sub("", name): name for name in self.graph.outputs if _PRESENT.match(name)}
        taken = {name: _PAST.sub("", name) for name in self.graph.inputs if CACHE.fullmatch(name)}
        return {name: given[key] for name, key in taken.items()} if set(taken.values()) <= set(given) else {}

    @cached_property
    def fixed_length(self) -> int | None:
        return fixed_length(self.graph, self.tokens)

    @cached_property
    def _masks(self) -> tuple[str, ...]:
        return (_DECODER_MASK,) if self.tokens == _DECODER_TOKENS else MASKS

    def prompt_tokens(self, prompt: Feeds) -> list[int]:
        """Padding at the end is no part of a prompt."""
        ids = prompt[self.tokens]
        if ids.ndim != 2 or ids.shape[0] != 1:
            raise InputError(f"a prompt is one row of tokens, but {self.tokens!r} has shape {list(ids.shape)}")
        mask = next((prompt[name] for name in self._masks if name in prompt), np.ones(ids.shape))
        if mask.ndim != 2 or mask.shape[0] != 1 or mask.shape[1] < ids.shape[1]:
            raise InputError(f"a prompt's mask has an entry for each token, and cannot have shape {list(mask.shape)}")
        unmasked = np.flatnonzero(mask[0, mask.shape[1] - ids.shape[1] :])
        if not unmasked.size:
            raise InputError("a prompt needs at least one token that is not masked")
        return list(ids[0, : unmasked[-1] + 1].tolist())

    def adopted(self, other: "Decoder", prompt: Feeds) -> Feeds:
        """Another model's prompt. The two may differ in their caches, unless the prompt has one that is filled."""
        own = self.graph.inputs
        is_filled = other._cached_tokens(prompt) > 0
        kept = {name: x for name, x in prompt.items() if name in own and (is_filled or not CACHE.fullmatch(name))}
        if is_filled and not all(name in own for name in prompt if CACHE.fullmatch(name)):
            raise InputError("the prompt comes with a filled cache, which the reference does not take")
        ids = prompt[other.tokens]
        if self.fixed_length != other.fixed_length or not any(name in own for name in self._masks):
            ids = np.array([other.prompt_tokens(prompt)])
            if any(not prompt[name][0, : ids.shape[1]].all() for name in other._masks if name in prompt):
                raise InputError("the prompt has masked tokens, and the reference cannot take its mask")
            kept = {name: x for name, x in kept.items() if name in essential(self.graph) or CACHE.fullmatch(name)}
            kept |= {name: np.ones(ids.shape, np.int64) for name in self._masks if name in own and self.fixed_length}
        return self._completed(kept | {self.tokens: ids}).feeds

    def whole(self, prompt: Feeds, new: Sequence[int]) -> Step:
        """One pass over the prompt and these tokens."""
        return self._completed(self._grown(prompt, new))

    def following(self, prompt: Feeds, new: Sequence[int], before: Step, outputs: Feeds) -> Step:
        """The step that reads the last of `new`, after the one that gave `outputs`."""
        feeds = self._grown(prompt, new)
        if not self.caches:
            return self._completed(feeds)
        feeds |= {name: feeds[name][..., -1:] for name in self._by_token(feeds)}
        for name, output in self.caches.items():  # a merged decoder gives the encoder's part only in its first step
            feeds[name] = before.feeds[name] if OF_THE_ENCODER.search(name) and len(new) > 1 else outputs[output]
        return self._completed(feeds)

    def _cached_tokens(self, prompt: Feeds) -> int:
        masked = max((prompt[name].shape[1] for name in self._masks if name in prompt), default=None)
        if masked is not None:
            return int(masked - prompt[self.tokens].shape[1])
        return int(any(x.size for name, x in prompt.items() if CACHE.fullmatch(name)))

    def _by_token(self, feeds: Feeds) -> list[str]:
        """The inputs whose last axis has an entry for each token fed."""
        others = () if self.tokens == _DECODER_TOKENS else (*TOKEN_TYPES, *POSITIONS)
        return [name for name in (self.tokens, *others) if name in feeds]

    def _grown(self, prompt: Feeds, new: Sequence[int]) -> dict[str, np.ndarray]:
        """New tokens are unmasked, have the type of the last one, and go on from its position."""
        feeds, count = dict(prompt), len(new)
        padding = prompt[self.tokens].shape[1] - len(self.prompt_tokens(prompt))
        for name in (*self._by_token(prompt), *(name for name in self._masks if name in prompt)):
            x = prompt[name][..., : prompt[name].shape[-1] - padding]
            steps = np.arange(1, count + 1) * (name in POSITIONS)
            added = np.array([new], np.int64) if name == self.tokens else x[..., -1:].astype(np.int64) + steps
            feeds[name] = np.concatenate([x.astype(np.int64), added], -1)
        return feeds

    def _completed(self, feeds: Feeds) -> Step:
        """Padded to a fixed length, and with what follows from the sizes worked out anew."""
        given = {name: x for name, x in feeds.items() if name != CACHE_FLAG and name not in lengths(self.graph)}
        length = given[self.tokens].shape[1]
        if self.fixed_length and (room := self.fixed_length - length):
            if room < 0 or self.caches or not any(name in given for name in self._masks):
                raise InputError(f"the text has {length} tokens, but the model takes exactly {self.fixed_length}")
            for name in (*self._by_token(given), *(name for name in self._masks if name in given)):
                given[name] = np.pad(given[name], [*[(0, 0)] * (given[name].ndim - 1), (0, room)])
        return Step(completed(self.graph, given)[0], length - 1)
