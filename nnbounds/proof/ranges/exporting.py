"""The obligations of a region certificate: its ranges for SMT solvers and Coq, and programs for Gappa and FPBench."""

from __future__ import annotations

from collections.abc import Iterator

from nnbounds.certificate.region import RegionCertificate
from nnbounds.errors import UsageError
from nnbounds.proof.common.deadline import Deadline
from nnbounds.proof.common.findings import Obligation
from nnbounds.proof.common.subject import Sources
from nnbounds.proof.coq import regions as coq_regions
from nnbounds.proof.ranges import fpcore, gappa
from nnbounds.proof.ranges.lemmas import LEMMAS
from nnbounds.proof.ranges.scalars import Scalars
from nnbounds.proof.ranges.subject import RegionSubject
from nnbounds.proof.ranges.terms import Unsupported

_PROVED = "exit status 0"


def obligations(certificate: RegionCertificate, sources: Sources, to: str) -> Iterator[Obligation]:
    exporters = {"smtlib": _smtlib, "coq": coq_regions.obligations, "gappa": _gappa, "fpcore": _fpcore}
    if to not in exporters:
        raise UsageError(f"a certificate for a region cannot be exported to {to!r}: choose from {', '.join(exporters)}")
    if to in ("smtlib", "coq") and not certificate.proofs:
        raise UsageError("the certificate has no range proof to export")
    if to in ("gappa", "fpcore") and certificate.family:
        raise UsageError(f"{to} describes one way to round, so it needs a certificate for the pinned profile")
    return exporters[to](RegionSubject.open(certificate, sources))


def _smtlib(subject: RegionSubject) -> Iterator[Obligation]:
    for index, lemma in enumerate(LEMMAS):
        yield Obligation(f"lemmas/{index:02}.smt2", lemma.script(), "lemma", expected="unsat")
        yield Obligation(f"lemmas/{index:02}.hypotheses.smt2", lemma.companion(), "lemma", expected="sat")
    try:
        for index, goal in enumerate(subject.range_goals(Deadline())):
            yield Obligation(f"ranges/{index:05}.smt2", goal.script, "proofs", node=goal.node or None, expected="unsat")
    except Unsupported as error:
        yield Obligation("ranges/failed.smt2", f"; {str(error)!a}\n(check-sat)\n", "proofs", expected="unsat")


def _programs(subject: RegionSubject) -> Iterator[tuple[str, Scalars]]:
    """Each with the start of its files' names."""
    choices = list(subject.region.sizes())
    for sizes in choices:
        folder = f"sizes-{'-'.join(map(str, sizes.values()))}/" if len(choices) > 1 else ""
        yield folder, Scalars(subject.program(sizes)[0], subject.region.box(sizes))


def _elements(subject: RegionSubject, scalars: Scalars) -> Iterator[tuple[str, int, float | None]]:
    """A name, the step and the least bound claimed, for each output element."""
    certificate = subject.certificate
    for index, (output, places) in enumerate(scalars.outputs.items()):
        bound = min(
            (x for x in (certificate.output_errors[output], certificate.max_error) if x is not None), default=None
        )
        for element, place in enumerate(places):
            yield f"output-{index}-{element}", place, None if bound is None else float(bound)


def _gappa(subject: RegionSubject) -> Iterator[Obligation]:
    certificate = subject.certificate
    if certificate.status != "proved" and not certificate.proofs:
        raise UsageError("the certificate claims nothing for the whole region, so Gappa has nothing to prove")
    for folder, scalars in _programs(subject):
        ranges = [
            (at, float(x.lower), float(x.upper)) for x in certificate.tensors for at in scalars.outputs.get(x.name, ())
        ]
        yield Obligation(f"{folder}ranges.g", gappa.no_fault(scalars, ranges), "tensors", expected=_PROVED)
        for name, place, bound in _elements(subject, scalars):
            if bound is not None:
                text = gappa.error_bound(scalars, place, bound)
                yield Obligation(f"{folder}{name}.error.g", text, "output_errors", expected=_PROVED)
            if certificate.tolerance and certificate.status == "proved":
                text = gappa.error_bound(scalars, place, certificate.tolerance.atol, certificate.tolerance.rtol)
                yield Obligation(f"{folder}{name}.tolerance.g", text, "tolerance", expected=_PROVED)


def _fpcore(subject: RegionSubject) -> Iterator[Obligation]:
    for folder, scalars in _programs(subject):
        for name, place, bound in _elements(subject, scalars):
            yield Obligation(f"{folder}{name}.fpcore", fpcore.core(scalars, place, name, bound), "output_errors")
