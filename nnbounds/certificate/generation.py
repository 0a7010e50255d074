"""The certificate for generated text. Its fields are its JSON: see generation.schema.json.

The float side is greedy decoding, with the model's cache if it has one. The real side is the exact meaning of the
model, or of the reference, on the prompt and the float side's tokens. A position counts the new tokens, from 0.
"""

from dataclasses import dataclass, field
from typing import Annotated

from nnbounds.certificate.claims import Status, Verdict
from nnbounds.certificate.encoding import ASSUMED, Document
from nnbounds.certificate.subjects import DataSubject, FileSubject, ModelSubject
from nnbounds.records import Count, Key, Magnitude, Positive
from nnbounds.semantics.formats import Arithmetic
from nnbounds.semantics.kernels import PINNED, Kernels
from nnbounds.semantics.profiles import Profile

MARGIN_SLACK = 1 / 128
"""A divergence's margin is the true one to within this share of itself."""


@dataclass(frozen=True)
class Divergence:
    """The first token that exact arithmetic does not pick."""

    position: Count
    float_token: Count
    real_token: Count | None
    """None if the real logits that beat the float token are too near each other to tell."""
    margin: Magnitude | None
    """The largest real logit less that of the float token. None if that is infinite, or too small to measure."""
    max_error: Magnitude | None
    """At least |float − real| for each logit at this position."""
    float_text: str | None
    real_text: str | None


@dataclass(frozen=True)
class GeneratedText:
    index: Count
    prompt: str | None
    """This and all other texts are None without a tokenizer."""
    text: str | None
    tokens: tuple[Count, ...]
    """The new ones. They end at the limit, with a stop token, or before logits that hold a NaN."""
    verdict: Verdict
    """Over every step. If it is `unknown` there was no run, and nothing is claimed."""
    first_fault: str | None
    fault_position: Count | None
    proved_tokens: Count
    """So many tokens from the start are those that exact arithmetic picks."""
    least_margin: Magnitude | None
    """Each of those leads every other real logit by at least this."""
    first_divergence: Divergence | None
    max_error: Magnitude | None
    """At least |float − real| for each logit that a token was chosen from."""
    one_pass: bool
    """Whether the real logits are the rows of one pass over the whole text, which stand for decoding only if the model
    is causal. If not, each prefix has its own pass."""
    reason: str | None
    """Why the tokens after `proved_tokens` are not decided."""


@dataclass(frozen=True)
class GenerationCertificate(Document):
    _about = "generated text"
    _own_key = "max_new_tokens"
    _long_keys = ("inputs",)

    status: Status
    reason: str | None
    max_new_tokens: Positive
    stop_tokens: tuple[Count, ...]
    cached: bool
    """Whether the steps read the model's cache."""
    inputs: tuple[GeneratedText, ...] = field(repr=False)
    profile: str
    arithmetic: Annotated[Arithmetic, ASSUMED] = field(repr=False)
    warnings: tuple[str, ...]
    model: ModelSubject = field(repr=False)
    input_set: DataSubject = field(repr=False)
    tokenizer: Annotated[FileSubject | None, Key.OMITTED_IF_NONE] = field(default=None, repr=False)
    reference: Annotated[ModelSubject | None, Key.OMITTED_IF_NONE] = field(default=None, repr=False)
    family: Annotated[Profile | None, ASSUMED] = field(default=None, repr=False)
    kernels: Annotated[Kernels, ASSUMED] = field(default=PINNED, repr=False)

    def _require_consistent(self) -> None:
        if self.family or self.profile != self.kernels.name:
            raise ValueError(f"its arithmetic is not that of the kernels {self.profile!r}")
