"""What is computed about one input, whatever the certificate claims of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from nnbounds.proof.arb.tensors import real_outputs
from nnbounds.proof.common.deadline import Deadline
from nnbounds.proof.common.faults import Run, judged_run
from nnbounds.proof.common.membership import outside
from nnbounds.proof.common.precision import working_precision
from nnbounds.proof.common.subject import Case
from nnbounds.proof.profiles.forms import NoAffineForm
from nnbounds.proof.profiles.members import Ends, Members
from nnbounds.semantics.profiles import Profile

BITS = 384
"""Arb's precision. A profile's claims are loose, so one precision serves."""


@dataclass(frozen=True, eq=False)
class Evidence:
    run: Run
    """The pinned one."""
    outside: frozenset[str]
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
            ends = self._members(case.programs.float).ends(case.float_feeds)
        except NoAffineForm as lost:
            ends = lost
        run = judged_run(case.programs.float, case.float_feeds)
        with working_precision(BITS):
            real = real_outputs(case, self._deadline)
        return Evidence(run, outside(case.programs.float, self._profile), real, ends)
