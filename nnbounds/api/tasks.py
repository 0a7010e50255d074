"""From the keywords that several functions share to the engine's claims and tasks."""

import math
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

from nnbounds.certificate.claims import Claims, Tolerance
from nnbounds.certificate.padding import find_padding
from nnbounds.certificate.properties import REAL
from nnbounds.combinations import EXACT, PROFILE, flags, require_combinable
from nnbounds.engine.prepared import Workspace
from nnbounds.engine.runtimes.deployed import with_runtime
from nnbounds.engine.task import RegionTask, Task, real_model
from nnbounds.errors import UsageError
from nnbounds.files import StrPath
from nnbounds.frontend.flags import flags_of
from nnbounds.inputs.input_reading import Inputs, read_inputs
from nnbounds.inputs.labels import read_labels
from nnbounds.inputs.region_reading import Dims, Ranges, read_region
from nnbounds.semantics.float_side import family_of, float_side_named
from nnbounds.semantics.formats import Arithmetic
from nnbounds.semantics.kernels import PINNED, Kernels, kernels_named
from nnbounds.semantics.profiles import Profile

BUDGET = 5.0


def claims_named(
    profile: StrPath | Profile,
    arithmetic: Arithmetic,
    atol: float | None = None,
    rtol: float | None = None,
    kernels: str | Kernels = PINNED,
    **others: Any,
) -> Claims:
    """`others` are fields of `Claims`."""
    side, chosen = float_side_named(profile), kernels_named(kernels)
    if chosen != PINNED and side != PINNED:
        require_combinable("--kernels", PROFILE)
    if chosen == PINNED:
        arithmetic = family_of(side).applied_to(arithmetic)
    else:
        side = chosen
    limits = {name: limit for name, limit in (("atol", atol), ("rtol", rtol)) if limit is not None}
    return Claims(side, arithmetic, Tolerance(**limits) if limits else None, **others)


def claims_or_reals(profile: StrPath, arithmetic: Arithmetic, kernels: str) -> tuple[Claims, bool]:
    """For the jobs in which the profile "real" is the exact meaning. The flag says whether it is."""
    if profile != REAL:
        return claims_named(profile, arithmetic, kernels=kernels), False
    require_combinable(EXACT, *arithmetic.asked(), *flags(kernels=kernels_named(kernels) != PINNED))
    return Claims(), True


def gates_named(top_k: int | None, require: str | Sequence[str] | None, min_cosine: float | None) -> dict[str, Any]:
    """As fields of `Claims`. `require` is a list of names, or one string with commas."""
    names = require.split(",") if isinstance(require, str) else () if require is None else require
    if not (isinstance(names, list | tuple | set) and all(isinstance(name, str) for name in names)):
        raise UsageError(f"require is 'argmax', 'top-k' or both, not {require!r}")
    gates = sorted({name.strip().replace("_", "-") for name in names})
    return {"top_k": top_k, "require": tuple(gates) or None, "min_cosine": min_cosine}


def set_task(
    workspace: Workspace,
    claims: Claims,
    inputs: Inputs,
    tokenizer: StrPath | None,
    ignore_padding: bool = False,
    labels: Any = None,
    reference: Workspace | None = None,
) -> Task:
    real = real_model(workspace, reference)
    classes = None if labels is None else read_labels(labels)
    input_set = read_inputs(real, inputs, tokenizer).apart(flags_of(workspace.graph))
    padding = find_padding(workspace.graph, *(run.shapes for run in input_set.runs)) if ignore_padding else None
    return Task(input_set, with_runtime(workspace, replace(claims, padding=padding)), classes, reference)


def region_task(
    workspace: Workspace,
    claims: Claims,
    ranges: Ranges | None,
    dims: Dims | None,
    vnnlib: StrPath | None,
    budget: float | None,
) -> RegionTask:
    if budget is not None and not (isinstance(budget, Real) and 0 <= float(budget) < math.inf):
        raise UsageError(f"budget must be a number of seconds that is not negative, not {budget!r}")
    region = read_region(workspace.graph, ranges, dims, vnnlib)
    return RegionTask(region, with_runtime(workspace, claims), BUDGET if budget is None else float(budget))
