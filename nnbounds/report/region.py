"""What a region certificate claims, in words."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nnbounds.certificate.encoding import Document
from nnbounds.certificate.region import RegionCertificate
from nnbounds.inputs.vnnlib import UNCHECKED_PROPERTY
from nnbounds.report.certificate import FAULTS_ONLY, described, fault_rows, headroom_rows, profile_note
from nnbounds.report.gates import flip_in_words, proved_claim, tolerance_in_words
from nnbounds.report.sizes import NO_BOUND, is_loose, large_error, loose_bound
from nnbounds.report.summary import Row, Summary, under
from nnbounds.wording import counted

_SHOWN = 3

PROPERTY_NOTE = "the VNN-LIB property was not checked"


def region_summary(certificate: RegionCertificate) -> Summary:
    headline = with_limits_of(certificate.reason or region_claim(certificate), certificate)
    summary = Summary(certificate.status, certificate.status.upper(), headline, [*_rows(certificate)])
    wrong = large_error(certificate.diagnosis.sizes or (), numbered=False)
    but = wrong or (None if certificate.tolerance else _weak_bound(certificate))
    if certificate.status != "proved" or not but:
        return summary
    summary = replace(summary, headline=f"{headline}; but {but}")
    if certificate.claims.is_gated:
        return summary
    return replace(summary, status="unknown", verdict="LARGE ERROR" if wrong else "NO FAULT")


def region_claim(certificate: RegionCertificate) -> str:
    return f"{proved_claim(certificate.claims, ())}, for every input of the region"


def _weak_bound(certificate: RegionCertificate) -> str | None:
    """Subdivision gives up on most large models, and a note says so. A run of each input fails only for a reason."""
    was_run = (certificate.enumerated or certificate.reference) and not certificate.faults_only
    if was_run and certificate.max_error is None:
        return NO_BOUND
    for tensor in certificate.tensors:
        bound, size = certificate.output_errors.get(tensor.name), max(-tensor.lower, tensor.upper)
        if is_loose(bound, size):
            return loose_bound(bound, f"{tensor.name!r} is at most {size:.3g} in size")
    return None


def leaves_property(certificate: Document) -> bool:
    return isinstance(certificate, RegionCertificate) and UNCHECKED_PROPERTY in certificate.warnings


def with_limits_of(headline: str, certificate: RegionCertificate) -> str:
    """What a hurried reader must not take a headline to cover. The note goes before a reason, which may be long."""
    if certificate.faults_only and certificate.status == "proved":
        headline = f"{headline}; {FAULTS_ONLY}"
    if not leaves_property(certificate):
        return headline
    return f"{headline}; {PROPERTY_NOTE}" if certificate.status == "proved" else f"{PROPERTY_NOTE}; {headline}"


def _span(least: object, most: object) -> str:
    return str(least) if least == most else f"{least} to {most}"


def _ends(lower: np.ndarray, upper: np.ndarray) -> str:
    if not (lower.size and upper.size):
        return "empty"
    return ("a box within " if lower.size > 1 else "") + _span(lower.min(), upper.max())


def region_parts(certificate: RegionCertificate) -> list[str]:
    parts = [f"{name}: {_ends(*map(np.asarray, ends))}" for name, ends in certificate.ranges.items()]
    return parts + [f"size of {name}: {_span(*ends)}" for name, ends in certificate.dims.items()]


def _rows(certificate: RegionCertificate) -> Iterator[Row]:
    yield from under("Region", region_parts(certificate))
    if certificate.proofs:
        yield "Faults", f"none, by the ranges of {counted(len(certificate.tensors), 'tensor')}"
    elif certificate.enumerated:
        yield "Faults", f"none, by the run of each of {counted(certificate.enumerated, 'input')}"
    elif certificate.status == "unknown":
        yield "Faults", "not excluded, and no witness was found"
    for fault in certificate.diagnosis.faults:
        yield from fault_rows(fault)
    yield from headroom_rows(certificate.diagnosis.headroom, "stays within about")
    if certificate.max_error is not None:
        method = f"each of {counted(certificate.enumerated, 'input')}" if certificate.enumerated else "subdivision"
        yield "Error", f"|float - real| <= {certificate.max_error!r}, by {method}"
    if tolerance := certificate.tolerance:
        yield "Tolerance", tolerance_in_words(tolerance)
    for flip in certificate.diagnosis.flips or ():
        yield "Argmax", flip_in_words(flip, "the witness")
    if certificate.top_k and certificate.status == "proved":
        answer = "as in the reals for every input" if certificate.top_k_stable else "not proved for every input"
        yield f"Top {certificate.top_k}", answer
    outputs = [tensor for tensor in certificate.tensors if tensor.name in certificate.output_errors]
    for tensor in outputs[:_SHOWN]:
        otherwise = ", or is a mask" if tensor.masked else ""
        yield "Output", f"{tensor.name} lies in [{tensor.lower!r}, {tensor.upper!r}]{otherwise}"
    if reference := certificate.reference:
        yield "Reference", f"errors are measured from the exact outputs of {reference.path or 'another model'}"
    yield "Arithmetic", described(certificate.arithmetic)
    yield "Profile", profile_note(certificate.claims.float_side, certificate.status)
    yield from (("Note", warning) for warning in certificate.warnings[:_SHOWN])
