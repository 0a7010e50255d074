"""Finding the tensors of an export that stand for what a PyTorch module's submodules took and gave.

An exporter fuses, shares and renames steps, so a node's name alone does not tell. The values do: each tensor that
leaves a submodule is paired with the nearest recorded one of its shape. The pairing only chooses what `compare` judges.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from nnbounds.frontend.graph import Graph
from nnbounds.frontend.pytorch import Passed
from nnbounds.inputs.arrays import as_array
from nnbounds.ir.program import Program
from nnbounds.semantics.formats import FORMATS

_SAMPLED = 1021
_NEAR = 2.0**-7


def boundaries(graph: Graph, program: Program) -> list[str]:
    """In order, the inner float tensors that depend on the inputs, and go from one submodule to another."""
    made = {name: node.source.module for node in graph.nodes for name in node.outputs}
    crossing = {name for node in graph.nodes for name in node.inputs if made.get(name) != node.source.module}
    floats = {name for name, var in program.tensors.items() if var in program.varying and var.dtype in FORMATS}
    return [name for name in made if name in crossing and name in floats and name not in graph.outputs]


def counterparts(
    program: Program, values: Mapping[str, np.ndarray], outputs: Mapping[str, np.ndarray], passed: Sequence[Passed]
) -> dict[str, np.ndarray]:
    """`values` has the export's run of its boundaries and outputs, in order, and `outputs` the module's.

    A tensor with nothing near it is paired with its own submodule's result only if nothing after it is near either.
    That is where the two part ways, so nothing later is paired.
    """
    samples = [(one, _sample(as_array(one.tensor))) for one in passed]

    def nearest(name: str, own: bool) -> tuple[float, Passed | None]:
        sample, module = _sample(values[name]), program.definition[program.tensors[name]].source.module
        alike = [(one, other) for one, other in samples if tuple(one.tensor.shape) == values[name].shape]
        if own:
            alike = [(one, other) for one, other in alike if one.leaving and one.module == module]
        distances = [(_distance(sample, other), one) for one, other in alike]
        return min(distances, key=lambda pair: pair[0], default=(np.inf, None))

    def is_near(name: str, distance: float) -> bool:
        format = FORMATS.get(values[name].dtype)
        return distance <= max(_NEAR, 16 * format.unit_roundoff if format else 0)

    found = {name: nearest(name, own=False) for name in values if name not in outputs}
    ends = {n: _distance(_sample(values[n]), _sample(x)) for n, x in outputs.items() if x.shape == values[n].shape}
    near = {
        name for name, distance in (ends | {n: d for n, (d, _) in found.items()}).items() if is_near(name, distance)
    }
    before_near = program.ancestors(program.tensors[name] for name in near)
    paired, after_parting = {}, set()
    for name, (_, one) in found.items():
        var = program.tensors[name]
        if name not in near:
            one = None if var in before_near or var in after_parting else nearest(name, own=True)[1]
            after_parting |= program.descendants([var]) if one else set()
        if one:
            paired[name] = as_array(one.tensor)
    return paired


def _sample(x: np.ndarray) -> np.ndarray:
    return x.flat[np.linspace(0, x.size - 1, min(x.size, _SAMPLED)).astype(int)].astype(np.float64)


def _distance(own: np.ndarray, other: np.ndarray) -> float:
    """The mean difference, each relative to the element and to the median, so that no mask or outlier hides it."""
    with np.errstate(all="ignore"):
        sizes = np.abs(own[np.isfinite(own) & (own != 0)])
        relative = np.abs(own - other) / (np.abs(own) + (np.median(sizes) if sizes.size else 0))
    same = (own == other) | (np.isnan(own) & np.isnan(other))
    return float(np.where(same, 0, np.fmin(relative, 1)).sum() / max(own.size, 1))
