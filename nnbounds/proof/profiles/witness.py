"""The pinned run, as a witness against a claim about every member, and for a claim about some member."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from nnbounds.ir.primitives import ACCUMULATING
from nnbounds.ir.program import Program
from nnbounds.proof.arb.claims import Comparison
from nnbounds.proof.common.faults import Run
from nnbounds.proof.common.findings import Finding
from nnbounds.proof.common.subject import Case
from nnbounds.semantics.formats import is_float
from nnbounds.semantics.profiles import Profile

_NO_MEMBER = "the witness is the pinned run, which adds a longer chain than the profile allows"


def outside(program: Program, profile: Profile) -> frozenset[str]:
    """The nodes from the first sum on that no member may add in one chain. Up to those, the pinned run is a member."""
    nodes: set[str] = set()
    for binding in program.bindings:
        terms = binding.args[0].sizes[-1] if binding.op in ACCUMULATING and is_float(binding.var.dtype) else 0
        if binding.op != "input" and (nodes or terms - 1 > profile.additions(terms)):
            nodes.add(binding.source.node)
    return frozenset(nodes)


def claims_a_fault(case: Case) -> bool:
    return case.claims.verdict in ("overflow", "nan")


def about_some_member(case: Case) -> Case:
    """With only the claims about the outputs that need a witness."""
    claims = replace(
        case.claims,
        output_errors=dict.fromkeys(case.claims.output_errors),
        within_tolerance=False if case.claims.within_tolerance is False else None,
        argmax_stable=False if case.claims.argmax_stable is False else None,
        tight=False,
        top_k_stable=None,
    )
    return replace(case, claims=claims)


def about_every_member(case: Case) -> Case:
    """With only the claims about the outputs that one member could refute."""
    claims = replace(
        case.claims,
        within_tolerance=case.claims.within_tolerance or None,
        argmax_stable=case.claims.argmax_stable or None,
        tight=False,
        top_k_stable=None,
    )
    return replace(case, claims=claims)


def unwitnessed(case: Case, later: frozenset[str]) -> Iterator[Finding]:
    """The claims for which the pinned run cannot be the witness. `later` is from `outside`."""
    if claims_a_fault(case) and case.claims.first_fault in later:
        yield Finding(case.index, "unknown", "verdict", _NO_MEMBER)
    for claim in ("within_tolerance", "argmax_stable"):
        if later and getattr(case.claims, claim) is False:
            yield Finding(case.index, "unknown", claim, _NO_MEMBER)


def fault_problems(case: Case, run: Run, later: frozenset[str]) -> Iterator[Finding]:
    """The verdict `unknown` claims nothing, and nor does `outputs_finite` if it is false."""
    claims, shown = case.claims, run.first_fault is not None and run.first_fault not in later
    if claims_a_fault(case) or (claims.verdict == "finite" and shown):
        for claim in ("verdict", "first_fault"):
            if (claimed := getattr(claims, claim)) != (found := getattr(run, claim)):
                yield Finding(case.index, "rejected", claim, f"in the pinned run {claim} is {found!r}, not {claimed!r}")
    elif claims.first_fault is not None:
        yield Finding(case.index, "rejected", "first_fault", f"a fault is named, but the verdict is {claims.verdict}")
    if claims.outputs_finite and not later and not run.outputs_finite:
        yield Finding(case.index, "rejected", "outputs_finite", "an output of the pinned run is not finite")


def output_problems(case: Case, run: Run, real: Mapping[str, np.ndarray]) -> Iterator[Finding]:
    """For a pinned run that is a member to its end."""
    for claims, needed in ((about_every_member(case), False), (about_some_member(case), True)):
        for decision in Comparison(claims, run.outputs, real).decisions():
            if decision.holds is False:
                reason = f"in the pinned run it is false that {decision.statement}"
                yield Finding(case.index, "rejected", decision.claim, reason)
            elif decision.holds is None and needed:
                yield Finding(case.index, "unknown", decision.claim, f"Arb does not tell whether {decision.statement}")
