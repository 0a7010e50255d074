"""Checking a certificate for a property: its witness, its enumeration, or the tree of splits of each box."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nnbounds.certificate.properties import Counterexample, PropertyCertificate
from nnbounds.frontend.readings import reading_caveat
from nnbounds.proof import checking
from nnbounds.proof.checking import CheckOptions
from nnbounds.proof.common.deadline import Deadline, OutOfTime
from nnbounds.proof.common.findings import Basis, Finding, Progress
from nnbounds.proof.common.set_claims import float_side_problems
from nnbounds.proof.common.sources import Sources
from nnbounds.proof.linear.integers import WIDE
from nnbounds.proof.linear.relaxations import NoRule
from nnbounds.proof.linear.trees import Subdivision
from nnbounds.proof.properties.leaves import Leaves
from nnbounds.proof.properties.points import pinned_runs, violates
from nnbounds.proof.properties.subject import PropertySubject
from nnbounds.proof.result import CheckResult
from nnbounds.proof.table import NotCovered, checkers_for

_ALWAYS = Basis(
    recomputed=("the hash of the model",),
    trusted=(
        "the ONNX importer and its placing of roundings, and the rounding of the boxes' ends",
        "that the property in the certificate is the one that was meant",
        "the reason, the warnings and a witness's values, which are not claims",
    ),
)
_REPLAYED = Basis(
    recomputed=("the float run and its faults, bit for bit, and the conditions on its outputs, exactly",),
    trusted=("NumPy's IEEE 754 arithmetic",),
)
_ENCLOSED = Basis(recomputed=("the real outputs at the witness, and the conditions on them, in Arb",), trusted=("Arb",))
_BY_LEAVES = Basis(
    recomputed=(
        "each leaf's box from the tree, whose leaves cover the root by construction",
        "each node's linear bounds, with every linear form and matrix product in exact integers",
    ),
    trusted=(
        "single IEEE 754 operations on each element's ends, which are moved outward",
        "that BLAS adds small integers exactly",
        "the matching of biases and softmax, and the profile's allowances for fused operators",
        "where there are smooth functions: Arb, their derivatives, and Jensen's and Hoeffding's inequalities",
        "the inductions that join the lemmas",
    ),
)


def check(certificate: PropertyCertificate, sources: Sources, options: CheckOptions, progress: Progress) -> CheckResult:
    """The result counts the boxes that are proved, or else the witness or the enumeration as one."""
    try:
        checkers_for(certificate, "property", options.checker)
    except NotCovered as error:
        return CheckResult("unknown", str(error), certificate.status, (), 0, 0)
    subject, found = PropertySubject.open(certificate, sources), []
    try:
        for finding in findings(subject, options, progress):
            found.append(finding)
            if finding.outcome != "confirmed":
                break
    except OutOfTime:
        found.append(Finding(None, "unknown", "status", "the time limit was reached"))
    side = checking.RUNTIME if certificate.kernels.runtime else Basis()
    used = ("linear", "z3") if certificate.proofs else ("arb",)
    result = checking.judged(certificate.status, found, used, max(len(certificate.proofs), len(found)), _ALWAYS, side)
    result = replace(result, caveat=reading_caveat(subject.graph, subject.domain.signature, certificate.arithmetic))
    return result if found else replace(result, status="unknown", reason=checking.NOTHING_CLAIMED, checkers=())


def inconsistencies(subject: PropertySubject) -> Iterator[Finding]:
    certificate = subject.certificate
    yield from float_side_problems(certificate)
    if (certificate.status == "refuted") != (certificate.witness is not None):
        yield Finding(None, "rejected", "status", "a certificate has a witness exactly if it is refuted")
    if bool(certificate.proofs) + bool(certificate.enumerated) != (certificate.status == "proved"):
        yield Finding(None, "rejected", "status", "a certificate has proofs or an enumeration exactly if it is proved")
    if certificate.proofs and len(certificate.proofs) != len(certificate.property.boxes):
        yield Finding(None, "rejected", "proofs", "there is not one proof for each box")
    if set(certificate.structure) != set(subject.structure):
        yield Finding(None, "rejected", "structure", "the structure listed is not the model's")


def findings(subject: PropertySubject, options: CheckOptions, progress: Progress) -> Iterator[Finding]:
    """Nothing after one that is not confirmed means anything."""
    certificate = subject.certificate
    yield from inconsistencies(subject)
    if certificate.witness:
        yield _witness(subject, certificate.witness, options.deadline)
    elif certificate.enumerated:
        yield _enumeration(subject, options.deadline)
    elif certificate.proofs:
        try:
            yield from _proofs(subject, options, progress)
        except NoRule as error:
            yield Finding(None, "unknown", "proofs", f"the checker cannot bound this model: {error}")


def _witness(subject: PropertySubject, witness: Counterexample, deadline: Deadline) -> Finding:
    domain, shapes = subject.domain, subject.certificate.property.shapes
    types = {name: (x.dtype, x.shape) for name, x in witness.feeds.items()}
    if types != {name: (dtype, tuple(shapes[name])) for name, dtype in domain.types.items()}:
        return Finding(None, "rejected", "witness", "the witness does not have the types and shapes of the inputs")
    point, at = domain.joined({name: x[None] for name, x in witness.feeds.items()})[0], witness.box
    if at >= len(domain.inner[0]) or not ((domain.inner[0][at] <= point) & (point <= domain.inner[1][at])).all():
        return Finding(None, "rejected", "witness", "the witness is not in its box")
    answer, real = violates(subject, at, point, deadline), subject.certificate.real
    if answer is None:
        reason = "Arb cannot tell whether the witness is unsafe" if real else "the pinned run is not in the profile"
        return Finding(None, "unknown" if real else "rejected", "witness", reason)
    if not answer:
        return Finding(None, "rejected", "witness", "the witness does not violate the property")
    return Finding(None, "confirmed", basis=_ENCLOSED if real else _REPLAYED)


def _enumeration(subject: PropertySubject, deadline: Deadline) -> Finding:
    certificate, points = subject.certificate, subject.domain.points()
    if certificate.family or not points or sum(run.count for run in points) != certificate.enumerated:
        return Finding(
            None, "rejected", "enumerated", "that is not the count of the inputs, or they are not of one run"
        )
    for box, inputs in zip(certificate.property.boxes, points, strict=True):
        for unsafe, faulty in pinned_runs(subject, box, inputs, deadline):
            if faulty or unsafe is not False:
                what = "meets a fault" if faulty else "violates the property" if unsafe else "gives an infinity"
                return Finding(None, "rejected", "status", f"an input {what}")
    return Finding(None, "confirmed", basis=_REPLAYED)


def _proofs(subject: PropertySubject, options: CheckOptions, progress: Progress) -> Iterator[Finding]:
    """A leaf that fails is taken again with wide integers, in case it lacked only precision."""
    from nnbounds.proof.linear.lemmas import LEMMAS  # Z3 is slow to import
    from nnbounds.proof.smt.solver import SolverFailure, first_unproved

    certificate, deadline = subject.certificate, options.deadline
    try:
        unproved = lemma.title if (lemma := first_unproved(LEMMAS, deadline)) else None
    except SolverFailure as error:
        unproved = f"its lemmas: {error}"
    if unproved:
        yield Finding(None, "unknown", "proofs", f"Z3 does not prove {unproved}")
    basis = replace(
        _BY_LEAVES, proved=(f"by Z3: {len(LEMMAS)} lemmas for the lines, the substitution and the roundings",)
    )
    done, total = 0, sum(len(proof.tree.leaves) for proof in certificate.proofs)
    for at, parts in enumerate(subject.subdivisions(deadline)):
        leaves, problem = Leaves(subject, certificate.property.boxes[at], certificate.proofs[at]), None
        for count, failing in parts.walk(leaves.failing, options.jobs):
            progress(done := done + count, total)
            if failing.size and (problem := _failure(subject, at, parts, leaves, failing, deadline)):
                break
        yield problem or Finding(None, "confirmed", basis=basis)


def _failure(
    subject: PropertySubject, at: int, parts: Subdivision, leaves: Leaves, failing: np.ndarray, deadline: Deadline
) -> Finding | None:
    domain = subject.domain
    for leaf in failing[:, None]:
        boxes = parts.boxes(leaf)
        lower, upper = (
            domain.joined({name: getattr(x, side) for name, x in boxes.items()})[0] for side in ("lower", "upper")
        )
        for point in domain.inside(at, np.stack([lower / 2 + upper / 2, lower, upper])):
            if violates(subject, at, point, deadline):
                return Finding(None, "rejected", "status", f"an input of box {at} violates the property")
        if any(again.size for _, again in parts.walk(leaves.failing, only=leaf, integers=WIDE)):
            reason = f"the bounds do not rule out a fault or a violation in node {leaf[0]} of box {at}"
            return Finding(None, "unknown", "proofs", reason)
    return None
