"""`nnbounds.generate`."""

from collections.abc import Iterable
from numbers import Integral
from pathlib import Path
from typing import Any

from nnbounds.analysis.generate import Generation
from nnbounds.api.model import AnyModel, Constants, workspace_of
from nnbounds.api.tasks import claims_named
from nnbounds.arith.native import computing
from nnbounds.certificate.generation import GenerationCertificate
from nnbounds.engine.decoding import Decoding
from nnbounds.engine.options import MAX_BITS, Effort
from nnbounds.engine.runtimes.deployed import with_runtime
from nnbounds.engine.task import Progress
from nnbounds.environment import contained
from nnbounds.errors import UsageError
from nnbounds.files import StrPath, require_destination
from nnbounds.inputs.decoders import Decoder
from nnbounds.inputs.input_reading import Inputs, read_inputs
from nnbounds.inputs.vocabulary import Vocabulary, configured_ends
from nnbounds.memory import limited
from nnbounds.semantics.formats import Arithmetic


@computing(1)
def generate(
    model: AnyModel,
    inputs: Inputs,
    *,
    max_new_tokens: int,
    tokenizer: StrPath | None = None,
    stop_tokens: Iterable[int] | None = None,
    reference: AnyModel | None = None,
    output: StrPath | None = None,
    format: str | None = None,
    kernels: str = "pinned",
    accumulate: str | None = None,
    keep_float32: str | None = None,
    constants: Constants = "cast",
    backend: str = "native",
    jobs: int | None = None,
    max_bits: int = MAX_BITS,
    max_memory: int | str | None = None,
    progress: Progress | None = None,
) -> GenerationCertificate:
    """Decode greedily from each prompt, and prove that each token is the one that exact arithmetic picks.

    `inputs` is read as for `certify`. A text ends with one of `stop_tokens`: by default, those of a config file beside
    the model or the tokenizer, or else the tokenizer's own. `reference` is a model to take the real logits from.
    `output` is a file for the certificate. A text with `one_pass` assumes that the model is causal.
    """
    if not (_is_count(max_new_tokens) and max_new_tokens > 0):
        raise UsageError(f"max_new_tokens must be a whole number from 1, not {max_new_tokens!r}")
    listed = [stop_tokens] if isinstance(stop_tokens, str) or not isinstance(stop_tokens, Iterable) else [*stop_tokens]
    if stop_tokens is not None and not all(map(_is_count, listed)):
        raise UsageError(f"stop_tokens must be the numbers of tokens, not {stop_tokens!r}")
    claims = claims_named("pinned", Arithmetic.named(format, accumulate, keep_float32, constants), kernels=kernels)
    effort = Effort.using(backend, jobs, max_bits)
    with limited(max_memory):
        workspace, real = workspace_of(model), None if reference is None else workspace_of(reference)
    if output is not None:
        require_destination(output, *workspace.graph.files, *(real.graph.files if real else ()), inputs, tokenizer)
    with computing(effort.jobs), limited(max_memory):
        decoder = Decoder(workspace.graph)
        if decoder.fixed_length and decoder.caches:
            raise UsageError("the model has a cache but takes a fixed number of tokens: export it with a free length")
        prompts = read_inputs(workspace.graph, inputs, tokenizer)
        vocabulary = Vocabulary(prompts.tokenizer and prompts.tokenizer[0])
        stops, notes = _stops(
            listed if stop_tokens is not None else None, [workspace.graph.path, tokenizer], vocabulary
        )
        decoding = Decoding(workspace, decoder, with_runtime(workspace, claims), int(max_new_tokens), stops, effort)
        certificate = Generation(decoding, prompts, vocabulary, real).certificate(notes, contained(progress))
    if output is not None:
        certificate.save(output)
    return certificate


def _is_count(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and 0 <= int(value) < 2**53


def _stops(
    given: list[Any] | None, files: Iterable[StrPath | None], vocabulary: Vocabulary
) -> tuple[list[int], list[str]]:
    """And notes."""
    if given is not None:
        return list(map(int, given)), []
    if found := configured_ends(Path(file).parent for file in files if file):
        return list(found[0]), [f"the stop tokens are those of {found[1].name}"]
    ends = list(vocabulary.usual_ends())
    return ends, [] if ends else ["no end-of-text token is known, so each text runs to the limit: name the stop tokens"]
