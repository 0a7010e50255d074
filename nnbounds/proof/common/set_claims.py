"""The claims about a whole input set. They follow from the claims and findings for its inputs.

Each `Case` has taken over the truth of `max_error`.
"""

import math
from collections.abc import Iterator, Sequence

from nnbounds.certificate.claims import Accuracy, Status
from nnbounds.certificate.document import ANSWERS, Certificate
from nnbounds.certificate.generation import GenerationCertificate
from nnbounds.certificate.padding import find_padding
from nnbounds.certificate.properties import PropertyCertificate
from nnbounds.certificate.region import RegionCertificate
from nnbounds.errors import UsageError
from nnbounds.proof.common.findings import Finding
from nnbounds.proof.common.subject import Subject
from nnbounds.semantics.formats import Arithmetic
from nnbounds.semantics.kernels import NAMED_KERNELS, PINNED, Kernels
from nnbounds.semantics.profiles import is_misnamed
from nnbounds.semantics.runtime import ONNXRUNTIME


def implied_status(certificate: Certificate) -> Status:
    claims, answers = certificate.claims, set[bool | None]()
    required = claims.require or ()
    for result in certificate.inputs:
        if result.verdict in ("overflow", "nan"):
            answers.add(result.absorbed if claims.allow_absorbed else False)
        elif result.verdict == "unknown" and not certificate.recorded:
            answers.add(None)
        limits = {
            "within_tolerance": claims.tolerance or result.within_tolerance is False,
            "argmax_stable": "argmax" in required,
            "top_k_stable": "top-k" in required,
            "cosine_met": claims.min_cosine,
        }
        answers.update(getattr(result, key) for key, is_set in limits.items() if is_set)
        if certificate.recorded and not any(limits.values()) and result.max_error is None:
            answers.add(None)
    return "refuted" if False in answers else "unknown" if None in answers else "proved"


def contradictions(subject: Subject) -> Iterator[Finding]:
    """What is false, or cannot be confirmed, whatever the inputs' findings are."""
    certificate = subject.certificate
    yield from float_side_problems(certificate)
    yield from _padding_problems(subject)
    if certificate.recorded and any((x.verdict, x.first_fault) != ("unknown", None) for x in certificate.inputs):
        yield Finding(None, "rejected", "verdict", "recorded outputs tell nothing of the faults of their run")
    if certificate.structure != subject.structure:
        yield Finding(None, "rejected", "structure", "the structure listed is not what the model computes")
    if certificate.claims.tolerance is None and any(
        result.within_tolerance is not None for result in certificate.inputs
    ):
        yield Finding(None, "rejected", "within_tolerance", "within_tolerance is claimed, but there is no tolerance")
    for key, claim in ANSWERS.items():
        if not getattr(certificate, claim) and any(getattr(result, key) is not None for result in certificate.inputs):
            yield Finding(None, "rejected", key, f"{key} is claimed, but there is no {claim}")
    if any(result.absorbed is not None and result.first_fault is None for result in certificate.inputs):
        yield Finding(None, "rejected", "absorbed", "absorbed is claimed of an input that has no fault")
    if certificate.accuracy and certificate.labels is None:
        yield Finding(None, "rejected", "accuracy", "an accuracy is claimed, but there are no labels")
    if not _tight_bounds_are_maxima(certificate):
        yield Finding(None, "unknown", "tight", "a max_error that is called tight is above all the bounds under it")
    if certificate.status != (implied := implied_status(certificate)):
        reason = f"the inputs' results give the status {implied!r}, not {certificate.status!r}"
        yield Finding(None, "rejected", "status", reason)


def float_side_problems(
    certificate: Certificate | GenerationCertificate | PropertyCertificate | RegionCertificate,
) -> Iterator[Finding]:
    """The stored settings are what is checked, so they must not pass under another profile's name."""
    profile, accumulate = certificate.claims.profile, certificate.claims.arithmetic.accumulate
    if profile is None:
        kernels = certificate.claims.kernels
        if _misnamed(kernels, certificate.arithmetic):
            yield Finding(None, "rejected", "profile", f"the stored kernels are not those of {certificate.profile!r}")
        return
    misnamed = profile.name == PINNED.name or is_misnamed(profile)
    if misnamed or profile.name != certificate.profile or profile.rounds_as_written:
        yield Finding(None, "rejected", "profile", f"the stored settings are not those of {certificate.profile!r}")
    if profile.accumulate not in (None, accumulate and accumulate.name + "+" * certificate.arithmetic.or_wider):
        yield Finding(None, "rejected", "profile", "the profile and the arithmetic name different accumulators")


def _padding_problems(subject: Subject) -> Iterator[Finding]:
    """A certificate may leave out less than the model's padding, and nothing else."""
    claimed = subject.certificate.claims.padding
    if claimed is None:
        return
    try:
        own = find_padding(subject.graph, *(run.shapes for run in subject.inputs.runs))
    except UsageError as error:
        yield Finding(None, "rejected", "padding", str(error))
        return
    if claimed.mask != own.mask:
        yield Finding(None, "rejected", "padding", f"the model's mask is {own.mask!r}, not {claimed.mask!r}")
    for output, axis in claimed.axes.items():
        if own.axes.get(output) != axis:
            yield Finding(None, "rejected", "padding", f"axis {axis} of {output!r} does not hold the mask's positions")


def _misnamed(kernels: Kernels, arithmetic: Arithmetic) -> bool:
    """Whether the stored kernels are other than their name says. Users define none, so any other name is false."""
    runtime = kernels.runtime
    if runtime is None:
        return kernels.name.startswith(ONNXRUNTIME) or NAMED_KERNELS.get(kernels.name) != kernels
    return (kernels, arithmetic) != (Kernels(runtime.name, runtime=runtime), Arithmetic()) or not runtime.is_consistent


def _tight_bounds_are_maxima(certificate: Certificate) -> bool:
    """Tightness is judged on the bound of each output, which covers a `max_error` only if that is no larger."""

    def size(bound: float | None) -> float:
        return math.inf if bound is None else bound

    of_the_set = 0.0
    for result in certificate.inputs:
        if result.tight or certificate.tight:
            of_outputs = max([0.0, *map(size, result.output_errors.values())])
            if size(result.max_error) > of_outputs:
                return False
            of_the_set = max(of_the_set, of_outputs)
    return not certificate.tight or size(certificate.max_error) <= of_the_set


def accuracy_problems(claimed: Accuracy, findings: Sequence[Finding]) -> Iterator[Finding]:
    """`findings` confirm every input."""
    tallies = [finding.tally for finding in findings if finding.tally]
    if len(tallies) < len(findings):
        yield Finding(None, "unknown", "accuracy", "this checker did not count the accuracy")
        return
    correct, total = sum(x.correct for x in tallies), sum(x.total for x in tallies)
    certain, possible = sum(x.certain for x in tallies), sum(x.possible for x in tallies)
    least, most = claimed.correct_real
    if (claimed.correct, claimed.total) != (correct, total):
        reason = f"the float run has {correct} of {total} correct, not {claimed.correct} of {claimed.total}"
        yield Finding(None, "rejected", "accuracy", reason)
    elif not least <= certain <= possible <= most:
        reason = f"the reals have from {certain} to {possible} correct, and the claim is from {least} to {most}"
        yield Finding(None, "rejected" if max(least, certain) > min(most, possible) else "unknown", "accuracy", reason)
