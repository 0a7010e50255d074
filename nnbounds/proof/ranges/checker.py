"""Checking a region's range proofs with Z3, and exporting the same goals as SMT-LIB."""

from collections.abc import Iterator

from nnbounds.certificate.claims import Structure
from nnbounds.certificate.ranges import TensorRange
from nnbounds.ir.allowances import with_allowances
from nnbounds.ir.covering import Cover, reported_tensors
from nnbounds.proof.common.deadline import Deadline
from nnbounds.proof.common.findings import Basis, Finding, Obligation, Progress
from nnbounds.proof.common.subject import RegionSubject
from nnbounds.proof.ranges.lemmas import LEMMAS
from nnbounds.proof.ranges.steps import Goal, Walk, goals
from nnbounds.proof.ranges.terms import Unsupported, real
from nnbounds.proof.smt.solver import SolverFailure, first_unproved, satisfiable

_BASIS = Basis(
    proved=(
        f"by Z3: {len(LEMMAS)} lemmas for the range rules",
        "by Z3: each range follows from those of its operands, and no step can overflow or leave its domain",
    ),
    recomputed=(
        "the hash of the model, and the sums and norms of its weights, exactly",
        "the ranges of constants and moved tensors, where masks and NaN can go, and the functions' ends, with Arb",
    ),
    trusted=(
        "the ONNX importer and its placing of roundings, and the rules for masks and guarded NaN",
        "the matching of softmax, norms, biases and Attention's guard",
        "the profile's allowances for fused operators and one-pass variances, and where they are put",
        "the matching of each size's program with the one that covers it",
        "the inductions that join the lemmas over a sum or a chain of roundings",
    ),
)


def check(subject: RegionSubject, deadline: Deadline, progress: Progress) -> Finding:
    total = sum(len(proof.steps) for proof in subject.certificate.proofs)
    try:
        if lemma := first_unproved(LEMMAS, deadline):
            return Finding(None, "unknown", "proofs", f"Z3 does not prove {lemma.title}")
        for done, goal in enumerate(range_goals(subject, deadline)):
            progress(min(done, total), total)
            if satisfiable(goal.script, deadline):
                reason = f"the evidence does not give {goal.about}"
                if goal.node:
                    return Finding(None, "rejected", "proofs", reason)
                return Finding(None, "unknown", "tensors", reason)  # a narrower range may still be true
    except Unsupported as error:
        return Finding(None, "rejected", "proofs", str(error))
    except SolverFailure as error:
        return Finding(None, "unknown", "proofs", f"Z3 gave no verdict: {error}")
    return Finding(None, "confirmed", basis=_BASIS)


def obligations(subject: RegionSubject) -> Iterator[Obligation]:
    for index, lemma in enumerate(LEMMAS):
        yield Obligation(f"lemmas/{index:02}.smt2", lemma.script(), "lemma", expected="unsat")
        yield Obligation(f"lemmas/{index:02}.hypotheses.smt2", lemma.companion(), "lemma", expected="sat")
    try:
        for index, goal in enumerate(range_goals(subject, Deadline())):
            claim, node = ("proofs", goal.node) if goal.node else ("tensors", None)
            yield Obligation(f"ranges/{index:05}.smt2", goal.script, claim, node=node, expected="unsat")
    except Unsupported as error:
        yield Obligation("ranges/failed.smt2", f"; {str(error)!a}\n(check-sat)\n", "proofs", expected="unsat")


def range_goals(subject: RegionSubject, deadline: Deadline) -> Iterator[Goal]:
    """Every choice of sizes has a proof, or is covered by the last coarse one. Raises Unsupported if not."""
    proofs = list(subject.certificate.proofs)
    listed = {tensor.name: tensor for tensor in subject.certificate.tensors}
    cover, structure, reported = None, set[Structure](), set[str]()
    for sizes in subject.region.sizes():
        deadline.require_time()
        program, own = subject.program(sizes)
        program = with_allowances(program, subject.profile)
        structure.update(own)
        reported.update(reported_tensors(program))
        if proofs and proofs[0].dims == sizes:
            proof = proofs.pop(0)
            walk = Walk(program, subject.region.ends, subject.profile, proof)
            yield from walk.goals()
            yield from goals("", "the ranges listed for the tensors", _listed_facts(walk, listed))
            cover = Cover(program) if proof.coarse else cover
        elif not (cover and cover.covers(program)):
            raise Unsupported(f"no proof covers the sizes {sizes}")
    if proofs or reported != listed.keys() or len(listed) < len(subject.certificate.tensors):
        raise Unsupported("the proofs or the tensors listed are not those of the model and the region")
    if structure != set(subject.certificate.structure):
        raise Unsupported("the structure listed is not the model's")


def _listed_facts(walk: Walk, listed: dict[str, TensorRange]) -> Iterator[str]:
    for name, var in reported_tensors(walk.program).items():
        x, tensor = walk.known[var], listed.get(name)
        if tensor is None or tensor.format != var.dtype.name:
            raise Unsupported(f"tensor {name!r} is not listed as it is")
        ends = float(x.lower.min()), float(x.upper.max()), tensor.lower, tensor.upper
        yield "false" if x.special and not tensor.masked else f"(contains {' '.join(map(real, ends))})"
