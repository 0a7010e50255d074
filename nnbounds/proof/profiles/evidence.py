"""What is computed about one input, whatever the certificate claims of it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from nnbounds.ir.evaluate import evaluate
from nnbounds.proof.arb.tensors import ENCLOSE, Undecided
from nnbounds.proof.deadline import Deadline
from nnbounds.proof.faults import Run, judged_run
from nnbounds.proof.precision import working_precision
from nnbounds.proof.profiles.forms import Lost
from nnbounds.proof.profiles.members import Ends, Members
from nnbounds.proof.profiles.witness import outside
from nnbounds.proof.subject import Case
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
    ends: Ends | Lost
    """If there are ends, no member meets a fault."""


class Gatherer:
    def __init__(self, profile: Profile, deadline: Deadline) -> None:
        self._profile, self._deadline = profile, deadline
        self._members = lru_cache(maxsize=4)(partial(Members, profile=profile, deadline=deadline))

    def evidence(self, case: Case) -> Evidence:
        ends: Ends | Lost
        try:
            ends = self._members(case.program).ends(case.feeds)
        except Lost as lost:
            ends = lost
        run = judged_run(case.program, case.feeds)
        return Evidence(run, outside(case.program, self._profile), self._real(case), ends)

    def _real(self, case: Case) -> Mapping[str, np.ndarray]:
        try:
            with working_precision(BITS):
                return evaluate(case.program, ENCLOSE, case.feeds, lambda *step: self._deadline.require_time())
        except Undecided:
            return {name: np.full(var.sizes, None) for name, var in case.program.outputs.items()}
