"""Faults and their order, as formulas over the witnesses of the float run."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from nnbounds.ir.patterns import FaultRules, fault_rules
from nnbounds.ir.program import Binding, Program, Source, Var
from nnbounds.proof.common.exact import overflows
from nnbounds.proof.smt.integers import fitting
from nnbounds.proof.smt.layout import operands_by_element
from nnbounds.proof.smt.tape import Tape
from nnbounds.proof.smt.terms import all_of, any_of, literals, objects
from nnbounds.semantics.formats import is_float


@dataclass(frozen=True)
class _Event:
    """Whether one step makes a NaN, makes an infinity, or uses a mask as a number."""

    source: Source
    nan: str
    overflow: str = "false"
    misuse: str = "false"


def first_faults(t: Tape, program: Program, floats: Mapping[Var, np.ndarray]) -> list[tuple[str, str, str]]:
    """Each verdict and node that may be the first fault, with the formula that says it is.

    Steps whose operands and result are finite, and whose integers fit, are left out: their own obligations say so.
    """
    rules = fault_rules(program)
    unfinite = {var for var, x in floats.items() if not np.isfinite(x).all()}
    events = []
    for binding in (binding for binding in program.bindings if binding.primitive.may_fault):
        operands = [floats[arg] for arg in binding.args]
        if binding.var in rules.fitting:
            if overflows(binding, operands):
                overflow = t.named("Bool", f"(not {all_of(fitting(binding, operands))})")
                events.append(_Event(binding.source, "false", overflow))
        elif binding.var not in rules.stored and not unfinite.isdisjoint((binding.var, *binding.args)):
            events.append(_event(t, binding, floats, rules))
    for var in program.outputs.values():  # a stored NaN that is only moved is a fault once it is an output
        if var in unfinite:
            events.append(_Event(program.definition[var].source, _any("fp.isNaN", literals(floats[var], var.dtype))))
    found, clear = [], "true"
    for at, event in enumerate(events):
        # A node that misuses a mask and then makes a NaN has the verdict `nan`.
        later_nan = any_of(later.nan for later in events[at + 1 :] if later.source == event.source)
        nan = f"(or {event.nan} (and {event.misuse} (not {event.overflow}) {later_nan}))"
        faults = any_of([event.nan, event.overflow, event.misuse])
        found.append(("nan", event.source.node, all_of([clear, nan])))
        found.append(("overflow", event.source.node, all_of([clear, faults, f"(not {nan})"])))
        clear = t.named("Bool", f"(and {clear} (not {faults}))")
    return found


def integer_overflow(program: Program, floats: Mapping[Var, np.ndarray]) -> str:
    """That one does, at the first fault or after it. As above, a step whose integers fit has said so itself."""
    steps = [(step, [floats[arg] for arg in step.args]) for step in program.bindings]
    watched = fault_rules(program).fitting
    return any_of(
        f"(not {all_of(fitting(step, operands))})"
        for step, operands in steps
        if step.var in watched and overflows(step, operands)
    )


def _any(test: str, terms: np.ndarray | list[str]) -> str:
    return any_of(f"({test} {term})" for term in dict.fromkeys(np.ravel(terms).tolist()))


def _event(t: Tape, binding: Binding, floats: Mapping[Var, np.ndarray], rules: FaultRules) -> _Event:
    def terms(var: Var) -> np.ndarray:
        x = floats[var]
        return literals(x, var.dtype) if is_float(var.dtype) else objects((None for _ in x.flat), x.shape)

    def reads(test: str, operands: tuple) -> str:
        groups = (x if isinstance(x, list) else [x] for x in operands if x is not None)
        return any_of(t.named("Bool", _any(test, group)) for group in groups)

    nans, overflows, misuses = [], [], []
    operands = operands_by_element(binding, [terms(arg) for arg in binding.args])
    for read, y in zip(operands, terms(binding.var).flat, strict=True):
        reads_nan, reads_infinity = reads("fp.isNaN", read), reads("fp.isInfinite", read)
        nans.append(reads_nan)
        misuses.append(reads_infinity)
        if y is not None:
            nans.append(f"(fp.isNaN {y})")
            overflows.append(f"(and (fp.isInfinite {y}) (not {reads_infinity}) (not {reads_nan}))")
    if binding.var in rules.guarded and binding.op != "input":
        nans = []
    if binding.var in rules.masking:
        misuses = []
    return _Event(binding.source, *(t.named("Bool", any_of(dict.fromkeys(x))) for x in (nans, overflows, misuses)))
