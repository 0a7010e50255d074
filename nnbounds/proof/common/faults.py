"""Judging a replayed run: its first fault, by the rules in docs/semantics.md.

Which bindings may meet a mask or a guarded NaN is read from ir/patterns/, which the engine uses too.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from nnbounds.certificate.claims import InputResult, Verdict
from nnbounds.ir.evaluate import Rule
from nnbounds.ir.patterns import FaultRules, fault_rules
from nnbounds.ir.program import Binding, Program, Source, Var
from nnbounds.proof.common.exact import overflows
from nnbounds.proof.common.findings import Finding
from nnbounds.proof.common.replay import replay

_RULES: WeakKeyDictionary[Program, FaultRules] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Run:
    outputs: Mapping[str, np.ndarray]
    verdict: Verdict
    first_fault: str | None
    outputs_finite: bool
    wraps: bool = False
    """Whether an integer overflows, at the first fault or after it."""

    def contradictions(self, result: InputResult, *claims: str) -> Iterator[Finding]:
        """The named claims of `result` that are not what this run gives."""
        for claim in claims:
            if (claimed := getattr(result, claim)) != (found := getattr(self, claim)):
                yield Finding(
                    result.index, "rejected", claim, f"in the float run {claim} is {found!r}, not {claimed!r}"
                )


@dataclass(frozen=True)
class _Event:
    kind: Verdict
    source: Source
    misuses_mask: bool = False
    wraps: bool = False


def judged_run(program: Program, feeds: Mapping[str, np.ndarray], rules: Mapping[str, Rule] | None = None) -> Run:
    if program not in _RULES:
        _RULES[program] = fault_rules(program)
    events: list[_Event] = []
    special: set[Var] = set()

    def observe(binding: Binding, operands: Sequence[np.ndarray], result: np.ndarray) -> None:
        if not np.isfinite(result).all():
            special.add(binding.var)
        if binding.var in _RULES[program].fitting:
            if overflows(binding, operands):
                events.append(_Event("overflow", binding.source, wraps=True))
        elif not special.isdisjoint((binding.var, *binding.args)):
            events.extend(_events(_RULES[program], binding, operands, result))

    outputs = replay(program, feeds, observe, rules)
    for name, var in program.outputs.items():
        if np.isnan(outputs[name]).any():
            events.append(_Event("nan", program.definition[var].source))
    finite = special.isdisjoint(program.outputs.values())
    if not events:
        return Run(outputs, "finite", None, finite)
    first = events[0]
    becomes_nan = first.misuses_mask and _Event("nan", first.source) in events
    verdict = "nan" if becomes_nan else first.kind
    return Run(outputs, verdict, first.source.node, finite, any(event.wraps for event in events))


def _events(rules: FaultRules, binding: Binding, operands: Sequence[np.ndarray], result: np.ndarray) -> list[_Event]:
    var, source = binding.var, binding.source
    if not binding.primitive.may_fault or var in rules.stored or not result.size:
        return []
    if binding.op == "input":
        return [_Event("nan" if np.isnan(result).any() else "overflow", source)]
    events = []
    if var not in rules.guarded and any(np.isnan(x).any() for x in (result, *operands)):
        events.append(_Event("nan", source))
    if (np.isinf(result) & _reads_only_finite(binding, operands)).any():
        events.append(_Event("overflow", source))
    if var not in rules.masking and any(np.isinf(x).any() for x in operands):
        events.append(_Event("overflow", source, misuses_mask=True))
    return events


def _reads_only_finite(binding: Binding, operands: Sequence[np.ndarray]) -> np.ndarray:
    """For each element of the result."""
    finite = [np.isfinite(x) for x in operands]
    if binding.primitive.row_wise:
        return np.asarray(ALL_READ[binding.op](*finite))
    return np.asarray(np.all(np.broadcast_arrays(*finite), axis=0))


ALL_READ: dict[str, Callable[..., np.ndarray]] = {
    "matmul": lambda a, b: a.all(-1)[..., :, None] & b.all(-2)[..., None, :],
    "cumsum": lambda x: np.logical_and.accumulate(x, -1),
    **dict.fromkeys(("sum", "reduce_max", "argmax"), lambda x: x.all(-1, keepdims=True)),
}
"""For each element of a row-wise result, whether all that it reads is true."""
