"""Generating text in floats, and proving that exact arithmetic picks the same tokens."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnbounds.analysis.subjects import model_subject, set_subject, tokenizer_subject
from nnbounds.certificate.claims import Status
from nnbounds.certificate.generation import Divergence, GeneratedText, GenerationCertificate
from nnbounds.engine.choices import Choice, RealSide, Rows
from nnbounds.engine.decoding import Decoded, Decoding
from nnbounds.engine.prepared import Workspace
from nnbounds.engine.roundoff import largest_bound
from nnbounds.engine.task import Progress
from nnbounds.errors import InputError
from nnbounds.inputs.decoders import Decoder, Feeds
from nnbounds.inputs.input_set import InputSet
from nnbounds.inputs.sentences import most_tokens
from nnbounds.inputs.vocabulary import Vocabulary
from nnbounds.ir.onnxruntime.steps import NotReproduced

_SAFE_LEAD = 8
"""A lead of so many errors is no matter of which pass gives the real logits."""
_NOTICED = 2.0**-10
"""A change of this share of a position's error shows that its logits read later tokens."""
_READS_AHEAD = (
    "the logits depend on later tokens, or on how many there are, so each prefix had an exact pass of its own"
)


@dataclass(frozen=True, eq=False)
class Generation:
    decoding: Decoding
    prompts: InputSet
    vocabulary: Vocabulary
    reference: Workspace | None = None

    def certificate(self, notes: Sequence[str], progress: Progress) -> GenerationCertificate:
        decoding, prompts = self.decoding, self.prompts
        real = Decoder(self.reference.graph) if self.reference else decoding.decoder
        pairs = [self._checked(index, prompt, real) for index, prompt in enumerate(prompts)]
        texts, warnings, each = [], dict[str, None](), decoding.most + 1
        for index, (prompt, real_prompt) in enumerate(pairs):
            done, total = index * each, len(pairs) * each
            progress(done, total)
            words = self.vocabulary.text(decoding.decoder.prompt_tokens(prompt))
            try:
                decoded = decoding(prompt, progress, done, total)
            except NotReproduced as error:
                texts.append(_without_claims(index, words, self.vocabulary.text([]), str(error)))
                continue
            side = RealSide(self.reference or decoding.workspace, real, real_prompt, decoded, decoding.effort)
            choices, one_pass, found = _choices(side)
            texts.append(self._text(index, words, decoded, choices, one_pass))
            warnings |= dict.fromkeys([*decoded.warnings, *found])
        progress(len(pairs) * each, len(pairs) * each)
        status, reason = _status(texts)
        return GenerationCertificate(
            status=status,
            reason=reason,
            max_new_tokens=decoding.most,
            stop_tokens=tuple(decoding.stops),
            cached=bool(decoding.decoder.caches),
            inputs=tuple(texts),
            profile=decoding.claims.kernels.name,
            arithmetic=decoding.claims.arithmetic,
            kernels=decoding.claims.kernels,
            warnings=(*warnings, *notes, *prompts.notes),
            model=model_subject(decoding.workspace.graph),
            reference=model_subject(self.reference.graph) if self.reference else None,
            input_set=set_subject(prompts),
            tokenizer=tokenizer_subject(prompts),
        )

    def _checked(self, index: int, prompt: Feeds, real: Decoder) -> tuple[Feeds, Feeds]:
        """The prompt of each side. What can be refused before any work is done, is."""
        own = self.decoding.decoder
        try:
            length = len(own.prompt_tokens(prompt))
            for limit in filter(None, (most_tokens(one.graph, one.tokens) for one in (own, real))):
                if (room := max(limit + 1 - length, 0)) < self.decoding.most:
                    raise InputError(f"the model takes {limit} tokens at most, which leaves room for {room} new ones")
            return prompt, prompt if real is own else real.adopted(own, prompt)
        except InputError as error:
            raise InputError(f"{error} (at index {index} of the inputs)") from None

    def _text(
        self, index: int, prompt: str | None, decoded: Decoded, choices: Sequence[Choice], one_pass: bool
    ) -> GeneratedText:
        proved = next((at for at, choice in enumerate(choices) if not choice.agrees), len(choices))
        first, divergence, reason = choices[proved] if proved < len(choices) else None, None, None
        if first and first.agrees is False:
            tokens = decoded.tokens[proved], first.real_token
            texts = (self.vocabulary.text([token]) for token in tokens)
            divergence = Divergence(proved, *tokens, first.margin, first.max_error, *texts)
        elif first:
            cause = "are too near a tie to tell" if np.isfinite(first.lead).all() else "cannot be told"
            reason = f"at position {proved} the real logits {'are undefined' if first.undefined else cause}"
        position, fault = decoded.fault or (None, None)
        return GeneratedText(
            index=index,
            prompt=prompt,
            text=self.vocabulary.text(decoded.tokens),
            tokens=tuple(decoded.tokens),
            verdict=fault.kind if fault else "finite",
            first_fault=fault.binding.source.node if fault else None,
            fault_position=position,
            proved_tokens=proved,
            least_margin=min((choice.least_lead for choice in choices[:proved]), default=None),
            first_divergence=divergence,
            max_error=largest_bound(choice.max_error for choice in choices) if choices else None,
            one_pass=one_pass,
            reason=reason,
        )


def _choices(side: RealSide) -> tuple[list[Choice], bool, list[str]]:
    """Also whether one pass gave them all, and notes."""
    positions = range(len(side.decoded.tokens))
    rows = side.rows(positions) if positions else None
    if rows and not _reads_ahead(side, rows):
        return rows.choices, True, []
    each = (side.rows([position]) for position in positions)
    return [one.choices[0] for one in each if one], not positions, [_READS_AHEAD] if rows else []


def _reads_ahead(side: RealSide, rows: Rows) -> bool:
    """One pass stands for decoding only if no row reads later tokens. That is tested where it could matter most.

    Decoding cannot read them, so any such effect is part of the error. It could matter at the first token that is not
    proved, or else at the one whose lead is fewest errors. That position gets a pass over its own prefix.
    """

    def safety(choice: Choice) -> float:
        return choice.lead[0] / choice.max_error if choice.max_error else 0.0

    choices = rows.choices
    safeties = [safety(choice) for choice in choices[:-1]]  # nothing follows the last
    at = next((at for at, choice in enumerate(choices) if not choice.agrees), len(safeties))
    if at == len(safeties):
        if min(safeties, default=np.inf) >= _SAFE_LEAD:
            return False
        at = int(np.argmin(safeties))
    alone = side.rows([at])
    assert alone is not None
    is_same = (alone.choices[0].agrees, alone.choices[0].real_token) == (choices[at].agrees, choices[at].real_token)
    return not is_same or rows.largest_change(at, alone) > _NOTICED * (choices[at].max_error or 0)


def _without_claims(index: int, prompt: str | None, text: str | None, reason: str) -> GeneratedText:
    return GeneratedText(index, prompt, text, (), "unknown", None, None, 0, None, None, None, True, reason)


def _status(texts: Sequence[GeneratedText]) -> tuple[Status, str | None]:
    for text in texts:
        if text.first_fault is not None:
            return "refuted", f"input {text.index}: {text.verdict} at {text.first_fault!r}"
        if text.first_divergence:
            return "refuted", f"input {text.index}: the text diverges at position {text.first_divergence.position}"
    for text in texts:
        if text.reason:
            return "unknown", f"input {text.index}: {text.reason}"
    return "proved", None
