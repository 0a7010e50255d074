"""Checking a certificate for generated text: finding what it is about, and judging the whole."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from nnbounds.certificate.claims import Status
from nnbounds.certificate.generation import GenerationCertificate
from nnbounds.errors import CertificateError, UsageError
from nnbounds.frontend.graph import FIRST_READING
from nnbounds.inputs.decoders import Decoder
from nnbounds.inputs.vocabulary import Vocabulary
from nnbounds.proof.arb.generation import Text
from nnbounds.proof.checking import CheckOptions, judged
from nnbounds.proof.common.deadline import OutOfTime
from nnbounds.proof.common.findings import Basis, Finding, Progress
from nnbounds.proof.common.set_claims import float_side_problems
from nnbounds.proof.common.sources import Sources, verified_inputs, verified_model, verified_tokenizer
from nnbounds.proof.common.subject import sampled_indices
from nnbounds.proof.result import CheckResult
from nnbounds.proof.table import NotCovered, checkers_for, imported

_ALWAYS = Basis(
    recomputed=("the hashes of the models, the prompts and the tokenizer", "each text, and the status"),
    trusted=(
        "the readers of models and inputs, the ONNX importer, and its placing of roundings",
        "the rules that say where a mask or a guarded NaN is no fault",
        "the rules that feed each step its tokens, mask, positions and cache",
    ),
)
_ONE_PASS = Basis(trusted=("that in one pass over a text, no position's logits read the tokens after it",))
_RUNTIME = Basis(trusted=("that the stored graph, and the steps that nnbounds gives its nodes, are onnxruntime's",))


def check(
    certificate: GenerationCertificate, sources: Sources, options: CheckOptions, progress: Progress
) -> CheckResult:
    total = len(certificate.inputs)
    try:
        (checker,) = checkers_for(certificate, "tokens", options.checker)
    except NotCovered as error:
        return CheckResult("unknown", str(error), certificate.status, (), 0, total)
    if options.mapper:
        raise UsageError("generated text is checked on this machine, and not on a cluster")
    every = _texts(certificate, sources)
    texts = [every[index] for index in sampled_indices(certificate.input_set, total, options.sample)]
    findings = list(_contradictions(certificate, every[0].decoder))
    progress(0, len(texts))
    with suppress(OutOfTime):
        for done, finding in enumerate(() if findings else imported(checker.function)(texts, options.deadline), 1):
            findings.append(finding)
            progress(done, len(texts))
            if finding.outcome == "rejected":
                break
    bases = [_ALWAYS, *[_ONE_PASS] * any(x.one_pass for x in certificate.inputs)]
    result = judged(
        certificate.status, findings, (checker.name,), total, *bases, *[_RUNTIME] * _is_runtime(certificate)
    )
    if result and result.confirmed < total:
        cause = "the time limit was reached" if len(findings) < len(texts) else "only a sample was checked"
        return replace(
            result, status="unknown", reason=f"{cause}: {result.confirmed:,} of {total:,} texts are confirmed"
        )
    return result


def _is_runtime(certificate: GenerationCertificate) -> bool:
    return certificate.kernels.runtime is not None


def _texts(certificate: GenerationCertificate, sources: Sources) -> list[Text]:
    if sources.labels is not None or sources.outputs is not None:
        raise UsageError("a certificate for generated text has no labels or outputs")
    if sources.reference is not None and not certificate.reference:
        raise UsageError("a reference was given, but the certificate was made without one")
    if any(model and model.reading == FIRST_READING for model in (certificate.model, certificate.reference)):
        raise CertificateError("no text was generated under the first reading of ONNX's operators: generate it again")
    own = real = Decoder(verified_model(certificate.model, sources.model))
    if certificate.reference:
        real = Decoder(verified_model(certificate.reference, sources.reference, "reference"))
    prompts = verified_inputs(certificate, own.graph, sources)
    if [text.index for text in certificate.inputs] != list(range(len(prompts))):
        raise CertificateError(
            f"the certificate does not have one text for each of the {len(prompts)} prompts, in order"
        )
    vocabulary = Vocabulary(verified_tokenizer(certificate, sources.tokenizer) if certificate.tokenizer else None)
    return [
        Text(certificate, claimed, own, prompt, real, prompt if real is own else real.adopted(own, prompt), vocabulary)
        for claimed, prompt in zip(certificate.inputs, prompts, strict=True)
    ]


def _contradictions(certificate: GenerationCertificate, decoder: Decoder) -> Iterator[Finding]:
    yield from float_side_problems(certificate)
    if certificate.cached != bool(decoder.caches):
        yield Finding(
            None, "rejected", "cached", f"the model has {'a' if decoder.caches else 'no'} cache to decode with"
        )
    if certificate.status != (implied := _implied_status(certificate)):
        reason = f"the texts give the status {implied!r}, not {certificate.status!r}"
        yield Finding(None, "rejected", "status", reason)


def _implied_status(certificate: GenerationCertificate) -> Status:
    texts = certificate.inputs
    if any(text.verdict in ("overflow", "nan") or text.first_divergence for text in texts):
        return "refuted"
    return "unknown" if any(x.verdict == "unknown" or x.proved_tokens < len(x.tokens) for x in texts) else "proved"
