"""One input's range and error at every node, and the path of its fault."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nnbounds.arith.directed import rounded_up
from nnbounds.arith.floats import all_finite
from nnbounds.arith.kinds import FINITE, MINUS_INFINITY
from nnbounds.backends.real import enclosed
from nnbounds.certificate.claims import MASKED_BELOW
from nnbounds.certificate.ranges import TensorRange
from nnbounds.engine.faults import FaultWatch
from nnbounds.engine.options import Effort
from nnbounds.engine.output_sizes import Sizing, typical_size
from nnbounds.engine.pinned_run import run_pinned
from nnbounds.engine.prepared import Prepared
from nnbounds.engine.refine import run_real
from nnbounds.engine.roundoff import Roundoff
from nnbounds.engine.tensors import bits_for_bounds
from nnbounds.frontend.graph import Graph
from nnbounds.inputs.input_set import Stacked
from nnbounds.ir.matching import matched_tensors
from nnbounds.ir.program import Binding, Program, Source, Var
from nnbounds.semantics.formats import FORMATS, format_named, is_float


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
    counterpart: Source | None
    """The node that gives the same tensor on the real side. Without one, there is no error to bound."""
    typical: float | None = None
    """About the mean magnitude of the real values."""
    relative_error: float | None = None
    """About the largest error of an element, over its real magnitude or the typical one, whichever is more."""


@dataclass(frozen=True)
class Survey:
    input: int | None
    """None for a region."""
    nodes: tuple[NodeFigures, ...]
    """Those that compute floats from the input, in program order."""
    fault_path: tuple[Source, ...] = ()
    """From the first fault, along values that are not finite: to an output, or to the node that absorbs them."""
    reaches_outputs: bool = False


def survey(prepared: Prepared, feeds: Stacked, index: int | None, effort: Effort, errors: bool = True) -> Survey:
    """Without `errors`, the real meaning is not computed."""
    effort = replace(effort, backend="native")
    runnable = prepared.stacked(1)
    program, watch = runnable.program, FaultWatch(runnable.fault_rules, 1)
    results = _node_results(program)
    computed: dict[Var, np.ndarray] = {}
    non_finite: set[Var] = set()

    def keep(binding: Binding, operands: Sequence[np.ndarray], value: np.ndarray) -> None:
        watch(binding, operands, value)
        if binding.var in results:
            computed[binding.var] = value
        if is_float(binding.var.dtype) and not all_finite(value):
            non_finite.add(binding.var)

    watch.finish(program, run_pinned(prepared, feeds, effort, keep))
    fault = watch.first[0]
    path, reaches = _fault_path(program, fault.binding, non_finite) if fault else ((), False)
    return Survey(index, _measured(prepared, feeds, effort, computed, errors), path, reaches)


def recorded_survey(
    prepared: Prepared, feeds: Stacked, index: int, effort: Effort, tensors: Mapping[str, np.ndarray]
) -> Survey:
    """At those of its tensors that a runtime gave."""
    named = prepared.stacked(1).program.tensors
    computed = {named[name]: x for name, x in tensors.items() if is_float(named[name].dtype)}
    return Survey(index, _measured(prepared, feeds, replace(effort, backend="native"), computed, True))


def region_survey(graph: Graph, tensors: Sequence[TensorRange]) -> Survey:
    """The proved ranges of a region."""
    sources = {name: node.source for node in graph.nodes for name in node.outputs}
    nodes = []
    for tensor in tensors:
        if tensor.name in sources and tensor.headroom:  # which leaves masks out
            limit = format_named(tensor.format).largest
            figures = tensor.format, limit, limit / tensor.headroom, True, None, None
            nodes.append(NodeFigures(sources[tensor.name], *figures))
    return Survey(None, tuple(nodes))


def _measured(
    prepared: Prepared, feeds: Stacked, effort: Effort, computed: dict[Var, np.ndarray], errors: bool
) -> tuple[NodeFigures, ...]:
    """`computed` has the floats of some variables, and is emptied. The figures are read from the native balls."""
    program, real = prepared.stacked(1).program, prepared.stacked_real(1)
    alone = prepared.pair.is_one_program
    in_floats = {var: var for var in computed} if alone else matched_tensors(program, real.program)
    nodes: dict[Var, NodeFigures] = {}

    def measure(binding: Binding, operands: Sequence[Any], value: Any) -> None:
        if binding.var in in_floats and (var := in_floats[binding.var]) in computed:
            nodes[var] = _figures(program.definition[var], computed.pop(var), value, binding.source)

    if errors:
        run_real(real, feeds, effort, bits_for_bounds(program) + prepared.hint.extra_bits, measure)
    nodes |= {var: _range_alone(program.definition[var], floats) for var, floats in computed.items()}
    return tuple(nodes[var] for var in program.definition if var in nodes)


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


def _figures(binding: Binding, floats: np.ndarray, value: Any, counterpart: Source) -> NodeFigures:
    real = enclosed(value)
    masked = (real.balls.bounds().outward()[1] < MASKED_BELOW) & (real.kinds == FINITE)
    counted = ~(masked | (real.kinds == MINUS_INFINITY) & (floats == -np.inf))
    error = Roundoff(floats, real, floats.dtype, counted)
    bound, typical = rounded_up(error.interval[1].max(initial=0)), float(typical_size([Sizing.of(error)])[0])
    figures = replace(_range(binding, floats[counted]), error=bound, counterpart=counterpart, typical=typical)
    if bound is None or not typical:
        return figures
    with np.errstate(all="ignore"):
        shares = error.interval[1] / np.maximum(np.abs(error.estimates), typical)
    return replace(figures, relative_error=float(shares.max(initial=0, where=error.both_finite)))


def _range_alone(binding: Binding, floats: np.ndarray) -> NodeFigures:
    """With no real value to tell, whatever is far enough below zero is taken for a mask."""
    wide = floats.astype(np.float64)
    return _range(binding, wide[~(wide < MASKED_BELOW)])


def _range(binding: Binding, counted: np.ndarray) -> NodeFigures:
    format, finite = FORMATS[binding.var.dtype], np.isfinite(counted)
    largest = float(np.abs(counted[finite]).max(initial=0))
    return NodeFigures(binding.source, format.name, format.largest, largest, bool(finite.all()), None, None)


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
