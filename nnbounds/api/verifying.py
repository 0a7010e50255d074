"""`nnbounds.verify`."""

import math
import os
from collections.abc import Mapping
from decimal import Decimal
from fractions import Fraction
from numbers import Integral, Rational, Real
from pathlib import Path
from typing import Any

import numpy as np

from nnbounds.analysis.verify import verify as verifying
from nnbounds.analysis.verify.problem import PropertyTask
from nnbounds.api.model import AnyModel, Constants, workspace_of
from nnbounds.api.tasks import claims_or_reals
from nnbounds.arith.native import computing
from nnbounds.certificate.claims import Claims
from nnbounds.certificate.properties import REAL, PropertyCertificate
from nnbounds.combinations import INNER_RANGE, require_combinable
from nnbounds.engine.options import Effort
from nnbounds.engine.pinned_run import run_pinned
from nnbounds.engine.prepared import Workspace
from nnbounds.engine.runtimes.deployed import with_runtime
from nnbounds.engine.task import Progress, prepare_pair
from nnbounds.environment import contained
from nnbounds.errors import InputError, UsageError
from nnbounds.files import StrPath, replacing, require_destination
from nnbounds.frontend.cutting import cut_at
from nnbounds.inputs.feeds import quoted
from nnbounds.inputs.input_reading import Inputs, read_inputs
from nnbounds.inputs.input_set import Stacked
from nnbounds.inputs.properties import Lead, Property
from nnbounds.inputs.property_reading import lead_around, lead_over_ranges, read_vnnlib_property
from nnbounds.inputs.region_reading import Dims, Ranges
from nnbounds.report.vnnlib_result import result_text
from nnbounds.semantics.formats import Arithmetic

BUDGET = 60.0


@computing(1)
def verify(
    model: AnyModel,
    property: StrPath | None = None,
    *,
    around: Inputs | None = None,
    epsilon: float | None = None,
    label: int | None = None,
    margin: float | None = None,
    ranges: Ranges | None = None,
    dims: Dims | None = None,
    profile: StrPath = "pinned",
    budget: float | None = None,
    result: StrPath | None = None,
    format: str | None = None,
    kernels: str = "pinned",
    accumulate: str | None = None,
    keep_float32: str | None = None,
    constants: Constants = "cast",
    jobs: int | None = None,
    progress: Progress | None = None,
) -> PropertyCertificate:
    """Prove or refute a property of the outputs, in floats or with `profile="real"` in the reals, in `budget` seconds.

    `property` is a VNN-LIB file, and `result` a file for the answer in VNN-COMP's form. Without one, the claim is that
    the class `label` is above every other, by `margin` if that is given. It is made for every point within `epsilon`
    of the inputs `around`, where `label` is by default each one's own class, or else for every point of `ranges`.
    A GPU's `kernels` need inputs that are few enough to run each.
    """
    budget = BUDGET if budget is None else float(_exact("budget", budget))
    claims, real = claims_or_reals(profile, Arithmetic.named(format, accumulate, keep_float32, constants), kernels)
    if claims.float_side.name == REAL:
        raise UsageError(f"a profile cannot be named {REAL!r}")
    effort, workspace, notes = Effort.using("native", jobs), workspace_of(model), []
    if not isinstance(ranges, Mapping | None) or not isinstance(dims, Mapping | None):
        raise UsageError("ranges and dims must be mappings by name")
    graph = cut_at(workspace.graph, ranges or ())
    if inner := [name for name in graph.inputs if name not in workspace.graph.inputs]:
        require_combinable(INNER_RANGE, *claims.asked())
        notes.append(f"tensor {quoted(inner)} is taken as an input: no input of the model need give all its values")
        workspace = Workspace(graph)
    claims = with_runtime(workspace, claims)
    asked = {"around": around, "epsilon": epsilon, "label": label, "margin": margin}
    if property is not None:
        if given := [name for name, value in asked.items() if value is not None]:
            raise UsageError(f"give a VNN-LIB file or {given[0]}, not both")
        if not isinstance(property, str | os.PathLike):
            raise UsageError(f"a property is the path of a VNN-LIB file, not {type(property).__name__}")
        if result is not None:
            require_destination(result, property, *graph.files)
        file = read_vnnlib_property(graph, Path(property), ranges, dims)
        stated, assumed = file.property, file.notes
    elif result is not None:
        raise UsageError("a result file answers a VNN-LIB file, and none was given")
    elif around is not None or epsilon is not None:
        if around is None or epsilon is None or dims:
            raise UsageError("around and epsilon go together, and take their sizes from those inputs")
        stated, assumed = _balls(
            workspace, claims, effort, around, _exact("epsilon", epsilon), ranges, _lead(label, margin)
        )
    elif label is None and margin is None:
        raise UsageError("there is nothing to verify: give a VNN-LIB file, around and epsilon, a label, or a margin")
    else:
        stated, assumed = lead_over_ranges(graph, ranges, dims, _lead(label, margin))
    task = PropertyTask(stated, claims, real, budget, (*notes, *assumed))
    certificate = verifying.verify(workspace, task, effort, contained(progress))
    if result is not None:
        with replacing(result) as stream:
            stream.write(result_text(certificate, file).encode())
    return certificate


def _exact(name: str, number: Any) -> Fraction:
    """A float stands for its shortest decimal, so 0.1 is one tenth."""
    if isinstance(number, bool) or not (isinstance(number, Real | Decimal) and math.isfinite(number) and number >= 0):  # type: ignore[operator]
        raise UsageError(f"{name} must be a finite number that is not negative, not {number!r}")
    return Fraction(number) if isinstance(number, Rational | Decimal) else Fraction(repr(float(number)))


def _lead(label: Any, margin: Any) -> Lead:
    if label is not None and not (isinstance(label, Integral) and int(label) >= 0):
        raise UsageError(f"label must be a whole number from 0, not {label!r}")
    return Lead(None if label is None else int(label), None if margin is None else _exact("margin", margin))


def _balls(
    workspace: Workspace,
    claims: Claims,
    effort: Effort,
    around: Inputs,
    radius: Fraction,
    ranges: Ranges | None,
    lead: Lead,
) -> tuple[Property, tuple[str, ...]]:
    """Without a label, each ball takes the class that the kernels' run gives its centre."""
    inputs = read_inputs(workspace.graph, around)
    if len({run.shapes for run in inputs.runs}) > 1:
        raise InputError("the inputs to verify around must have one shape")
    centres, leads = Stacked.of(list(inputs)), [lead] * len(inputs)
    if lead.label is None:
        prepared, first = prepare_pair(workspace, None, centres.shapes, claims), workspace.graph.outputs[0]
        scores = (run_pinned(prepared, centres.take(np.array([at])), effort)[first] for at in range(centres.count))
        leads = [Lead(int(x.argmax()) if x.size else 0, lead.margin) for x in scores]
    return lead_around(workspace.graph, centres, radius, ranges, leads), inputs.notes
