"""`check --with z3`: Z3 decides every statement of each input's chain."""

from collections.abc import Iterator, Sequence

from nnbounds.ir.evaluate import BadOperand
from nnbounds.proof.common.deadline import Deadline
from nnbounds.proof.common.findings import Basis, Finding
from nnbounds.proof.common.subject import Case
from nnbounds.proof.smt.chain import Chain, Chains, Trace
from nnbounds.proof.smt.cost import UNITS_IN_A_SECOND, cost, too_large
from nnbounds.proof.smt.lemmas import AXIOMS, LEMMAS
from nnbounds.proof.smt.solver import SolverFailure, first_unproved, proves
from nnbounds.proof.smt.statement import Statement

_AFFORDABLE_SECONDS = 60

BASIS = Basis(
    proved=(
        f"Z3: {len(LEMMAS)} lemmas, which show the rules for enclosures sound for all values",
        "Z3: every step of the pinned run, in its floating-point theory",
        "Z3: every step of the real enclosure, in exact arithmetic",
        "Z3: the faults and their order, the bounds and their tightness, the tolerance, the gates and the labels",
    ),
    trusted=(
        "Z3, and the translation into SMT-LIB, with its indexing of tensors",
        *(f"axiom: {axiom}" for axiom in AXIOMS),
    ),
)
_OF_FAULTS = Basis(
    proved=("Z3: every step of the pinned run, in its floating-point theory", "Z3: the faults and their order"),
    trusted=BASIS.trusted,
)


def affordable(cases: Sequence[Case]) -> bool:
    return cost(cases) <= _AFFORDABLE_SECONDS * UNITS_IN_A_SECOND


def check(cases: Sequence[Case], deadline: Deadline) -> Iterator[Finding]:
    checker = _Checker(deadline)
    for case in cases:
        try:
            yield checker.finding(case)
        except SolverFailure as error:
            yield Finding(case.index, "unknown", reason=f"Z3 failed: {error}")
        except BadOperand as error:
            yield Finding(case.index, "unknown", reason=f"the run has no meaning: {error}")


def broken(step: Statement) -> str:
    where = "" if step.node is None else f", at node {step.node!r}"
    return f"Z3 does not prove {step.title}{where}"


class _Checker:
    def __init__(self, deadline: Deadline) -> None:
        self._deadline = deadline
        self._chains = Chains(deadline)
        self._lemmas = Trace(steps=list(LEMMAS))
        self._common: dict[Trace, Statement | None] = {}

    def finding(self, case: Case) -> Finding:
        """A step that fails shows only that a witness is wrong, so it rejects nothing."""
        if reason := too_large(case):
            return Finding(case.index, "unknown", reason=f"{reason}: use --with arb, or --nodes for a part")
        chain = self._chains.chain(case)
        if step := self._broken_step(chain):
            return Finding(case.index, "unknown", reason=broken(step))
        unproved = [claim for claim in chain.claims if not proves(claim.holds, self._deadline)]
        for claim in unproved:
            if proves(claim.fails, self._deadline):
                return Finding(case.index, "rejected", claim.holds.claim, claim.denial, basis=BASIS)
        if unproved:
            where = f": the enclosure diverges at {chain.diverges_at}" if chain.diverges_at else ""
            reason = f"no enclosure within the precision limit decides it{where}"
            return Finding(case.index, "unknown", unproved[0].holds.claim, reason)
        return Finding(
            case.index, "confirmed", tally=chain.tally, basis=_OF_FAULTS if case.claims.faults_only else BASIS
        )

    def _broken_step(self, chain: Chain) -> Statement | None:
        for run in (self._lemmas, *chain.common):
            if run not in self._common:
                self._common[run] = first_unproved(run.steps, self._deadline)
            if self._common[run]:
                return self._common[run]
        return first_unproved(chain.steps, self._deadline)
