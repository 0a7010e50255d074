"""`nnbounds.fix`."""

import math
import os
from collections.abc import Callable
from dataclasses import replace
from numbers import Real
from pathlib import Path

import onnx

from nnbounds.analysis.fix.margins import DEFAULT_HEADROOM
from nnbounds.analysis.fix.regions import repair_region
from nnbounds.analysis.fix.repair import repair
from nnbounds.analysis.fix.result import FixResult
from nnbounds.api.model import AnyModel, workspace_of
from nnbounds.api.tasks import claims_named, region_task, set_task
from nnbounds.arith.native import computing
from nnbounds.combinations import INPUTS, QUANTISED_MODEL, REGION, flags, require_combinable
from nnbounds.engine.options import Effort
from nnbounds.environment import contained
from nnbounds.errors import UsageError
from nnbounds.files import StrPath, require_destination, require_writable
from nnbounds.frontend.flat import flattened
from nnbounds.frontend.operators.table import QUANTISED
from nnbounds.inputs.input_reading import Inputs
from nnbounds.inputs.region_reading import Dims, Ranges
from nnbounds.semantics.formats import FLOAT64, Arithmetic, format_named
from nnbounds.semantics.kernels import PINNED


@computing(1)
def fix(
    model: AnyModel,
    inputs: Inputs | None,
    output: StrPath,
    *,
    format: str = "float16",
    kernels: str = "pinned",
    atol: float | None = None,
    rtol: float | None = None,
    headroom: float | None = None,
    accumulate: str | None = None,
    allow_absorbed: bool = False,
    tokenizer: StrPath | None = None,
    ignore_padding: bool = False,
    ranges: Ranges | None = None,
    dims: Dims | None = None,
    vnnlib: StrPath | None = None,
    budget: float | None = None,
    jobs: int | None = None,
    progress: Callable[[int], None] | None = None,
) -> FixResult:
    """Convert a model to `format`, but for the few nodes that the inputs need in float32.

    The file `output` is written only if it is proved free of faults, and within the tolerance of the real meaning of
    `model`. `inputs` are as for `certify`, or None with a region. With no tolerance, the error is kept small beside the
    outputs. Values are left room to be `headroom` times larger, by default 4, for other inputs than these.
    `kernels` may name a GPU, whose tensor cores then run the products.
    `accumulate` is the format in which the runtime adds up the converted nodes' sums.
    `allow_absorbed` accepts a fault that is proved harmless to the outputs.
    `progress(trials)` is called as the search goes on.
    """
    target = format_named(format)
    if target == FLOAT64:
        raise UsageError("fix narrows a model: choose float16, bfloat16 or float32")
    effort = Effort.using("native", jobs)
    if headroom is not None and not (isinstance(headroom, Real) and 1 <= float(headroom) < math.inf):
        raise UsageError(f"headroom must be a finite number from 1, not {headroom!r}")
    arithmetic = Arithmetic.named(None, accumulate, None, "cast")
    arithmetic = replace(arithmetic, or_wider=arithmetic.accumulate is not None)
    claims = claims_named(PINNED.name, arithmetic, atol, rtol, kernels, allow_absorbed=bool(allow_absorbed) or None)
    require_combinable(
        "fix",
        REGION if inputs is None else INPUTS,
        *claims.asked(),
        *flags(range=ranges, dim=dims, vnnlib=vnnlib, budget=budget),
        *flags(tokenizer=tokenizer, ignore_padding=bool(ignore_padding), headroom=headroom),
    )
    if not isinstance(output, str | os.PathLike):
        raise UsageError(f"the output is a path, not {type(output).__name__}")
    require_writable(output)
    workspace, proto = workspace_of(model), model if isinstance(model, onnx.ModelProto) else None
    graph = workspace.graph
    if any(node.operator in QUANTISED for node in graph.nodes):
        require_combinable("fix", QUANTISED_MODEL)
    if proto is None and graph.path is None:
        raise UsageError("this Model was loaded from a ModelProto: give fix the ModelProto itself")
    destination, tried = Path(output), contained(progress)
    require_destination(destination, *graph.files, inputs, tokenizer, vnnlib)
    with computing(effort.jobs):
        if inputs is None:
            whole = region_task(workspace, claims, ranges, dims, vnnlib, budget)
            flat = flattened(graph.feeding(whole.region.ends), proto)
            return repair_region(workspace, flat, whole, target, destination, effort, tried)
        task = set_task(workspace, claims, inputs, tokenizer, ignore_padding)
        flat = flattened(graph.feeding(name for run in task.inputs.runs for name in run.arrays), proto)
        return repair(workspace, flat, task, target, destination, effort, tried, float(headroom or DEFAULT_HEADROOM))
