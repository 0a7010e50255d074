"""Opening what a region certificate is about, and listing the goals of its range proofs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from nnbounds.certificate.claims import Structure
from nnbounds.certificate.ranges import TensorRange
from nnbounds.certificate.region import RegionCertificate
from nnbounds.errors import CertificateError, InputError, UsageError
from nnbounds.frontend.graph import Graph
from nnbounds.inputs.region_reading import read_region
from nnbounds.inputs.regions import Region, Sizes
from nnbounds.ir.covering import Cover, fixed_integers, reported_tensors
from nnbounds.ir.program import Program
from nnbounds.ir.structure import with_constants
from nnbounds.proof.common.deadline import Deadline
from nnbounds.proof.common.replay import replay
from nnbounds.proof.common.subject import Sources, lowered, verified_model
from nnbounds.proof.ranges.steps import Goal, Walk, goals
from nnbounds.proof.ranges.terms import Unsupported, real
from nnbounds.semantics.kernels import PINNED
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
            fitting = (certificate.family or PINNED.family).applied_to(certificate.arithmetic) == certificate.arithmetic
        except (InputError, UsageError) as error:
            raise CertificateError(f"the certificate does not fit the model: {error}") from None
        if not fitting or certificate.output_errors.keys() != set(graph.outputs):
            raise CertificateError("the certificate's formats or bounds are not for this profile and model")
        return RegionSubject(certificate, graph, region)

    @property
    def profile(self) -> Profile:
        return self.certificate.family or PINNED.family

    def program(self, sizes: Sizes) -> tuple[Program, list[Structure]]:
        """Lowered, with its fixed integers as constants."""
        program, structure = lowered(self.graph, self.region.shapes(sizes), self.certificate.arithmetic)
        fixed = fixed_integers(program)
        if not fixed:
            return program, structure
        values = replay(program.returning(fixed), {})
        return with_constants(program, {var: values[name] for name, var in fixed.items()}), structure

    def range_goals(self, deadline: Deadline) -> Iterator[Goal]:
        """Every choice of sizes has a proof, or is covered by the last coarse one. Raises Unsupported if not."""
        proofs = list(self.certificate.proofs)
        listed = {tensor.name: tensor for tensor in self.certificate.tensors}
        cover, structure, reported = None, set[Structure](), set[str]()
        for sizes in self.region.sizes():
            deadline.require_time()
            program, own = self.program(sizes)
            structure.update(own)
            reported.update(reported_tensors(program))
            if proofs and proofs[0].dims == sizes:
                proof = proofs.pop(0)
                walk = Walk(program, self.region.ends, self.profile, proof)
                yield from walk.goals()
                yield from goals("", "the ranges listed for the tensors", _listed_facts(walk, listed))
                cover = Cover(program) if proof.coarse else cover
            elif not (cover and cover.covers(program)):
                raise Unsupported(f"no proof covers the sizes {sizes}")
        if proofs or reported != listed.keys() or len(listed) < len(self.certificate.tensors):
            raise Unsupported("the proofs or the tensors listed are not those of the model and the region")
        if structure != set(self.certificate.structure):
            raise Unsupported("the structure listed is not the model's")


def _listed_facts(walk: Walk, listed: dict[str, TensorRange]) -> Iterator[str]:
    for name, var in reported_tensors(walk.program).items():
        x, tensor = walk.known[var], listed.get(name)
        if tensor is None or tensor.format != var.dtype.name or (x.special and not tensor.masked):
            raise Unsupported(f"tensor {name!r} is not listed as it is")
        ends = float(x.lower.min()), float(x.upper.max()), tensor.lower, tensor.upper
        yield f"(contains {' '.join(map(real, ends))})"
