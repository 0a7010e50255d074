"""One input's range and error at every node, and the path of its fault."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnbounds.arith.directed import rounded_up
from nnbounds.arith.floats import all_finite
from nnbounds.arith.kinds import FINITE, MINUS_INFINITY
from nnbounds.backends.real import enclosed
from nnbounds.engine.faults import FaultWatch
from nnbounds.engine.options import Effort
from nnbounds.engine.pinned_run import run_pinned
from nnbounds.engine.prepared import Prepared
from nnbounds.engine.refine import run_real
from nnbounds.engine.roundoff import MASKED_BELOW, Roundoff
from nnbounds.engine.tensors import bits_for_bounds
from nnbounds.inputs.input_set import Stacked
from nnbounds.ir.program import Binding, Program, Source, Var
from nnbounds.semantics.formats import FORMATS, is_float


@dataclass(frozen=True)
class NodeFigures:
    """Masks are left out of both figures."""

    source: Source
    format: str
    limit: float
    largest: float
    """The largest finite magnitude of the node's result."""
    finite: bool
    error: float | None
    """A bound on |float − real| over the node's result, or None if there is none."""


@dataclass(frozen=True)
class Survey:
    input: int
    nodes: tuple[NodeFigures, ...]
    """Those that compute floats from the input, in program order."""
    fault_path: tuple[Source, ...]
    """From the first fault, along values that are not finite: to an output, or to the node that absorbs them."""
    reaches_outputs: bool


def survey(prepared: Prepared, feeds: Stacked, index: int, effort: Effort) -> Survey:
    runnable = prepared.stacked(1)
    program, watch = runnable.program, FaultWatch(runnable.fault_rules, 1)
    real = prepared.stacked_real(1)
    results = _node_results(program)
    # A runtime's program has tensors in common with the real one only by name.
    in_floats = {real.program.tensors[name]: x for name, x in program.tensors.items() if name in real.program.tensors}
    computed: dict[Var, np.ndarray] = {}
    non_finite: set[Var] = set()
    nodes: list[NodeFigures] = []

    def keep(binding: Binding, operands: Sequence[np.ndarray], value: np.ndarray) -> None:
        watch(binding, operands, value)
        if binding.var in results:
            computed[binding.var] = value
        if is_float(binding.var.dtype) and not all_finite(value):
            non_finite.add(binding.var)

    def measure(binding: Binding, operands: Sequence[Any], value: Any) -> None:
        if (var := in_floats.get(binding.var, binding.var)) in computed and var.shape == binding.var.shape:
            nodes.append(_figures(program.definition[var], computed.pop(var), value))

    watch.finish(program, run_pinned(prepared, feeds, effort, keep))
    run_real(real, feeds, effort, bits_for_bounds(program) + prepared.hint.extra_bits, measure)
    fault = watch.first[0]
    path, reaches = _fault_path(program, fault.binding, non_finite) if fault else ((), False)
    return Survey(index, tuple(nodes), path, reaches)


def _node_results(program: Program) -> set[Var]:
    """The last float of each node that does more than move values."""
    last: dict[Source, Var] = {}
    computing: set[Source] = set()
    for binding in program.bindings:
        if binding.var in program.varying and is_float(binding.var.dtype):
            last[binding.source] = binding.var
            if not binding.primitive.movement:
                computing.add(binding.source)
    return {last[source] for source in computing}


def _figures(binding: Binding, floats: np.ndarray, value: Any) -> NodeFigures:
    real, format = enclosed(value), FORMATS[binding.var.dtype]
    masked = (real.balls.bounds().outward()[1] < MASKED_BELOW) & (real.kinds == FINITE)
    counted = ~(masked | (real.kinds == MINUS_INFINITY) & (floats == -np.inf))
    finite = np.isfinite(floats)
    error = Roundoff(floats, real, binding.var.dtype, counted).interval[1].max(initial=0)
    largest = float(np.abs(floats[finite & counted]).max(initial=0))
    return NodeFigures(
        binding.source, format.name, format.largest, largest, bool(finite[counted].all()), rounded_up(error)
    )


def _fault_path(program: Program, start: Binding, non_finite: set[Var]) -> tuple[tuple[Source, ...], bool]:
    """Breadth first, so the path to an output is a shortest one. Otherwise it ends where the last values vanish."""
    outputs = set(program.outputs.values())
    before: dict[Binding, Binding | None] = {start: None}
    queue, reaches = [start], False
    for last in queue:
        if last.var in non_finite:
            if reaches := last.var in outputs:
                break
            fresh = [use for use in program.uses[last.var] if use not in before]
            before |= dict.fromkeys(fresh, last)
            queue += fresh
    steps: list[Source] = []
    step: Binding | None = last
    while step is not None:
        steps.append(step.source)
        step = before[step]
    return tuple(dict.fromkeys(reversed(steps))), reaches
