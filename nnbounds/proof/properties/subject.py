"""What a certificate for a property is about: the model's program, and the boxes in its types."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nnbounds.certificate.claims import Structure
from nnbounds.certificate.properties import PropertyCertificate
from nnbounds.errors import CertificateError, InputError, UsageError
from nnbounds.frontend.cutting import cut_at
from nnbounds.frontend.graph import Graph
from nnbounds.inputs.properties import Domain
from nnbounds.ir.program import Program
from nnbounds.proof.common.deadline import Deadline
from nnbounds.proof.common.sources import Sources, verified_model
from nnbounds.proof.common.subject import own_pair, with_fixed_integers
from nnbounds.proof.linear.bounds import Bounds
from nnbounds.proof.linear.ends import Ends
from nnbounds.proof.linear.trees import Subdivision
from nnbounds.semantics.float_side import family_of_steps


@dataclass(frozen=True, eq=False)
class PropertySubject:
    certificate: PropertyCertificate
    graph: Graph
    domain: Domain
    program: Program
    """Its outputs start with the watched tensors."""
    size: int
    """Of those."""
    structure: tuple[Structure, ...]

    @staticmethod
    def open(certificate: PropertyCertificate, sources: Sources) -> PropertySubject:
        if any(given is not None for name, given in vars(sources).items() if name != "model"):
            raise UsageError("a certificate for a property has no inputs, labels, tokenizer, reference or outputs")
        graph, claims = verified_model(certificate.model, sources.model), certificate.claims
        try:
            graph = cut_at(graph, certificate.property.shapes)
            domain = Domain(certificate.property, graph, certificate.real)
            if claims.profile and claims.profile.applied_to(claims.arithmetic) != claims.arithmetic:
                raise UsageError("its formats are not those of its profile")
            programs, structure = own_pair(graph, domain.signature, claims)
            return PropertySubject(certificate, graph, domain, *domain.watching(programs.float), tuple(structure))
        except (InputError, UsageError) as error:
            raise CertificateError(f"the certificate does not fit the model: {error}") from None

    def watched(self, outputs: dict[str, np.ndarray], count: int) -> np.ndarray:
        """Flat and joined, with a row for each of so many runs. As objects, integers of any size stay exact."""
        each = (outputs[name].astype(object) for name in self.certificate.property.watched)
        return np.hstack([np.broadcast_to(x.reshape(len(x), -1), (count, x[0].size)) for x in each])

    def subdivisions(self, deadline: Deadline, recording: bool = False) -> list[Subdivision]:
        """One for each box. Raises `CertificateError` if the proofs do not have the shapes that the property needs."""
        certificate, found = self.certificate, []
        family = None if certificate.real else family_of_steps(certificate.claims.float_side)
        bounds = Bounds(with_fixed_integers(self.domain.unflushed(self.program, family)), family, deadline, recording)
        for at, (box, proof) in enumerate(zip(certificate.property.boxes, certificate.proofs, strict=True)):
            tree, leaves = proof.tree, len(proof.tree.leaves)
            shapes = proof.slopes.shape, proof.weights.shape, proof.leaders.shape
            rows = sum(map(len, box.conjunctions(self.size)))
            needed = (1 + 2 * len(tree.parents), -(-bounds.choices // 8)), (leaves, rows), (leaves * box.free_label,)
            if (
                tree.roots != 1
                or shapes != needed
                or (tree.axes >= self.domain.size).any()
                or (proof.leaders >= self.size).any()
            ):
                raise CertificateError(f"the proof of box {at} does not fit the model and the property")
            root = Ends(*(end[at : at + 1] for end in self.domain.outer))
            found.append(Subdivision(bounds, self.program.inputs, root, tree, proof.slopes))
        return found
