"""`nnbounds.certify` for a region."""

from __future__ import annotations

import math
from numbers import Real

from nnbounds.analysis.regions import certify as certifying
from nnbounds.arith.native import computing
from nnbounds.certificate.claims import Tolerance
from nnbounds.certificate.region import RegionCertificate
from nnbounds.engine.options import Effort
from nnbounds.engine.prepared import Workspace
from nnbounds.engine.task import Progress
from nnbounds.errors import UsageError
from nnbounds.files import StrPath
from nnbounds.inputs.region_reading import Dims, Ranges, read_region
from nnbounds.semantics.formats import Arithmetic
from nnbounds.semantics.kernels import PINNED, Kernels
from nnbounds.semantics.profiles import Profile

BUDGET = 5.0


def certify_region(
    workspace: Workspace,
    ranges: Ranges | None,
    dims: Dims | None = None,
    vnnlib: StrPath | None = None,
    budget: float | None = None,
    *,
    arithmetic: Arithmetic,
    profile: Kernels | Profile = PINNED,
    tolerance: Tolerance | None = None,
    effort: Effort,
    progress: Progress | None = None,
) -> RegionCertificate:
    """`arithmetic` already has the profile applied to it."""
    seconds = budget_seconds(budget)
    with computing(effort.jobs):
        region = read_region(workspace.graph, ranges, dims, vnnlib)
    task = certifying.RegionTask(region, arithmetic, tolerance, profile, seconds)
    return certifying.certify_region(workspace, task, effort, progress)


def budget_seconds(budget: float | None) -> float:
    if budget is not None and not (isinstance(budget, Real) and 0 <= float(budget) < math.inf):
        raise UsageError(f"budget must be a number of seconds that is not negative, not {budget!r}")
    return BUDGET if budget is None else float(budget)
