"""The obligations of a region certificate, as programs for Gappa and FPBench."""

from collections.abc import Iterator

from nnbounds.certificate.region import least_bounds
from nnbounds.errors import UsageError
from nnbounds.proof.common.findings import Obligation
from nnbounds.proof.common.subject import RegionSubject
from nnbounds.proof.scalar import fpcore, gappa
from nnbounds.proof.scalar.steps import Scalars

_PROVED = "exit status 0"


def _programs(subject: RegionSubject) -> Iterator[tuple[str, Scalars]]:
    """Each with the start of its files' names."""
    choices = list(subject.region.sizes())
    for sizes in choices:
        folder = f"sizes-{'-'.join(map(str, sizes.values()))}/" if len(choices) > 1 else ""
        yield folder, Scalars(subject.program(sizes)[0], subject.region.box(sizes))


def _elements(subject: RegionSubject, scalars: Scalars) -> Iterator[tuple[str, int, float | None]]:
    """A name, the step and the least bound claimed, for each output element."""
    for index, (output, places) in enumerate(scalars.outputs.items()):
        bound = least_bounds(subject.certificate)[output]
        for element, place in enumerate(places):
            yield f"output-{index}-{element}", place, None if bound is None else float(bound)


def for_gappa(subject: RegionSubject) -> Iterator[Obligation]:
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
            if (tolerance := certificate.claims.tolerance) and certificate.status == "proved":
                text = gappa.error_bound(scalars, place, tolerance.atol, tolerance.rtol)
                yield Obligation(f"{folder}{name}.tolerance.g", text, "tolerance", expected=_PROVED)


def in_fpcore(subject: RegionSubject) -> Iterator[Obligation]:
    for folder, scalars in _programs(subject):
        for name, place, bound in _elements(subject, scalars):
            text, left_out = fpcore.core(scalars, place, name, bound), {"status": "FPCore states no claims"}
            yield Obligation(f"{folder}{name}.fpcore", text, "output_errors", left_out=left_out)
