"""A certificate for a property as SMT-LIB: the lemmas, and a linear problem for each node of each tree."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from nnbounds.certificate.properties import PropertyCertificate
from nnbounds.environment import untold
from nnbounds.inputs.properties import Inequality
from nnbounds.proof.checking import CheckOptions
from nnbounds.proof.common.deadline import Deadline
from nnbounds.proof.common.findings import Obligation
from nnbounds.proof.common.sources import Sources
from nnbounds.proof.linear.bounds import Relaxed
from nnbounds.proof.linear.lemmas import LEMMAS
from nnbounds.proof.linear.relaxations import NoRule
from nnbounds.proof.linear.statements import Script
from nnbounds.proof.properties.checker import findings, inconsistencies
from nnbounds.proof.properties.subject import PropertySubject
from nnbounds.proof.ranges.terms import added, real
from nnbounds.proof.region_exporting import recorded_in_smtlib
from nnbounds.proof.smt.statement import files


def obligations(certificate: PropertyCertificate, sources: Sources) -> Iterator[Obligation]:
    """A witness or an enumeration has no such problem. The checker decides it, and a file records the outcome."""
    subject = PropertySubject.open(certificate, sources)
    if certificate.proofs:
        failed = [str(finding.claim) for finding in inconsistencies(subject)]
        return recorded_in_smtlib(iter(()) if failed else _of_proofs(subject), failed, {})
    found = list(findings(subject, CheckOptions(), untold))
    return recorded_in_smtlib(
        iter(()), [str(x.claim) for x in found if x.outcome != "confirmed"] if found else ["status"], {}
    )


def _of_proofs(subject: PropertySubject) -> Iterator[Obligation]:
    yield from files("lemmas", LEMMAS)
    try:
        for at, parts in enumerate(subject.subdivisions(Deadline(), recording=True)):
            for batch in parts.walk(partial(_of_nodes, subject, at)):
                yield from batch
    except NoRule as error:
        yield Obligation("boxes/failed.smt2", f"; {str(error)!a}\n(check-sat)\n", "proofs", expected="unsat")


def _of_nodes(
    subject: PropertySubject, at: int, nodes: np.ndarray, are_leaves: np.ndarray, relaxed: Relaxed
) -> Iterator[Obligation]:
    """An inner node states only the ranges that its halves start from."""
    property, proof = subject.certificate.property, subject.certificate.proofs[at]
    for row, (node, is_leaf) in enumerate(zip(nodes.tolist(), are_leaves, strict=True)):
        script, conclusion = Script(relaxed, row), "false" if is_leaf else "true"
        if is_leaf and not relaxed.lost[row]:
            box = property.boxes[at]
            values = np.concatenate(
                [script.elements(relaxed.program.outputs[name]).ravel() for name in property.watched]
            )
            leader = int(proof.leaders[np.searchsorted(proof.tree.leaves, node)]) if box.free_label else 0
            each = (" ".join(_stated(one, values) for one in own) for own in box.conjunctions(subject.size, leader))
            conclusion = "(and true " + "\n".join(f"(not (and true true {facts}))" for facts in each) + ")"
        kind = "leaf" if is_leaf else "split"
        text = script.text(f"{kind} {node} of box {at}", conclusion)
        yield Obligation(f"boxes/{at:04}/{node:07}-{kind}.smt2", text, "proofs", expected="unsat")


def _stated(one: Inequality, values: np.ndarray) -> str:
    total = added(f"(* {real(factor)} {values[at]})" for at, factor in zip(one.elements, one.factors, strict=True))
    return f"({'>' if one.strict else '>='} {total} {real(one.bound)})"
