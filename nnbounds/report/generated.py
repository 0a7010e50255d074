"""Generated text, in words. `generation_claim` uses only fields that the checker holds it to."""

from collections.abc import Iterator, Sequence

from nnbounds.certificate.generation import Divergence, GeneratedText, GenerationCertificate
from nnbounds.report.certificate import described
from nnbounds.report.kernels import kernels_note
from nnbounds.report.summary import Row, Summary, under
from nnbounds.wording import counted

_SHOWN = 3
_LONGEST_PROMPT = 200
_CAUSAL = "no position's logits read later tokens, so one exact pass stands for decoding"


def generation_summary(certificate: GenerationCertificate) -> Summary:
    diverges = any(text.first_divergence for text in certificate.inputs)
    verdict = "DIVERGES" if diverges else certificate.status.upper()
    return Summary(certificate.status, verdict, generation_claim(certificate), [*_rows(certificate)])


def generation_claim(certificate: GenerationCertificate) -> str:
    texts, exact = certificate.inputs, _exact(certificate)

    def share(some: Sequence[GeneratedText]) -> str:
        return f"for {len(some):,} of {counted(len(texts), 'prompt')}, first for input {some[0].index}: " * (
            len(texts) > 1
        )

    parts = []
    if diverging := [text for text in texts if text.first_divergence]:
        first = diverging[0].first_divergence
        assert first is not None
        own, other = _tokens(first)
        parts.append(f"{share(diverging)}at position {first.position} floats pick {own}, and {exact} picks {other}")
    if faulty := [text for text in texts if text.verdict in ("overflow", "nan")]:
        parts.append(share(faulty) + _fault(faulty[0]))
    undecided = [text for text in texts if text.verdict == "unknown" or text.proved_tokens < len(text.tokens)]
    if undecided and not parts:
        parts.append(f"{share(undecided)}the token at position {undecided[0].proved_tokens} is not decided")
    count = sum(len(text.tokens) for text in texts)
    subject = f"all {count:,} new tokens are those" if count > 1 else "the new token is the one"
    condition = f", if the {_real_model(certificate)} is causal" * _assumes_causality(certificate)
    return "; ".join(parts) or f"{subject} that {exact} picks, for {counted(len(texts), 'prompt')}{condition}"


def _assumes_causality(certificate: GenerationCertificate) -> bool:
    return any(text.one_pass and len(text.tokens) > 1 for text in certificate.inputs)


def _real_model(certificate: GenerationCertificate) -> str:
    return "reference" if certificate.reference else "model"


def decoding_words(certificate: GenerationCertificate) -> str:
    stops = ", ".join(map(str, certificate.stop_tokens))
    end = f", or to the stop token{'s' * (len(certificate.stop_tokens) > 1)} {stops}" if stops else ""
    cache = "with the model's cache" if certificate.cached else "with no cache"
    return f"greedy, {cache}, to {counted(certificate.max_new_tokens, 'new token')}{end}"


def text_rows(certificate: GenerationCertificate) -> Iterator[Row]:
    """Of the few texts that most need a look. No label is used twice."""

    def urgency(text: GeneratedText) -> tuple[bool, ...]:
        return not text.first_divergence, text.verdict == "finite", text.proved_tokens == len(text.tokens)

    texts = certificate.inputs
    for text in sorted(texts, key=urgency)[:_SHOWN]:
        number = f" {text.index}" if len(texts) > 1 else ""
        yield from ((label + number, words) for label, words in _text_rows(text))
    if len(texts) > _SHOWN:
        agreeing = sum(text.verdict != "unknown" and text.proved_tokens == len(text.tokens) for text in texts)
        yield "Texts", f"{agreeing:,} of {len(texts):,} are proved to the end; all are in the JSON"
    if _assumes_causality(certificate):
        yield "Assumed", f"that the {_real_model(certificate)} is causal: {_CAUSAL}"


def _text_rows(text: GeneratedText) -> Iterator[Row]:
    if text.prompt is not None:
        yield "Prompt", "..." * (len(text.prompt) > _LONGEST_PROMPT) + repr(text.prompt[-_LONGEST_PROMPT:])
    if text.verdict == "unknown":
        return
    yield "Text", str(list(text.tokens)) if text.text is None else repr(text.text)
    if text.first_fault is not None:
        yield "Fault", _fault(text)
    if divergence := text.first_divergence:
        own, other = _tokens(divergence)
        lead = "is ahead of" if divergence.margin is None else f"leads by {divergence.margin:.4g} over"
        lead = "comes first in a tie with" if divergence.margin == 0 else lead
        where = f"at position {divergence.position}: in exact arithmetic {other} {lead} {own}"
        yield "Divergence", f"{where}; {_error(divergence.max_error)} there"
    if text.tokens:
        margin = f", each leading by at least {text.least_margin!r}" if text.least_margin else ""
        proved = (
            f"{text.proved_tokens:,} of {counted(len(text.tokens), 'token')} are proved to be the exact ones{margin}"
        )
        yield "Tokens", f"the first {proved}" if 0 < text.proved_tokens < len(text.tokens) else proved
        yield "Error", f"{_error(text.max_error)}, over the whole text"


def _error(bound: float | None) -> str:
    return "a logit's error has no bound" if bound is None else f"a logit errs by at most {bound!r}"


def _exact(certificate: GenerationCertificate) -> str:
    return "the reference in exact arithmetic" if certificate.reference else "exact arithmetic"


def _tokens(divergence: Divergence) -> tuple[str, str]:
    def named(token: int | None, text: str | None) -> str:
        return "another token" if token is None else f"token {token}" if text is None else f"{text!r} ({token})"

    return named(divergence.float_token, divergence.float_text), named(divergence.real_token, divergence.real_text)


def _fault(text: GeneratedText) -> str:
    return f"{text.verdict} at {text.first_fault!r}, in the step for position {text.fault_position}"


def _rows(certificate: GenerationCertificate) -> Iterator[Row]:
    yield from text_rows(certificate)
    yield from under("Undecided", [f"input {x.index}: {x.reason}" for x in certificate.inputs if x.reason][:_SHOWN])
    if any(text.first_fault is not None for text in certificate.inputs):
        yield "Next", "`nnbounds certify` explains a fault, and `nnbounds fix` mends it: give them the text as an input"
    if reference := certificate.reference:
        yield "Reference", f"the real logits are those of {reference.path or 'another model'}"
    yield "Decoding", decoding_words(certificate)
    yield "Arithmetic", described(certificate.arithmetic)
    yield "Profile", kernels_note(certificate.kernels)
    yield from under("Note", certificate.warnings[:_SHOWN])
    if len(certificate.warnings) > _SHOWN:
        yield "", f"and {len(certificate.warnings) - _SHOWN} more notes, in the JSON"
