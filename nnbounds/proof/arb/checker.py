"""Checking inputs by evaluating both meanings again."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
from flint import ctx

from nnbounds.ir.evaluate import Rule
from nnbounds.ir.program import Binding, Program, Var
from nnbounds.proof.arb.claims import Decision, OutputJudge
from nnbounds.proof.arb.tensors import ENCLOSE, real_outputs
from nnbounds.proof.common.deadline import Deadline
from nnbounds.proof.common.faults import Run, judged_run
from nnbounds.proof.common.findings import Basis, Finding
from nnbounds.proof.common.functions import working_precision
from nnbounds.proof.common.replay import REPLAY_IN_PLACE
from nnbounds.proof.common.subject import Case

_MOST_BITS = 8192
"""Twice the engine's limit."""
_SHARED_ELEMENTS = 1 << 22

_OF_FAULTS = Basis(
    recomputed=("the pinned run and its faults, bit for bit, in NumPy",), trusted=("NumPy's IEEE 754 arithmetic",)
)
_BASIS = Basis(
    recomputed=(
        *_OF_FAULTS.recomputed,
        "the real outputs, in Arb's ball arithmetic",
        "each bound and its tightness, the tolerance, the argmax, the gates and the harm of faults",
    ),
    trusted=("Arb, and NumPy's IEEE 754 arithmetic",),
)


def check(cases: Sequence[Case], deadline: Deadline) -> Iterator[Finding]:
    @lru_cache(maxsize=4)
    def rules(program: Program, bits: int | None) -> Mapping[str, Rule]:
        return _sharing(program, REPLAY_IN_PLACE if bits is None else ENCLOSE, deadline)

    for case in cases:
        run = judged_run(case.programs.float, case.float_feeds, rules(case.programs.float, None))
        finding = next(run.contradictions(case.result, "verdict", "first_fault", "outputs_finite"), None)
        if case.claims.faults_only:
            yield replace(finding or Finding(case.index, "confirmed"), basis=_OF_FAULTS)
            continue
        if finding is None:
            for attempt, bits in enumerate(precisions(case.programs.real)):
                with working_precision(bits):
                    finding = _compared(case, run, real_outputs(case, deadline, rules(case.programs.real, bits)))
                # No precision tells a tie, and the certificate need not claim to, so the accuracy gets three tries.
                open_rows = finding.tally and finding.tally.certain < finding.tally.possible and attempt < 2
                if finding.outcome != "unknown" and not open_rows:
                    break
        assert finding is not None
        yield replace(finding, basis=_BASIS)


def _sharing(program: Program, rules: Mapping[str, Rule], deadline: Deadline) -> dict[str, Rule]:
    """Rules that watch the clock, and compute once what no input affects, as far as there is room to keep it."""
    common: dict[Var, np.ndarray] = {}
    room = _SHARED_ELEMENTS

    def rule(binding: Binding, *operands: np.ndarray) -> np.ndarray:
        nonlocal room
        deadline.require_time()
        if binding.var in common:
            return common[binding.var]
        result = rules[binding.op](binding, *operands)
        if binding.var not in program.varying and result.size <= room:
            common[binding.var], room = result, room - result.size
        return result

    return dict.fromkeys(rules, rule)


def precisions(program: Program) -> Iterator[int]:
    """The first is a guess: balls widen by about three bits for each product of matrices."""
    bits = min(112 + 3 * sum(binding.op == "matmul" for binding in program.bindings), _MOST_BITS)
    while bits < _MOST_BITS:
        yield bits
        bits *= 2
    yield _MOST_BITS


def _compared(case: Case, run: Run, real: Mapping[str, np.ndarray]) -> Finding:
    judge = OutputJudge(case, run.outputs, real)
    decisions = list(judge.decisions())
    if case.result.absorbed is not None:
        decisions.append(judge.absorption(run, case.result.absorbed))
    finding = finding_of(case.index, decisions)
    return replace(finding, tally=judge.tally()) if finding.outcome == "confirmed" else finding


def finding_of(index: int, decisions: Sequence[Decision]) -> Finding:
    for decision in decisions:
        if decision.holds is False:
            return Finding(index, "rejected", decision.claim, f"it is false that {decision.statement}")
    for decision in decisions:
        if decision.holds is None:
            reason = f"{ctx.prec} bits do not tell whether {decision.statement}"
            return Finding(index, "unknown", decision.claim, reason)
    return Finding(index, "confirmed")
