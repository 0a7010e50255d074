"""How much of each quantised tensor is clipped, and how much is rounded to zero, in the float run."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from nnbounds.certificate.diagnosis import QuantisedTensor
from nnbounds.engine.options import Effort
from nnbounds.engine.pinned_run import run_pinned
from nnbounds.engine.prepared import Prepared, Workspace
from nnbounds.engine.task import Task, shards
from nnbounds.inputs.input_set import Stacked
from nnbounds.ir.patterns import quantisations
from nnbounds.ir.patterns.grids import Quantisation
from nnbounds.ir.program import Binding, Program, Source, Var

_Place = tuple[Source, str | None]
"""The node that quantises, and the name of the tensor if it has one."""


def quantised_tensors(workspace: Workspace, task: Task, effort: Effort) -> tuple[QuantisedTensor, ...]:
    """Over all the inputs. The most clipped come first, and then those with the most rounded to zero."""
    totals: dict[_Place, np.ndarray] = defaultdict(lambda: np.zeros(3, np.int64))
    for shard in shards(workspace, task):
        for place, counts in _counted(task.prepare(workspace, shard.inputs.shapes), shard.inputs, effort):
            totals[place] += counts
    found = []
    for (source, tensor), total in totals.items():
        elements, clipped, zeroed = total.tolist()
        if elements:
            shares = clipped / elements, zeroed / elements
            found.append(QuantisedTensor(source.node, source.op_type, source.module, tensor, *shares))
    return tuple(sorted(found, key=lambda one: (-one.clipped, -one.rounded_to_zero)))


def _counted(prepared: Prepared, inputs: Stacked, effort: Effort) -> Iterator[tuple[_Place, tuple[int, int, int]]]:
    program = prepared.stacked(inputs.count).program
    grids = {grid.rounded: grid for grid in quantisations(program)}
    if not grids:
        return
    read = {var for grid in grids.values() for var in (grid.value, *(grid.limits or ()))}
    values: dict[Var, np.ndarray] = {}
    counts: dict[Quantisation, tuple[int, int, int]] = {}

    def count(binding: Binding, operands: Sequence[np.ndarray], result: np.ndarray) -> None:
        if binding.var in read:
            values[binding.var] = result
        if grid := grids.get(binding.var):
            counts[grid] = _counts(values[grid.value], [values[end] for end in grid.limits or ()], result)

    run_pinned(prepared, inputs, effort, count)
    names = {var: name for name, var in program.tensors.items()}
    for grid, own in counts.items():
        yield (grid.source, _name(program, names, grid.value)), own


def _counts(value: np.ndarray, limits: Sequence[np.ndarray], rounded: np.ndarray) -> tuple[int, int, int]:
    """Of elements, of those that are clipped, and of the others that are not zero until they are rounded."""
    value = np.broadcast_to(value.astype(np.float64), rounded.shape)
    least, most = (np.asarray(end, np.float64) for end in limits or (-np.inf, np.inf))
    clipped = (value < least) | (value > most)
    zeroed = (rounded.astype(np.float64) == 0) & (value != 0) & ~clipped
    return value.size, int(clipped.sum()), int(zeroed.sum())


def _name(program: Program, names: dict[Var, str], var: Var) -> str | None:
    while var not in names and program.definition[var].op == "cast":
        var = program.definition[var].args[0]
    return names.get(var)
