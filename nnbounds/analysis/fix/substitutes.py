"""Safe values for the constants that a format cannot hold.

Only masks and single tiny numbers are replaced, and only if the float32 run shows that it does no harm.
Any other such constant is a number that the model needs, so its readers are kept.
"""

from collections.abc import Mapping

import numpy as np

from nnbounds.analysis.fix.network import Network
from nnbounds.analysis.fix.trials import Trials
from nnbounds.arith import floats
from nnbounds.engine.prepared import Workspace
from nnbounds.frontend.mixed import fill_value, is_float_in
from nnbounds.ir.patterns import possible_masks
from nnbounds.semantics.formats import FORMATS, Arithmetic, Format


def rounded(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """As the pinned run rounds them."""
    return floats.unary("round", FORMATS[dtype], values.astype(np.float64)).astype(dtype)


def constants_of(network: Network) -> dict[str, np.ndarray]:
    """The float constants that free nodes hold, by tensor."""
    filling = (node for node in network.nodes.values() if node.source.op_type == "ConstantOfShape")
    every = {**network.flat.graph.weights, **{node.outputs[0]: fill_value(node) for node in filling}}
    return {name: x for name, x in every.items() if is_float_in(network.dtypes, name) and network.around(name)}


def safe_substitutes(network: Network, trials: Trials) -> dict[str, np.ndarray]:
    """In the stored types, with values that the format holds."""
    format, masks = network.format, _masks(network, trials)
    proposed = {}
    for name, value in constants_of(network).items():
        if name in masks and (mask := _smaller_mask(value, format)) is not None:
            proposed[name] = mask
        elif value.size == 1 and 0 < abs(float(value.item())) <= format.smallest_subnormal / 2:
            proposed[name] = (np.sign(value.astype(np.float64)) * format.smallest_subnormal).astype(value.dtype)
    return _harmless(network, trials, {}, {name: np.asarray(value) for name, value in proposed.items()})


def _smaller_mask(value: np.ndarray, format: Format) -> np.ndarray | None:
    """About a quarter of the format's lowest value, so that two masks and a score can be added without overflow."""
    wide = value.astype(np.float64)
    low = np.isfinite(wide) & (wide <= -format.largest)
    return np.where(low, -(2.0 ** (format.max_exponent - 1)), wide).astype(value.dtype) if low.any() else None


def _masks(network: Network, trials: Trials) -> set[str]:
    """The names of the tensors that may be masks, for any of the inputs' shapes."""
    found = set()
    workspace = Workspace(network.flat.graph)
    for shapes in {shard.inputs.shapes for shard in trials.shards}:
        program = workspace.prepare(shapes, Arithmetic()).program
        masks = possible_masks(program)
        found |= {name for name, var in program.tensors.items() if var in masks}
    return found


def _harmless(
    network: Network, trials: Trials, accepted: Mapping[str, np.ndarray], proposed: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """`accepted`, and as many of `proposed` as halving finds."""
    if not proposed:
        return dict(accepted)
    changed, unchanged = (network.variant(network.free, given).graph for given in ({**accepted, **proposed}, {}))
    if trials.no_worse(changed, unchanged, network.format.unit_roundoff) and trials.failure(changed) is None:
        return {**accepted, **proposed}
    items = list(proposed.items())
    for half in (items[: len(items) // 2], items[len(items) // 2 :]) if len(items) > 1 else ():
        accepted = _harmless(network, trials, accepted, dict(half))
    return dict(accepted)
