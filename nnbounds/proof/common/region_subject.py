"""Opening what a region certificate is about."""

from __future__ import annotations

from dataclasses import dataclass

from nnbounds.certificate.claims import Structure
from nnbounds.certificate.region import RegionCertificate
from nnbounds.errors import CertificateError, InputError, UsageError
from nnbounds.frontend.graph import Graph
from nnbounds.inputs.region_reading import read_region
from nnbounds.inputs.regions import Region, Sizes
from nnbounds.ir.covering import fixed_integers
from nnbounds.ir.program import Program
from nnbounds.ir.structure import with_constants
from nnbounds.proof.common.replay import replay
from nnbounds.proof.common.sources import Sources, verified_model
from nnbounds.proof.common.subject import lowered
from nnbounds.semantics.profiles import Profile


@dataclass(frozen=True, eq=False)
class RegionSubject:
    certificate: RegionCertificate
    graph: Graph
    region: Region

    @staticmethod
    def open(certificate: RegionCertificate, sources: Sources) -> RegionSubject:
        if any(given is not None for given in (sources.inputs, sources.labels, sources.tokenizer)):
            raise UsageError("a certificate for a region has no inputs, labels or tokenizer")
        graph = verified_model(certificate.model, sources.model)
        try:
            region = read_region(graph, certificate.ranges, certificate.dims)
            fitting = certificate.claims.family.applied_to(certificate.arithmetic) == certificate.arithmetic
        except (InputError, UsageError) as error:
            raise CertificateError(f"the certificate does not fit the model: {error}") from None
        if not fitting or certificate.output_errors.keys() != set(graph.outputs):
            raise CertificateError("the certificate's formats or bounds are not for this profile and model")
        return RegionSubject(certificate, graph, region)

    @property
    def profile(self) -> Profile:
        return self.certificate.claims.family

    def program(self, sizes: Sizes) -> tuple[Program, list[Structure]]:
        """Lowered, with its fixed integers as constants."""
        program, structure = lowered(self.graph, self.region.shapes(sizes), self.certificate.claims)
        fixed = fixed_integers(program)
        if not fixed:
            return program, structure
        values = replay(program.returning(fixed), {})
        return with_constants(program, {var: values[name] for name, var in fixed.items()}), structure
