"""Enclosures of derivatives of the real meaning."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nnbounds.arith import reals
from nnbounds.arith.enclosure import Enclosure
from nnbounds.arith.kinds import FINITE, UNKNOWN
from nnbounds.arith.reals import Reals
from nnbounds.engine.options import Effort
from nnbounds.engine.prepared import Prepared, Workspace, lower_with_structure
from nnbounds.engine.refine import run_real, width_exponents
from nnbounds.engine.roundoff import largest_magnitude
from nnbounds.engine.tensors import RELATIVE_WIDTH_BITS
from nnbounds.errors import UsageError
from nnbounds.frontend.importer import import_program
from nnbounds.inputs.feeds import converted
from nnbounds.inputs.input_set import Stacked
from nnbounds.ir.differentiate import differentiate
from nnbounds.ir.program import Binding, Program, Var
from nnbounds.semantics.formats import FLOAT64, Arithmetic, is_float

# No ONNX name that a runtime can pass holds a NUL.
_SEED, _SHARE, _VALUE = "\0seed", "\0share", "\0value"
_FIRST_BITS = 128


def gradients(
    workspace: Workspace, feeds: Stacked, of: str | None, weights: Any, tensors: Sequence[str] | None, effort: Effort
) -> dict[str, Enclosure]:
    """The derivatives of Σ weights × `of` by each of `tensors`, for one input.

    The defaults are the first output, weights of 1, and the float inputs.
    """
    graph = workspace.graph
    of = graph.outputs[0] if of is None else of
    if tensors is None:
        tensors = [name for name, declared in graph.inputs.items() if is_float(declared.dtype)]
    if not tensors:
        raise UsageError("there is no float input to differentiate by: name float tensors with `tensors`")
    imported = import_program(graph, feeds.shapes)
    for name in (of, *tensors):
        if name not in imported.tensors:
            raise UsageError(f"the model has no tensor {name!r}")
    program = _set_apart(imported.returning({name: imported.tensors[name] for name in (of, *tensors)}), tensors)
    moving = program.descendants(program.outputs[name] for name in tensors)
    forward, _ = lower_with_structure(program, Arithmetic(), moving=moving)
    for name, var in forward.outputs.items():
        if not is_float(var.dtype):
            raise UsageError(f"tensor {name!r} is {var}, and only floats have derivatives")
    target = forward.outputs[of]
    backward = differentiate(forward, {_SEED: target}, {name: forward.outputs[name] for name in tensors}, _SHARE)
    bindings = tuple(dict.fromkeys((*forward.bindings, *backward.bindings)))
    both = Program(bindings, {**backward.outputs, _VALUE: target}, {})
    return _enclosures(Prepared(both, ()), feeds, _seed(weights, target), effort)


def _set_apart(program: Program, names: Sequence[str]) -> Program:
    """Each of these outputs becomes a copy, which is what the other nodes read.

    Its adjoint is then its own, even if lowering makes it the very variable that it was cast from, or if the node
    that gives it goes on to use it.
    """
    copies = {var: Var(var.dtype, var.shape) for var in (program.outputs[name] for name in names)}
    bindings = []
    for binding in program.bindings:
        args = (x if program.definition[x].source is binding.source else copies.get(x, x) for x in binding.args)
        bindings.append(replace(binding, args=tuple(args)))
        if var := copies.get(binding.var):
            bindings.append(Binding(var, "reshape", (binding.var,), {"shape": var.shape}, binding.source))
    return Program(tuple(bindings), {name: copies.get(var, var) for name, var in program.outputs.items()}, {})


def _seed(weights: Any, target: Var) -> np.ndarray:
    seed = converted("weights", 1 if weights is None else weights, FLOAT64.dtype)
    if not np.isfinite(seed).all():
        raise UsageError("weights must be finite")
    try:
        return np.array(np.broadcast_to(seed, target.sizes))[None]
    except ValueError:
        raise UsageError(f"weights of shape {list(seed.shape)} do not broadcast to {target}") from None


def _enclosures(prepared: Prepared, feeds: Stacked, seed: np.ndarray, effort: Effort) -> dict[str, Enclosure]:
    """Doubles the precision while that narrows an element that is too wide. At a kink it does not."""
    any_share: Any = reals.hull(Reals.exactly(np.zeros(1)), Reals.exactly(np.ones(1)), 2)
    inputs = Stacked(1, {**feeds.arrays, _SEED: seed, _SHARE: any_share})
    bits, before = _FIRST_BITS, dict[str, np.ndarray]()
    while True:
        outputs = dict(run_real(prepared.stacked(1), inputs, effort, bits).outputs)
        kinds = outputs.pop(_VALUE).kinds[seed != 0]
        excess = {name: _excess_bits(real) for name, real in outputs.items()}
        improvable = ((x > 0) & ((x == np.inf) | (x < before.get(name, np.inf) - 1)) for name, x in excess.items())
        if bits >= effort.max_bits or not ((kinds == UNKNOWN).any() or any(x.any() for x in improvable)):
            break
        bits, before = 2 * bits, excess
    enclosures = {}
    for name, real in outputs.items():
        # The chain rule can meet 0/0 where a derivative exists, and says nothing where the value is not finite.
        silent = (real.kinds != FINITE) | (kinds != FINITE).any()
        real = real.marked(silent, UNKNOWN)
        tight = not (silent.any() or (excess[name] > 0).any())
        enclosures[name] = Enclosure(Reals(real.balls[0], real.kinds[0, ...]), tight)
    return enclosures


def _excess_bits(real: Reals) -> np.ndarray:
    """As `refine.missing_bits`, for each element, against 2^-41 of the largest magnitude."""
    allowed = np.log2(largest_magnitude(real, FLOAT64)[0][0]) - RELATIVE_WIDTH_BITS - 1
    return np.asarray(width_exponents(real) - allowed)
