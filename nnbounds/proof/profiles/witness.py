"""The pinned run, as a witness against a claim about every member, and for a claim about some member."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from nnbounds.proof.arb.claims import OutputJudge
from nnbounds.proof.common.faults import Run
from nnbounds.proof.common.findings import Finding
from nnbounds.proof.common.membership import NO_MEMBER
from nnbounds.proof.common.subject import Case

_TRUE_OR_FALSE = ("within_tolerance", "argmax_stable", "top_k_stable", "cosine_met")


def claims_a_fault(case: Case) -> bool:
    return case.result.verdict in ("overflow", "nan")


def needs_a_witness(case: Case) -> bool:
    return claims_a_fault(case) or any(getattr(case.result, key) is False for key in _TRUE_OR_FALSE)


def _answering(case: Case, answer: bool, bounds: Mapping[str, float | None]) -> Case:
    """With these bounds, and of the claims that are true or false, only those that give this answer."""
    kept: dict[str, Any] = {key: answer if getattr(case.result, key) is answer else None for key in _TRUE_OR_FALSE}
    return replace(case, result=replace(case.result, **kept, output_errors=bounds, tight=False, cosine=None))


def about_some_member(case: Case) -> Case:
    """With only the claims about the outputs that need a witness."""
    return _answering(case, False, dict.fromkeys(case.result.output_errors))


def about_every_member(case: Case) -> Case:
    """With only the claims about the outputs that one member could refute."""
    return _answering(case, True, case.result.output_errors)


def unwitnessed(case: Case, outside: frozenset[str]) -> Iterator[Finding]:
    """The claims for which the pinned run cannot be the witness. `outside` has the nodes at which it is no member."""
    if claims_a_fault(case) and case.result.first_fault in outside:
        yield Finding(case.index, "unknown", "verdict", NO_MEMBER)
    for claim in _TRUE_OR_FALSE:
        if outside and getattr(case.result, claim) is False:
            yield Finding(case.index, "unknown", claim, NO_MEMBER)


def fault_problems(case: Case, run: Run, outside: frozenset[str]) -> Iterator[Finding]:
    """The verdict `unknown` claims nothing, and nor does `outputs_finite` if it is false."""
    result, shown = case.result, run.first_fault is not None and run.first_fault not in outside
    if claims_a_fault(case) or (result.verdict == "finite" and shown):
        yield from run.contradictions(result, "verdict", "first_fault")
    elif result.first_fault is not None:
        yield Finding(case.index, "rejected", "first_fault", f"a fault is named, but the verdict is {result.verdict}")
    if result.outputs_finite and not outside and not run.outputs_finite:
        yield Finding(case.index, "rejected", "outputs_finite", "an output of the pinned run is not finite")


def output_problems(case: Case, run: Run, real: Mapping[str, np.ndarray]) -> Iterator[Finding]:
    """For a pinned run that is a member to its end."""
    for part, needed in ((about_every_member(case), False), (about_some_member(case), True)):
        for decision in OutputJudge(part, run.outputs, real).decisions():
            if decision.holds is False:
                reason = f"in the pinned run it is false that {decision.statement}"
                yield Finding(case.index, "rejected", decision.claim, reason)
            elif decision.holds is None and needed:
                yield Finding(case.index, "unknown", decision.claim, f"Arb does not tell whether {decision.statement}")
