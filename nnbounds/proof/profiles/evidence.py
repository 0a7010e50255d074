"""What is computed about one input, whatever the certificate claims of it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from nnbounds.ir.evaluate import evaluate
from nnbounds.proof.arb.tensors import ENCLOSE, Undecided
from nnbounds.proof.common.deadline import Deadline
from nnbounds.proof.common.faults import Run, judged_run
from nnbounds.proof.common.precision import working_precision
from nnbounds.proof.common.subject import Case
from nnbounds.proof.profiles.forms import NoAffineForm
from nnbounds.proof.profiles.members import Ends, Members
from nnbounds.proof.profiles.witness import outside
from nnbounds.semantics.profiles import Profile

BITS = 384
"""Arb's precision. A profile's claims are loose, so one precision serves."""


@dataclass(frozen=True, eq=False)
class Evidence:
    run: Run
    """The pinned one."""
    later: frozenset[str]
    """The nodes at which it is no longer a member."""
    real: Mapping[str, np.ndarray]
    """Arb's enclosures of the outputs."""
    ends: Ends | NoAffineForm
    """If there are ends, no member meets a fault."""


class Gatherer:
    def __init__(self, profile: Profile, deadline: Deadline) -> None:
        self._profile, self._deadline = profile, deadline
        self._members = lru_cache(maxsize=4)(partial(Members, profile=profile, deadline=deadline))

    def evidence(self, case: Case) -> Evidence:
        ends: Ends | NoAffineForm
        try:
            ends = self._members(case.float_program).ends(case.float_feeds)
        except NoAffineForm as lost:
            ends = lost
        run = judged_run(case.float_program, case.float_feeds)
        return Evidence(run, outside(case.float_program, self._profile), self._real(case), ends)

    def _real(self, case: Case) -> Mapping[str, np.ndarray]:
        try:
            with working_precision(BITS):
                return evaluate(
                    case.float_program, ENCLOSE, case.float_feeds, lambda *step: self._deadline.require_time()
                )
        except Undecided:
            return {name: np.full(var.sizes, None) for name, var in case.float_program.outputs.items()}
