"""What a certificate for a property claims, in words."""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction

import numpy as np

from nnbounds.certificate.properties import PropertyCertificate
from nnbounds.inputs.properties import Box, Inequality, Lead, Property, written
from nnbounds.report.certificate import described
from nnbounds.report.kernels import COPY, kernels_note
from nnbounds.report.summary import Row, Summary, under
from nnbounds.semantics.kernels import PINNED
from nnbounds.wording import abridged, counted

_SHOWN = 5
_LONGEST_NUMBER = 14


def property_summary(certificate: PropertyCertificate) -> Summary:
    headline = certificate.reason if certificate.status == "unknown" else property_headline(certificate)
    rows = [*property_rows(certificate), *_evidence(certificate)]
    rows += [("Arithmetic", "exact" if certificate.real else described(certificate.arithmetic))]
    rows += [("Kernels", kernels_note(certificate.kernels, bool(certificate.proofs)))] * (certificate.kernels != PINNED)
    rows += [("Note", warning) for warning in certificate.warnings[:_SHOWN]]
    return Summary(certificate.status, certificate.status.upper(), headline or "", rows)


def property_headline(certificate: PropertyCertificate) -> str:
    """It names the arithmetic, since the same property may hold in one and fail in another."""
    kernels, runtime = certificate.kernels, certificate.kernels.runtime
    only_modelled = kernels.tensor_cores or (runtime and (certificate.proofs or not runtime.compared))
    copy = COPY if only_modelled else ""
    side = "in the reals" if certificate.real else f"on {copy}the {kernels.name} kernels"
    leads = {box.lead for box in certificate.property.boxes}
    claim = _lead(lead) if len(leads) == 1 and (lead := leads.pop()) else "the property holds"
    if certificate.status == "proved":
        side = f"on every runtime in the profile {certificate.profile}" if certificate.family else side
        return f"{claim}, for every input of the region, {side}"
    if certificate.status == "refuted":
        member = f", a runtime in the profile {certificate.profile}" if certificate.family else ""
        return f"an input of the region violates the property, {side}{member}"
    return "the property is not decided"


def property_rows(certificate: PropertyCertificate) -> Iterator[Row]:
    """The property, with distinct labels."""
    property, boxes = certificate.property, certificate.property.boxes
    regions, claims = (list(dict.fromkeys(map(words, boxes))) for words in (lambda box: _region(property, box), _claim))
    yield "Region", _joined(regions, " or ", 2) + (f" ({len(boxes):,} boxes)" if len(boxes) > 1 else "")
    yield "Property", claims[0] if len(claims) == 1 else f"each box has its own. In the first, {claims[0]}"
    yield "Y", ", then ".join(property.watched) + ", flattened"


def _evidence(certificate: PropertyCertificate) -> Iterator[Row]:
    if witness := certificate.witness:
        yield from under("Witness", (f"{name} = {_values(x)}" for name, x in witness.feeds.items()))
        yield "", f"Y {'≈' if certificate.real else '='} {_values(np.array(witness.values))}"
    elif certificate.enumerated:
        yield "Proof", f"the run of each of {counted(certificate.enumerated, 'input')}, none with NaN or overflow"
    elif certificate.proofs:
        parts = counted(sum(len(proof.tree.leaves) for proof in certificate.proofs), "part")
        yield (
            "Proof",
            f"linear bounds on {parts}" + ("" if certificate.real else ", which rule out NaN and overflow too"),
        )


def _values(x: np.ndarray) -> str:
    return f"[{abridged(list(x.flat[: 2 * _SHOWN + 1]), 2 * _SHOWN)}]"


def _joined(texts: Sequence[str], between: str, most: int = _SHOWN) -> str:
    return between.join([*texts[:most], *([f"{len(texts) - most:,} more"] if len(texts) > most else [])])


def _number(x: Fraction) -> str:
    text = written(x)
    return text if len(text) <= _LONGEST_NUMBER else f"about {float(x):.9g}"


def _region(property: Property, box: Box) -> str:
    parts, start = [], 0
    for name, shape in property.shapes.items():
        own = range(start, start + math.prod(shape))
        spans = list(dict.fromkeys((box.lower[at], box.upper[at]) for at in own))
        if len(spans) == 1 or 0 < len(own) <= _SHOWN:
            text = " × ".join(_span(box, at) for at in own[: 1 if len(spans) == 1 else None])
        elif spans:
            least, most, widest = min(spans)[0], max(b for _, b in spans), max(b - a for a, b in spans)
            text = f"a box within [{_number(least)}, {_number(most)}], with sides of up to {_number(widest)}"
        parts.append(f"{name} in {text}" if spans else f"{name} empty")
        start = own.stop
    return "; ".join(parts)


def _span(box: Box, at: int) -> str:
    opening, closing = "[("[at in box.open_lower], "])"[at in box.open_upper]
    return f"{opening}{_number(box.lower[at])}, {_number(box.upper[at])}{closing}"


def _claim(box: Box) -> str:
    if box.lead:
        return _lead(box.lead)
    each = [_joined([_inequality(one) for one in conjunction], " and ") or "anything" for conjunction in box.unsafe]
    return f"never {_joined(each, '; nor ')}"


def _lead(lead: Lead) -> str:
    leader = "the top class" if lead.label is None else f"class {lead.label}"
    return f"{leader} is above every other" + ("" if lead.margin is None else f" by at least {_number(lead.margin)}")


def _inequality(one: Inequality) -> str:
    """With every factor positive, on the side where it is."""

    def side(sign: int) -> list[str]:
        terms = ((at, sign * factor) for at, factor in zip(one.elements, one.factors, strict=True))
        return [f"Y_{at}" if factor == 1 else f"{_number(factor)} Y_{at}" for at, factor in terms if factor > 0]

    more, less = (_joined(side(sign), " + ") for sign in (1, -1))
    equal = "" if one.strict else "="
    if not more:
        return f"{less or 0} <{equal} {_number(-one.bound)}"
    constant = f" {'-' if one.bound < 0 else '+'} {_number(abs(one.bound))}" if one.bound else ""
    return f"{more} >{equal} {less + constant if less else _number(one.bound)}"
