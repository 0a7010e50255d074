"""The chain of statements for an input: from the weights, through both meanings, to its claims."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from nnbounds.ir.patterns import must_fit
from nnbounds.ir.program import Binding, Program, Source, Var
from nnbounds.proof.common.deadline import Deadline
from nnbounds.proof.common.exact import MOVES, involves_floats, overflows
from nnbounds.proof.common.findings import Tally
from nnbounds.proof.common.replay import REPLAY
from nnbounds.proof.common.rounding import require_ieee
from nnbounds.proof.common.subject import Case
from nnbounds.proof.smt import solver
from nnbounds.proof.smt.claims import Claim, Outputs, float_claims
from nnbounds.proof.smt.floats import float_step
from nnbounds.proof.smt.integers import fitting, integer_goal
from nnbounds.proof.smt.layout import operands_by_element
from nnbounds.proof.smt.reals import real_source, real_step
from nnbounds.proof.smt.statement import Statement
from nnbounds.proof.smt.tape import Tape
from nnbounds.proof.smt.terms import ANYTHING, Enclosure, literals
from nnbounds.semantics.formats import FORMATS

PRECISIONS = (128, 256, 512, 1024, 2048, 4096)


@dataclass(frozen=True, eq=False)
class Trace:
    """The witnesses of one meaning, and the statements that tie each to those of its operands."""

    values: dict[Var, np.ndarray] = field(default_factory=dict)
    steps: list[Statement] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Chain:
    common: tuple[Trace, ...]
    """The steps that no input affects. Chains that can share one have the same object."""
    steps: tuple[Statement, ...]
    claims: tuple[Claim, ...]
    """Each is about the witnesses, so it means something only if every step holds."""
    tally: Tally | None
    diverges_at: Source | None
    """The first node at which nothing is known of some real value."""


class Chains:
    """Builds chains, and keeps what inputs of one shape have in common."""

    def __init__(self, deadline: Deadline) -> None:
        self._deadline = deadline
        self._common: dict[tuple[Program, int | None], Trace] = {}

    def chain(self, case: Case) -> Chain:
        """At the lowest precision that leaves fewest questions open. That choice needs no trust."""
        require_ieee()
        floats = self._run(case, None)
        settled = tuple(float_claims(case, floats.values, self._deadline))
        if case.claims.faults_only:
            return Chain((self._common[case.programs.float, None],), tuple(floats.steps), settled, None, None)
        attempts = []
        for bits in PRECISIONS:
            chain = self._at(case, floats, bits, settled)
            questions = sum(not self._decided(claim) for claim in chain.claims[len(settled) :])
            questions += chain.tally.possible - chain.tally.certain if chain.tally else 0
            if not questions:
                return chain
            attempts.append((questions, bits, chain))
            attempts = [min(attempts, key=lambda attempt: attempt[:2])]
        return attempts[0][2]

    def _decided(self, claim: Claim) -> bool:
        return solver.proves(claim.holds, self._deadline) or solver.proves(claim.fails, self._deadline)

    def _at(self, case: Case, floats: Trace, bits: int, settled: tuple[Claim, ...]) -> Chain:
        reals, t = self._run(case, bits), Tape(self._deadline, bits)
        outputs = Outputs(t, case, floats.values, reals.values)
        claims, tally = tuple(outputs.claims()), None
        if case.labels is not None:
            terms = outputs.counts(case.labels)
            counts = solver.counts(terms, t.definitions())
            for term, count in zip(terms, counts, strict=True):
                t.require(f"(= {count} {term})")
            tally = Tally(*counts)
        steps = (*floats.steps, *reals.steps, *t.statements("the rows that meet their labels", "accuracy"))
        common = (self._common[case.programs.float, None], self._common[case.programs.real, bits])
        diverged = (b.source for b in case.programs.real.bindings if _diverged(reals.values[b.var]))
        return Chain(common, steps, settled + claims, tally, next(diverged, None))

    def _run(self, case: Case, bits: int | None) -> Trace:
        """The real program's meaning at this precision, or with None, the float program's."""
        program = case.programs.float if bits is None else case.programs.real

        def extended(trace: Trace, varying: bool) -> Trace:
            for at, binding in enumerate(program.bindings):
                if (binding.var in program.varying) == varying:
                    trace.steps.extend(step_statements(case, at, binding, trace.values, bits, self._deadline))
            return trace

        if (program, bits) not in self._common:
            self._common[program, bits] = extended(Trace(), varying=False)
        return extended(Trace(dict(self._common[program, bits].values)), varying=True)


def step_statements(
    case: Case, at: int, binding: Binding, values: dict[Var, np.ndarray], bits: int | None, deadline: Deadline
) -> Iterator[Statement]:
    """Adds the binding's witness to `values`, and gives what ties it to those of its operands."""
    meaning, step = ("pinned", _float) if bits is None else ("real", _real)
    t = Tape(deadline, bits or 0)
    values[binding.var] = step(t, binding, [values[arg] for arg in binding.args], case)
    title = f"binding {at} ({binding.op}) in the {meaning} meaning"
    return t.statements(title, f"{meaning} step", binding.source.node)


def _diverged(x: np.ndarray) -> bool:
    return None in x.flat or Enclosure(ANYTHING) in x.flat


def is_given(binding: Binding) -> bool:
    return binding.primitive.source and binding.primitive.exact


def _given(binding: Binding, case: Case) -> np.ndarray:
    """The values that a chain starts from. Floats are widened to float64, which is exact."""
    fed = [case.real_feeds[binding.params["name"]]] if binding.op == "input" else []
    return REPLAY[binding.op](binding, *fed)


def _real(t: Tape, binding: Binding, operands: list[np.ndarray], case: Case) -> np.ndarray:
    if is_given(binding):
        return real_source(t, binding.var.dtype, _given(binding, case))
    return real_step(t, binding, operands, binding.var not in case.programs.real.varying)


def _float(t: Tape, binding: Binding, operands: list[np.ndarray], case: Case) -> np.ndarray:
    """Movement only rearranges witnesses, so it has no goal. An input of another type is a cast of the real one."""
    if binding.primitive.movement:
        return MOVES[binding.op](binding, *operands)
    dtype = binding.var.dtype
    if binding.op == "input" and (fed := case.real_feeds[binding.params["name"]]).dtype != dtype:
        operands = [_given(binding, case)]
        binding = replace(binding, op="cast", args=(Var(fed.dtype, fed.shape),), params={"dtype": dtype})
    if is_given(binding):
        result = _given(binding, case)
    else:
        result = _in_type(REPLAY[binding.op](binding, *operands), binding.var)
        if involves_floats(binding):
            float_step(t, binding, operands, result)
        else:
            for read, n in zip(operands_by_element(binding, operands), result.flat, strict=True):
                t.require(integer_goal(binding, read, int(n)))
        if must_fit(binding) and not overflows(binding, operands):
            for goal in fitting(binding, operands):
                t.require(goal)
    if dtype in FORMATS:
        for y in literals(result[np.isfinite(result)], dtype).flat:
            t.require(f"(finite.{FORMATS[dtype].name} {y})")
    return result


def _in_type(proposal: np.ndarray, var: Var) -> np.ndarray:
    """A witness has its variable's shape, and exactly the values that its literals will have."""
    with np.errstate(all="ignore"):
        held = np.asarray(proposal).astype(var.dtype).reshape(var.sizes)
        return held.astype(np.float64) if var.dtype in FORMATS else held
