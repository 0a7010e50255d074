"""Checking a region's round-off bound, on each leaf of the trees that its certificate holds."""

import numpy as np

from nnbounds.certificate.region import least_bounds
from nnbounds.certificate.splits import SplitTree
from nnbounds.inputs.regions import Sizes
from nnbounds.proof.common.deadline import Deadline
from nnbounds.proof.common.findings import Basis, Finding, Progress
from nnbounds.proof.common.subject import RegionSubject
from nnbounds.proof.linear.bounds import Bounds
from nnbounds.proof.linear.differences import Differences
from nnbounds.proof.linear.ends import Ends
from nnbounds.proof.linear.integers import QUICK, WIDE, Integers
from nnbounds.proof.linear.lemmas import LEMMAS
from nnbounds.proof.linear.relaxations import NoRule
from nnbounds.proof.linear.trees import Subdivision
from nnbounds.proof.ranges.known import stored
from nnbounds.proof.smt.solver import SolverFailure, first_unproved

_ELEMENTS_AT_ONCE = 1 << 16

_BASIS = Basis(
    proved=(f"by Z3: {len(LEMMAS)} lemmas for the linear bounds",),
    recomputed=("the round-off bound in each part of the region, by linear bounds in exact integers, and with Arb",),
    trusted=("the mean value theorem, the derivatives of the functions, and the inductions that join the lemmas",),
)


def check(subject: RegionSubject, deadline: Deadline, progress: Progress) -> Finding:
    trees, sizes = subject.certificate.subdivisions or (), list(subject.region.sizes())
    if len(trees) != len(sizes):
        return Finding(None, "rejected", "subdivisions", "there is not one tree for each choice of sizes")
    total, done = sum(len(tree.leaves) for tree in trees), 0
    try:
        if lemma := first_unproved(LEMMAS, deadline):
            return Finding(None, "unknown", "max_error", f"Z3 does not prove {lemma.title}")
        for own, tree in zip(sizes, trees, strict=True):
            parts = _subdivision(subject, own, tree, deadline)
            if tree.roots != 1 or (tree.axes >= parts.roots.lower.shape[1]).any():
                return Finding(None, "rejected", "subdivisions", "a tree does not fit the region")
            at_once = max(_ELEMENTS_AT_ONCE // max(parts.bounds.program.varying_elements, 1), 1)
            for leaves in np.split(tree.leaves, range(at_once, len(tree.leaves), at_once)):
                progress(done, total)
                done += len(leaves)
                leaves = _inhabited(parts, leaves)
                for integers in (QUICK, WIDE):
                    leaves = leaves[~_holds(subject, parts, leaves, integers)] if len(leaves) else leaves
                if len(leaves):
                    reason = f"the round-off bound is not established in part {leaves[0]} of the region"
                    return Finding(None, "unknown", "max_error", reason)
    except NoRule as error:
        return Finding(None, "unknown", "max_error", f"the round-off bound is not established: {error}")
    except SolverFailure as error:
        return Finding(None, "unknown", "max_error", f"Z3 gave no verdict: {error}")
    return Finding(None, "confirmed", basis=_BASIS)


def _subdivision(subject: RegionSubject, sizes: Sizes, tree: SplitTree, deadline: Deadline) -> Subdivision:
    """Its axes count the elements of the inputs that the program reads."""
    bounds, box = (
        Bounds(subject.program(sizes)[0], subject.profile, deadline, with_reals=True),
        subject.region.box(sizes),
    )
    ends = [stored(*box[name], subject.profile) for name in bounds.program.inputs]
    lower, upper = (np.concatenate([np.zeros(0), *(x.arrays[end].ravel() for x in ends)])[None] for end in (0, 1))
    return Subdivision(bounds, bounds.program.inputs, Ends(lower, upper), tree, None)


def _inhabited(parts: Subdivision, leaves: np.ndarray) -> np.ndarray:
    """Cuts may leave a part with no value of an input's type."""
    empty = np.zeros(len(leaves), bool)
    for x in parts.boxes(leaves).values():
        empty |= (x.lower > x.upper).reshape(len(leaves), -1).any(1)
    return np.asarray(leaves[~empty])


def _holds(subject: RegionSubject, parts: Subdivision, leaves: np.ndarray, integers: Integers) -> np.ndarray:
    """In which of these leaves every bound is established, and the tolerance if it is said to be proved."""
    certificate, holds = subject.certificate, np.ones(len(leaves), bool)
    tolerance = certificate.tolerance if certificate.status == "proved" else None
    relaxed = parts.bounds.over(parts.boxes(leaves), integers=integers)
    differences = Differences(relaxed)
    for name, var in parts.bounds.program.outputs.items():
        error, bound = differences.largest(var), least_bounds(certificate)[name]
        within = np.ones(error.shape, bool) if bound is None else error <= bound
        if tolerance:
            with np.errstate(all="ignore"):
                share = Ends.at(tolerance.rtol) * Ends.at(relaxed.ends[var].mig)
                within &= error <= (Ends.at(tolerance.atol) + share).lower
        holds &= within.reshape(len(within), -1).all(1)
    return holds
