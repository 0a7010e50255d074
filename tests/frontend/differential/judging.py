"""Holding nnbounds to the other opinions on one drawn node.

Its pinned run must agree with each of them, or warn, or find a fault. Where they all agree, it must do as they do.
"""

import re
from dataclasses import dataclass

import ml_dtypes
import numpy as np

import nnbounds
from nnbounds.api.model import workspace_of
from nnbounds.arith.native import computing
from nnbounds.engine.options import Effort
from nnbounds.engine.pinned_run import handed_over, run_watched
from nnbounds.inputs.input_set import Stacked
from nnbounds.semantics.formats import Arithmetic, is_float
from tests.frontend.differential import quantised_recipes  # noqa: F401  (it adds to RECIPES)
from tests.frontend.differential.drawing import Draw
from tests.frontend.differential.excuses import AGAINST_ALL, REFUSALS, TO_ONE_STEP, excuse
from tests.frontend.differential.opinions import OPINIONS
from tests.frontend.differential.recipes import RECIPES, elementwise


@dataclass(frozen=True)
class Verdict:
    outcome: str
    """`agreed`, `warned`, `fault`, `excused`, `refused`, `unheard` if no other gave values, or `wrong`."""
    detail: str = ""


def drawn(name, seed, schema=None):
    draw = Draw(name, seed, schema)
    RECIPES.get(name, elementwise)(draw)
    return draw


def judged(draw):
    model, feeds = draw.model(), draw.feeds
    heard = {name: found for name, opinion in OPINIONS.items() if (found := opinion(model, feeds)) is not None}
    valued = {name: found for name, found in heard.items() if name != "inference"}
    try:
        ours, faulty, warnings = _pinned_run(model, feeds)
    except (nnbounds.ModelError, nnbounds.InputError) as error:
        runs = "onnxruntime" in heard and (len(valued) > 1 or not draw.schema.standard)
        stated = any(re.search(message, str(error)) for message in REFUSALS)
        return Verdict("wrong", f"refused: {error}") if runs and not stated else Verdict("refused")
    differing = {name: why for name, found in heard.items() if (why := _difference(draw, ours, found))}
    if not differing:
        return Verdict("agreed" if valued else "unheard")
    unexcused = {name: why for name, why in differing.items() if not excuse(name, draw)}
    if not unexcused:
        return Verdict("excused")
    if (warnings or faulty) and (draw.schema.name in AGAINST_ALL or not _outvoted(draw, valued, unexcused)):
        return Verdict("warned" if warnings else "fault")
    agreeing = ", ".join(name for name in heard if name not in differing) or "none"
    return Verdict("wrong", "; ".join(f"{name}: {why}" for name, why in unexcused.items()) + f" (agreeing: {agreeing})")


def _outvoted(draw, valued, differing):
    """Whether several others gave values, all the same, and not ours."""
    if len(valued) < 2 or not valued.keys() <= differing.keys():
        return False
    first, *others = valued.values()
    return not any(_difference(draw, first, other) for other in others)


def _pinned_run(model, feeds):
    inputs = Stacked.of([feeds])
    with computing(1):
        prepared = workspace_of(model).prepare(inputs.shapes, Arithmetic())
        run = run_watched(prepared, inputs, Effort.using("native", 1))
    outputs = [x[0, ...] for x in handed_over(prepared.program, run.outputs).values()]
    stored_nan = any(np.isnan(x).any() for x in _floats(model))
    return outputs, bool(run.faults[0]) or stored_nan, run.warnings


def _floats(model):
    return [x for x in workspace_of(model).graph.weights.values() if is_float(x.dtype)]


def _difference(draw, ours, theirs):
    if len(ours) != len(theirs):
        return f"{len(theirs)} outputs, not {len(ours)}"
    for at, (mine, other) in enumerate(zip(ours, theirs, strict=True)):
        dtype, shape = other if isinstance(other, tuple) else (other.dtype, list(other.shape))
        fits = len(shape) == mine.ndim and all(size in (None, own) for size, own in zip(shape, mine.shape, strict=True))
        if dtype != mine.dtype or not fits:
            return f"output {at} is {dtype}{shape}, not {mine.dtype}{list(mine.shape)}"
        if not isinstance(other, tuple) and (apart := ~_close(draw, mine, other)).any():
            place = tuple(np.argwhere(apart)[0].tolist())
            return f"output {at} has {other[place]} at {list(place)}, not {mine[place]}"
    return None


def _close(draw, x, y):
    """Within the round-off of the narrowest format in the node. The others' functions have absolute errors too."""
    if not is_float(x.dtype):
        return np.asarray(np.abs(x.astype(np.int64) - y) <= 1 if draw.schema.name in TO_ONE_STEP else x == y)
    formats = [x.dtype, np.float32, *(operand.dtype for operand in draw.operands.values() if is_float(operand.dtype))]
    formats += [ml_dtypes.bfloat16] * ("softmax_precision" in draw.attributes)
    tolerance = max(2e-5, *(4 * float(ml_dtypes.finfo(dtype).eps) for dtype in formats))
    with np.errstate(all="ignore"):
        x, y = x.astype(np.float64), y.astype(np.float64)
        moderate = np.abs(x[np.abs(x) < 1e3]).max(initial=1)
        return np.asarray(np.isclose(x, y, rtol=tolerance, atol=tolerance * moderate, equal_nan=True))
