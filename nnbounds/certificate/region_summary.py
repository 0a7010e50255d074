"""What a region certificate claims, in words: a headline and labelled rows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from nnbounds.certificate.summary import PINNED_NOTE, described, fault_rows
from nnbounds.wording import counted

if TYPE_CHECKING:
    from nnbounds.certificate.region import RegionCertificate

_SHOWN = 3


def detail(certificate: RegionCertificate) -> str:
    claim = "no NaN or overflow" + (", and every error within the tolerance" if certificate.tolerance else "")
    return certificate.reason or f"{claim}, for every input of the region"


def _span(least: object, most: object) -> str:
    return str(least) if least == most else f"{least} to {most}"


def _ends(lower: np.ndarray, upper: np.ndarray) -> str:
    return ("a box within " if lower.size > 1 else "") + _span(lower.min(), upper.max()) if lower.size else "empty"


def rows(certificate: RegionCertificate) -> Iterator[tuple[str, str]]:
    parts = [f"{name}: {_ends(*ends)}" for name, ends in certificate.ranges.items()]
    parts += [f"size of {name}: {_span(*ends)}" for name, ends in certificate.dims.items()]
    yield from (("" if place else "Region", part) for place, part in enumerate(parts))
    if certificate.proofs:
        yield "Faults", f"none, by the ranges of {counted(len(certificate.tensors), 'tensor')}"
    elif certificate.status == "unknown":
        yield "Faults", "not excluded, and no witness was found"
    for fault in certificate.diagnosis.faults:
        yield from fault_rows(fault)
    for place, node in enumerate(certificate.diagnosis.headroom[:_SHOWN]):
        reach = f"stays within about {node.largest:.4g} in {node.format}"
        yield "" if place else "Headroom", f"{node.factor:.3g} times at {node.node} ({node.op_type}), which {reach}"
    if certificate.max_error is not None:
        method = f"each of {counted(certificate.enumerated, 'input')}" if certificate.enumerated else "subdivision"
        yield "Error", f"|float - real| <= {certificate.max_error!r}, by {method}"
    if tolerance := certificate.tolerance:
        yield "Tolerance", f"atol {tolerance.atol!r}, rtol {tolerance.rtol!r}"
    for name, tensor in [(t.name, t) for t in certificate.tensors if t.name in certificate.output_errors][:_SHOWN]:
        yield "Output", f"{name} lies in [{tensor.lower!r}, {tensor.upper!r}]"
    yield "Arithmetic", described(certificate.arithmetic)
    yield "Profile", f"{certificate.profile}: this holds for every runtime in it" if certificate.family else PINNED_NOTE
    yield from (("Note", warning) for warning in certificate.warnings[:_SHOWN])
