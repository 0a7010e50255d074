"""What a region certificate claims, in words."""

from collections.abc import Iterator

import numpy as np

from nnbounds.certificate.encoding import Document
from nnbounds.certificate.region import RegionCertificate
from nnbounds.inputs.vnnlib import UNCHECKED_PROPERTY
from nnbounds.report.certificate import claimed, described, fault_rows, headroom_rows, profile_note
from nnbounds.report.sizes import is_loose, loose_bound
from nnbounds.report.summary import Row, Summary, under
from nnbounds.wording import counted

_SHOWN = 3

PROPERTY_NOTE = "the VNN-LIB property was not checked"


def region_summary(certificate: RegionCertificate) -> Summary:
    claim = f"{claimed(certificate.tolerance)}, for every input of the region"
    headline, rows = with_property_note(certificate.reason or claim, certificate), [*_rows(certificate)]
    if certificate.status == "proved" and not certificate.tolerance and (but := _weak_bound(certificate)):
        return Summary("unknown", "NO FAULT", f"{headline}; but {but}", rows)
    return Summary(certificate.status, certificate.status.upper(), headline, rows)


def _weak_bound(certificate: RegionCertificate) -> str | None:
    for tensor in certificate.tensors:
        bound, size = certificate.output_errors.get(tensor.name), max(-tensor.lower, tensor.upper)
        if is_loose(bound, size):
            return loose_bound(bound, f"{tensor.name!r} is at most {size:.3g} in size")
    return None


def leaves_property(certificate: Document) -> bool:
    return isinstance(certificate, RegionCertificate) and UNCHECKED_PROPERTY in certificate.warnings


def with_property_note(headline: str, certificate: RegionCertificate) -> str:
    """It goes before a reason, which may be long."""
    if not leaves_property(certificate):
        return headline
    return f"{headline}; {PROPERTY_NOTE}" if certificate.status == "proved" else f"{PROPERTY_NOTE}; {headline}"


def _span(least: object, most: object) -> str:
    return str(least) if least == most else f"{least} to {most}"


def _ends(lower: np.ndarray, upper: np.ndarray) -> str:
    if not lower.size:
        return "empty"
    return ("a box within " if lower.size > 1 else "") + _span(lower.min(), upper.max())


def region_parts(certificate: RegionCertificate) -> list[str]:
    parts = [f"{name}: {_ends(*map(np.asarray, ends))}" for name, ends in certificate.ranges.items()]
    return parts + [f"size of {name}: {_span(*ends)}" for name, ends in certificate.dims.items()]


def _rows(certificate: RegionCertificate) -> Iterator[Row]:
    yield from under("Region", region_parts(certificate))
    if certificate.proofs:
        yield "Faults", f"none, by the ranges of {counted(len(certificate.tensors), 'tensor')}"
    elif certificate.status == "unknown":
        yield "Faults", "not excluded, and no witness was found"
    for fault in certificate.diagnosis.faults:
        yield from fault_rows(fault)
    yield from headroom_rows(certificate.diagnosis.headroom, "stays within about")
    if certificate.max_error is not None:
        method = f"each of {counted(certificate.enumerated, 'input')}" if certificate.enumerated else "subdivision"
        yield "Error", f"|float - real| <= {certificate.max_error!r}, by {method}"
    if tolerance := certificate.tolerance:
        yield "Tolerance", f"atol {tolerance.atol!r}, rtol {tolerance.rtol!r}"
    outputs = [tensor for tensor in certificate.tensors if tensor.name in certificate.output_errors]
    for tensor in outputs[:_SHOWN]:
        otherwise = ", or is a mask" if tensor.masked else ""
        yield "Output", f"{tensor.name} lies in [{tensor.lower!r}, {tensor.upper!r}]{otherwise}"
    yield "Arithmetic", described(certificate.arithmetic)
    yield "Profile", profile_note(certificate.claims.float_side, certificate.status)
    yield from (("Note", warning) for warning in certificate.warnings[:_SHOWN])
