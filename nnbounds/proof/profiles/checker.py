"""Checking the inputs of a certificate for a profile."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from nnbounds.proof.arb.claims import OutputJudge
from nnbounds.proof.arb.gates import cosine_holds_between
from nnbounds.proof.arb.tensors import real_outputs
from nnbounds.proof.common.deadline import Deadline
from nnbounds.proof.common.faults import Run, judged_run
from nnbounds.proof.common.findings import Basis, Finding
from nnbounds.proof.common.functions import working_precision
from nnbounds.proof.common.membership import outside
from nnbounds.proof.common.subject import Case
from nnbounds.proof.profiles import witness
from nnbounds.proof.profiles.forms import NoAffineForm
from nnbounds.proof.profiles.lemmas import AXIOMS, lemmas
from nnbounds.proof.profiles.members import Ends, Members
from nnbounds.proof.profiles.rules import extreme_argmaxes
from nnbounds.proof.smt.solver import SolverFailure, first_unproved

_BASIS = Basis(
    proved=("Z3: the rules for rounding, sums, products and maxima, as lemmas for all values",),
    recomputed=(
        "that no member faults, and the range of every member's outputs, in affine arithmetic",
        "the real outputs, in Arb's ball arithmetic",
        "the pinned run, bit for bit, as the witness for refutations and for the accuracy",
        "each bound, the tolerance, the argmax and the gates",
    ),
    trusted=(
        "Z3, Arb, NumPy's IEEE 754 arithmetic, and that the affine arithmetic applies the lemmas as stated",
        "the profile's allowances for fused operators and one-pass variances, and where they are put",
        *(f"axiom: {axiom}" for axiom in AXIOMS),
    ),
)


BITS = 384
"""Arb's precision. A profile's claims are loose, so one precision serves."""


@dataclass(frozen=True, eq=False)
class Evidence:
    """What is computed about one input, whatever the certificate claims of it."""

    run: Run
    """The pinned one."""
    outside: frozenset[str]
    """The nodes at which it is no longer a member."""
    real: Mapping[str, np.ndarray]
    """Arb's enclosures of the outputs."""
    ends: Ends | NoAffineForm
    """If there are ends, no member meets a fault."""


def evidence(cases: Sequence[Case], deadline: Deadline) -> Iterator[tuple[Case, Evidence]]:
    members = lru_cache(maxsize=4)(partial(Members, deadline=deadline))
    for case in cases:
        program, profile = case.programs.float, case.claims.family
        ends: Ends | NoAffineForm
        try:
            ends = members(program, profile).ends(case.float_feeds)
        except NoAffineForm as error:
            ends = error
        with working_precision(BITS):
            real = real_outputs(case, deadline)
        yield case, Evidence(judged_run(program, case.float_feeds), outside(program, profile), real, ends)


def check(cases: Sequence[Case], deadline: Deadline) -> Iterator[Finding]:
    if reason := _unproved_lemma(cases, deadline):
        return (Finding(case.index, "unknown", reason=reason) for case in cases)
    return (_finding(case, found) for case, found in evidence(cases, deadline))


def _unproved_lemma(cases: Sequence[Case], deadline: Deadline) -> str | None:
    try:
        lemma = first_unproved(lemmas(cases), deadline)
    except SolverFailure as error:
        return f"Z3 failed: {error}"
    return f"Z3 does not prove {lemma.title}" if lemma else None


def _finding(case: Case, found: Evidence) -> Finding:
    with working_precision(BITS):
        problems = [
            *witness.fault_problems(case, found.run, found.outside),
            *(() if found.outside else witness.output_problems(case, found.run, found.real)),
            *witness.unwitnessed(case, found.outside),
            *uncovered_claims(case),
            *_unconfirmed(witness.about_every_member(case), found),
        ]
        if problems:
            return min(problems, key=lambda problem: problem.outcome != "rejected")
        tally = OutputJudge(case, found.run.outputs, found.real).tally()
    return Finding(case.index, "confirmed", tally=tally, basis=_BASIS)


def uncovered_claims(case: Case) -> Iterator[Finding]:
    for claim, made in (("tight", case.result.tight), ("cosine", case.result.cosine is not None)):
        if made:
            yield Finding(case.index, "unknown", claim, f"{claim} is not covered for a profile")


def universal_claims(case: Case) -> list[str]:
    """The keys that claim something of every member."""
    result = case.result
    made = {
        "verdict": result.verdict == "finite",
        "outputs_finite": result.outputs_finite,
        "max_error": any(bound is not None for bound in result.output_errors.values()),
        "within_tolerance": result.within_tolerance and case.claims.tolerance,
        "argmax_stable": result.argmax_stable,
        "top_k_stable": result.top_k_stable and case.claims.top_k,
        "cosine_met": result.cosine_met and case.claims.min_cosine,
    }
    return [claim for claim, is_made in made.items() if is_made]


def masked_outputs(case: Case, ends: Ends) -> Iterator[Finding]:
    if case.result.outputs_finite and not all(np.isfinite(pair).all() for pair in ends.values()):
        yield Finding(case.index, "unknown", "outputs_finite", "an output is a mask")


def unmet_gates(case: Case, ends: Ends, real: Mapping[str, np.ndarray]) -> Iterator[Finding]:
    """A cosine and a top k that are claimed of every member, and do not follow from the ends."""
    low, high = (OutputJudge(case, {name: pair[side] for name, pair in ends.items()}, real) for side in (0, 1))
    if case.result.cosine_met and (least := case.claims.min_cosine):
        lows, highs = low.float_rows(), high.float_rows()
        if lows is None or not all(cosine_holds_between(*pair, least) for pair in zip(lows, highs or (), strict=True)):
            yield Finding(case.index, "unknown", "cosine_met", "the checker's own ranges allow a lower cosine")
    if case.result.top_k_stable and (k := case.claims.top_k):
        name, (lower, upper) = next(iter(ends.items()))
        counted = case.counted(name)
        rows = ((lower[at][counted[at]], upper[at][counted[at]]) for at in np.ndindex(lower.shape[:-1]))
        apart = lower.ndim and all(len(x) <= k or (y >= np.sort(x)[-k]).sum() == k for x, y in rows)
        if not (apart and next(x for x in low.decisions() if x.claim == "top_k_stable").holds):
            yield Finding(case.index, "unknown", "top_k_stable", "the checker's own ranges do not fix the top k")


def _unconfirmed(case: Case, found: Evidence) -> Iterator[Finding]:
    """The ends need not be any member's values, so they reject nothing. A distance is greatest at one of them."""
    if isinstance(found.ends, NoAffineForm):
        for claim in universal_claims(case):
            yield Finding(case.index, "unknown", claim, f"the checker has no bound of its own: {found.ends}")
        return
    yield from masked_outputs(case, found.ends)
    yield from unmet_gates(case, found.ends, found.real)
    for side in (0, 1):
        outputs = {name: ends[side] for name, ends in found.ends.items()}
        for decision in OutputJudge(case, outputs, found.real).decisions():
            if not decision.holds:
                reason = f"at the end of the checker's own range, it is not shown that {decision.statement}"
                yield Finding(case.index, "unknown", decision.claim, reason)
    name, (lower, upper) = next(iter(found.ends.items()))
    if case.result.argmax_stable and lower.ndim and lower.shape[-1]:
        counted = case.counted(name)
        rows = (place for place in np.ndindex(lower.shape[:-1]) if counted[place].any())
        extremes = (extreme_argmaxes(lower[place][counted[place]], upper[place][counted[place]]) for place in rows)
        if any(best != worst for best, worst in extremes):
            yield Finding(case.index, "unknown", "argmax_stable", "the checker's own ranges for two classes overlap")
