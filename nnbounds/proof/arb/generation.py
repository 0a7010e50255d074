"""Checking one generated text: its decoding is replayed, and the real logits are enclosed in Arb."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from flint import arb

from nnbounds.certificate.claims import Claims
from nnbounds.certificate.generation import MARGIN_SLACK, Divergence, GeneratedText, GenerationCertificate
from nnbounds.errors import CertificateError
from nnbounds.frontend.flags import Signature
from nnbounds.inputs.decoders import Decoder, Feeds, Step
from nnbounds.inputs.input_set import Stacked
from nnbounds.inputs.vocabulary import Vocabulary
from nnbounds.ir.evaluate import Rule
from nnbounds.ir.program import Binding, Program
from nnbounds.ir.unrounded import given_type
from nnbounds.proof.arb import scalars
from nnbounds.proof.arb.checker import finding_of, precisions
from nnbounds.proof.arb.claims import Decision, error_is_at_most
from nnbounds.proof.arb.scalars import Real, every, is_first_maximum, less, negation, some
from nnbounds.proof.arb.tensors import enclosed_outputs
from nnbounds.proof.common.deadline import Deadline
from nnbounds.proof.common.faults import judged_run
from nnbounds.proof.common.findings import Basis, Finding
from nnbounds.proof.common.functions import working_precision
from nnbounds.proof.common.replay import REPLAY_IN_PLACE
from nnbounds.proof.common.subject import lowered, own_pair

_BASIS = Basis(
    recomputed=(
        "each step of the decoding, with its cache, its faults and its token, bit for bit, in NumPy",
        "the real logits, in Arb's ball arithmetic, and from them each choice, margin and bound",
    ),
    trusted=("Arb, and NumPy's IEEE 754 arithmetic",),
)


@dataclass(frozen=True, eq=False)
class Text:
    """One prompt, as each side takes it, and what is claimed of it."""

    certificate: GenerationCertificate
    claimed: GeneratedText
    decoder: Decoder
    prompt: Feeds
    real_decoder: Decoder
    real_prompt: Feeds
    vocabulary: Vocabulary


class _Rejected(Exception):
    """Its arguments are the claim and the reason."""


def check(texts: Sequence[Text], deadline: Deadline) -> Iterator[Finding]:
    for text in texts:
        try:
            finding = _finding(text, deadline)
        except _Rejected as rejection:
            finding = Finding(text.claimed.index, "rejected", *rejection.args)
        yield replace(finding, basis=_BASIS)


def _finding(text: Text, deadline: Deadline) -> Finding:
    claimed = text.claimed
    if claimed.verdict == "unknown":
        return Finding(claimed.index, "unknown", "verdict", "the certificate claims nothing of this prompt")
    _require_coherent(text)
    logits, positions = _replayed(text, deadline), range(len(claimed.tokens))
    for span in [positions] if claimed.one_pass and positions else (range(at, at + 1) for at in positions):
        finding = _of_a_pass(text, span, logits, deadline)
        if finding.outcome != "confirmed":
            return finding
    return Finding(claimed.index, "confirmed")


def _require(claim: str, claimed: object, found: object) -> None:
    if claimed != found:
        raise _Rejected(claim, f"{claim} is {found!r}, not {claimed!r}")


def _require_coherent(text: Text) -> None:
    """What needs no arithmetic."""
    claimed, words = text.claimed, text.vocabulary.text
    _require("prompt", claimed.prompt, words(text.decoder.prompt_tokens(text.prompt)))
    _require("text", claimed.text, words(claimed.tokens))
    if claimed.proved_tokens + bool(claimed.first_divergence) > len(claimed.tokens):
        raise _Rejected("proved_tokens", "more tokens are judged than there are")
    if (claimed.least_margin is not None and not claimed.proved_tokens) or (claimed.max_error and not claimed.tokens):
        raise _Rejected("least_margin", "a margin or an error is claimed of no token")
    if divergence := claimed.first_divergence:
        _require("position", divergence.position, claimed.proved_tokens)
        _require("float_token", divergence.float_token, claimed.tokens[divergence.position])
        _require("float_text", divergence.float_text, words([divergence.float_token]))
        _require("real_text", divergence.real_text, words([divergence.real_token]))


def _shapes(step: Step) -> Signature:
    return Stacked.of([step.feeds]).shapes


def _rows(logits: np.ndarray, step: Step, count: int) -> np.ndarray:
    rows = step.rows(logits.shape, count) if logits.ndim in (2, 3) and logits.size else None
    if rows is None or len(found := logits.reshape(-1, logits.shape[-1])[rows]) != count:
        raise CertificateError("the model does not give logits for the positions that the certificate is about")
    return found


def _replayed(text: Text, deadline: Deadline) -> list[np.ndarray]:
    """The logits of each token. It stops at the first that is not as claimed."""

    def rule(binding: Binding, *operands: np.ndarray) -> np.ndarray:
        deadline.require_time()
        return np.asarray(REPLAY_IN_PLACE[binding.op](binding, *operands))

    certificate, claimed, decoder = text.certificate, text.claimed, text.decoder
    rules: Mapping[str, Rule] = dict.fromkeys(REPLAY_IN_PLACE, rule)
    step, rows = decoder.whole(text.prompt, []), list[np.ndarray]()
    fault: tuple[str, str | None, int | None] = ("finite", None, None)
    while True:
        program = own_pair(decoder.graph, _shapes(step), certificate.claims)[0].float
        run, at = judged_run(program, step.feeds, rules), len(rows)
        if fault[0] == "finite" and run.verdict != "finite":
            fault = run.verdict, run.first_fault, at
        (row,) = _rows(run.outputs[decoder.logits], step, 1)
        if np.isnan(row).any():
            break
        token = int(row.argmax())
        if claimed.tokens[at : at + 1] != (token,):
            raise _Rejected("tokens", f"the float run picks token {token} at position {at}")
        rows.append(row.copy())
        if token in certificate.stop_tokens or len(rows) == certificate.max_new_tokens:
            break
        step = decoder.following(text.prompt, claimed.tokens[: at + 1], step, _given(program, run.outputs))
    if len(rows) < len(claimed.tokens):
        raise _Rejected("tokens", f"the float run ends after {len(rows)} of the {len(claimed.tokens)} tokens")
    for claim, found in zip(("verdict", "first_fault", "fault_position"), fault, strict=True):
        _require(claim, getattr(claimed, claim), found)
    return rows


def _given(program: Program, outputs: Feeds) -> Feeds:
    """In the types that a runtime gives, which hold the values. A NaN that is quantised becomes 0."""
    types = {name: (var.dtype, given_type(program, var)) for name, var in program.outputs.items()}
    return {n: (x if types[n][0] == types[n][1] else np.nan_to_num(x)).astype(types[n][1]) for n, x in outputs.items()}


def _of_a_pass(text: Text, positions: range, logits: Sequence[np.ndarray], deadline: Deadline) -> Finding:
    decoder, claimed = text.real_decoder, text.claimed
    step = decoder.whole(text.real_prompt, claimed.tokens[: positions[-1]])
    program = lowered(decoder.graph, _shapes(step), Claims())[0]
    program = program.returning({decoder.logits: program.outputs[decoder.logits]})
    for bits in precisions(program):
        with working_precision(bits):
            real = _rows(enclosed_outputs(program, step.feeds, deadline)[decoder.logits], step, len(positions))
            if real.shape[1] != len(logits[0]):
                raise CertificateError("the reference does not have the model's logits")
            rows = zip(positions, real.tolist(), strict=True)
            decisions = [one for at, row in rows for one in _decisions(claimed, at, logits[at], row)]
            finding = finding_of(claimed.index, decisions)
        if finding.outcome != "unknown":
            break
    return finding


def _decisions(claimed: GeneratedText, at: int, floats: np.ndarray, real: list[Real]) -> Iterator[Decision]:
    token, divergence = claimed.tokens[at], claimed.first_divergence
    divergence = divergence if divergence and divergence.position == at else None
    for bound in (claimed.max_error, divergence and divergence.max_error):
        if isinstance(bound, float | int):
            errors = (
                error_is_at_most(scalars.exactly(x), y, bound) for x, y in zip(floats.tolist(), real, strict=True)
            )
            yield Decision("max_error", every(errors), f"each logit's error at position {at} is at most {bound!r}")
    if at < claimed.proved_tokens or divergence:
        defined = negation(some(map(scalars.is_undefined, real)))
        yield Decision("proved_tokens", defined, f"the real logits at position {at} have values")
        if not defined:
            return
    if divergence:
        yield from _of_a_divergence(divergence, real)
    elif at < claimed.proved_tokens:
        picks = f"exact arithmetic picks token {token} at position {at}"
        yield Decision("proved_tokens", is_first_maximum(real, token), picks)
        if margin := claimed.least_margin:
            limit = scalars.subtract(real[token], arb(margin))
            leads = every(negation(less(limit, x)) for other, x in enumerate(real) if other != token)
            yield Decision("least_margin", leads, f"the token at position {at} leads by at least {margin!r}")


def _of_a_divergence(divergence: Divergence, real: list[Real]) -> Iterator[Decision]:
    own, other, place = divergence.float_token, divergence.real_token, f"at position {divergence.position}"
    differs = negation(is_first_maximum(real, own))
    yield Decision("first_divergence", differs, f"exact arithmetic does not pick token {own} {place}")
    if other is not None:
        picks = other < len(real) and is_first_maximum(real, other)
        yield Decision("real_token", picks, f"exact arithmetic picks token {other} {place}")
    if (margin := divergence.margin) is not None:
        leads = [scalars.subtract(x, real[own]) for token, x in enumerate(real) if token != own]
        least, most = arb(margin) * (1 - MARGIN_SLACK), arb(margin) * (1 + MARGIN_SLACK)
        finite = not isinstance(real[own], float)  # only infinities are plain floats here
        fits = [some(negation(less(x, least)) for x in leads), every(negation(less(most, x)) for x in leads)]
        yield Decision("margin", finite and every(fits), f"the margin {place} is about {margin!r}")
