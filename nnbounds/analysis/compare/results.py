"""What `compare` finds, as data. The fields are the keys of its JSON."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from nnbounds.certificate.claims import Gate, Status, Tolerance, Verdict
from nnbounds.certificate.diagnosis import ArgmaxFlip, OutputSize
from nnbounds.presentable import Presentable
from nnbounds.records import Record
from nnbounds.semantics.kernels import Kernels
from nnbounds.semantics.profiles import Profile

Finding = Literal["round-off", "undecided", "not-round-off"]
FINDINGS: tuple[Finding, ...] = ("round-off", "undecided", "not-round-off")
"""From best to worst."""
STATUS: dict[Finding, Status] = {"round-off": "proved", "undecided": "unknown", "not-round-off": "refuted"}

OUT_OF_TIME = "the budget ran out before the profile's bound was found"
"""The reason for the first span that was not judged."""

Match = Literal["exact", "close", "partial"]


def worst(findings: Iterable[Finding | None]) -> Finding | None:
    return max(filter(None, findings), key=FINDINGS.index, default=None)


@dataclass(frozen=True)
class ComparedInput:
    index: int
    finding: Finding | None
    verdict: Verdict
    """`finite` if no member can fault in any span; `nan` or `overflow` if the runtime shows one; else `unknown`."""
    first_fault: str | None
    outputs_finite: bool
    max_error: float | None
    argmax_stable: bool | None
    within_tolerance: bool | None = None
    top_k_stable: bool | None = None
    cosine_met: bool | None = None
    cosine: float | None = None


@dataclass(frozen=True)
class SpanReport:
    """A span that round-off does not explain, or may not: at its worst element, for the first such input."""

    finding: Finding
    input: int
    tensor: str
    node: str
    """The one that gives the tensor."""
    nodes: tuple[str, ...]
    """All that it holds, in order."""
    reads: tuple[str, ...]
    """The supplied tensors and the inputs that it starts from."""
    element: tuple[int, ...]
    value: str
    """As text, since it may be a NaN."""
    distance: float | None
    """About how far that is from the span's real result. None if that is infinite, or there is no such result."""
    bound: float | None
    reason: str
    module: str = ""
    """The PyTorch submodule that holds it. Empty for the top one, and if the export names none."""


@dataclass(frozen=True)
class ComparedRuntime:
    name: str
    finding: Finding | None
    max_error: float | None
    """At least |output − real| for every element. None if there is no finite bound."""
    least_max_error: float | None
    """Some element's error is at least this. None if that is infinite."""
    output_errors: Mapping[str, float | None]
    spans: int
    """How many were judged, for the input with the most."""
    problems: tuple[SpanReport, ...]
    """The worst findings first, and then in the model's order."""
    collecting_changed_outputs: bool | None
    """None for saved tensors, and if none were collected."""
    inputs: tuple[ComparedInput, ...]
    shortfall: str | None = None
    """The worst element of the first input that is not proved within the tolerance, in words."""
    flips: tuple[ArgmaxFlip, ...] = ()
    sizes: tuple[OutputSize, ...] = ()
    missing_outputs: tuple[str, ...] = ()
    """The model's outputs that it did not give, and of which nothing is said."""


@dataclass(frozen=True)
class Explanation:
    """A known cause that reproduces what a runtime gave. It is evidence, and no proof."""

    cause: str
    description: str
    match: Match
    left: float
    """The share of the difference from the model as written that the cause leaves."""
    runtime: str
    tensors: tuple[str, ...]
    """Those that it reproduces: the outputs, or the end of a span."""
    inputs: tuple[int, int]
    """The first that it was tried on, and how many."""


@dataclass(frozen=True)
class SuggestedTolerance:
    value: float
    basis: Literal["proved", "measured"]
    explanation: str


@dataclass(frozen=True)
class Comparison(Record, Presentable):
    """With several runtimes, `finding`, `max_error` and each of `inputs` are the worst among them."""

    status: Status
    finding: Finding | None
    """None if a tolerance or a gate is judged, and no profile."""
    max_error: float | None
    nearer: str | None
    """The runtime whose largest error is proved smaller than that of every other."""
    atol: SuggestedTolerance | None
    profile: Kernels | Profile | None
    fragile_structure: tuple[str, ...]
    """The nodes whose integer or boolean results a runtime's rounding could change."""
    warnings: tuple[str, ...]
    runtimes: tuple[ComparedRuntime, ...]
    inputs: tuple[ComparedInput, ...]
    tolerance: Tolerance | None = None
    reference: str | None = None
    """The model that gives the real value, if it is another."""
    explanations: tuple[Explanation, ...] = ()
    """For each runtime, the best first."""
    top_k: int | None = None
    require: tuple[Gate, ...] | None = None
    min_cosine: float | None = None

    @property
    def module(self) -> str | None:
        """That of the first span with this finding. None if round-off explains them all."""
        spans = (span for runtime in self.runtimes for span in runtime.problems if span.finding == self.finding)
        return next((span.module for span in spans), None)
