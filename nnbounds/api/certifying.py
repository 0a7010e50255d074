"""`nnbounds.certify`."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, overload

from nnbounds.analysis import certify as certifying
from nnbounds.api.model import AnyModel, Constants, workspace_of
from nnbounds.api.tasks import claims_named, gates_named, region_task, set_task
from nnbounds.arith.native import computing
from nnbounds.certificate.document import Certificate
from nnbounds.certificate.region import RegionCertificate
from nnbounds.combinations import INPUTS, REGION, flags, require_combinable
from nnbounds.engine.options import MAX_BITS, Effort
from nnbounds.engine.parallel.journal import Journal, open_journal
from nnbounds.engine.task import Progress
from nnbounds.environment import contained
from nnbounds.files import StrPath
from nnbounds.inputs.input_reading import Inputs
from nnbounds.inputs.region_reading import Dims, Ranges
from nnbounds.memory import limited, size_named
from nnbounds.semantics.formats import Arithmetic


@overload
def certify(model: AnyModel, inputs: Inputs, **options: Any) -> Certificate: ...
@overload
def certify(model: AnyModel, inputs: None = None, **options: Any) -> RegionCertificate: ...
@computing(1)  # type: ignore[misc]  # the overloads leave the keywords to this signature
def certify(
    model: AnyModel,
    inputs: Inputs | None = None,
    *,
    ranges: Ranges | None = None,
    dims: Dims | None = None,
    vnnlib: StrPath | None = None,
    budget: float | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    labels: Any = None,
    tokenizer: StrPath | None = None,
    ignore_padding: bool = False,
    top_k: int | None = None,
    require: str | Sequence[str] | None = None,
    min_cosine: float | None = None,
    allow_absorbed: bool = False,
    faults_only: bool = False,
    fail_fast: bool = False,
    report: StrPath | Sequence[StrPath] | None = None,
    explain: bool = False,
    reference: AnyModel | None = None,
    format: str | None = None,
    kernels: str = "pinned",
    profile: StrPath = "pinned",
    accumulate: str | None = None,
    keep_float32: str | None = None,
    constants: Constants = "cast",
    backend: str = "native",
    jobs: int | None = None,
    max_bits: int = MAX_BITS,
    max_memory: int | str | None = None,
    scheduler: str | None = None,
    resume: StrPath | Journal | None = None,
    progress: Progress | None = None,
) -> Certificate | RegionCertificate:
    """Prove or refute that no input meets a fault, and that every error is within atol + rtol × |real|.

    `inputs` is a file, arrays by name whose axis 0 counts the inputs, or a sequence of feeds.
    With `tokenizer`, the path of a tokenizer.json, it is a text file or a sequence of strings.
    Without `inputs`, the claims are about every point of the region that `ranges`, `dims` and `vnnlib` describe.
    `labels` is a file or an array. `progress(done, total)` is called as inputs are finished.
    `require` names the decisions that must be the real ones: "argmax", "top-k" or both. `min_cosine` is the least
    cosine between a row of an output and the real row. `allow_absorbed` accepts faults that are proved harmless.
    `faults_only` claims no bound, and so skips the real meaning. `fail_fast` stops at the first refuted input.
    `report` names files to write, ending in .html, .md, .xml or .csv.
    `explain` adds to the diagnosis where the difference from the real side enters, and what quantisation clips.
    `reference` is a model to take the real meaning from. `resume` is a file that keeps finished work, to go on from.
    `max_memory` limits this whole process, in bytes or as "4GB". Work is cut to fit it, or refused.
    Options that do not go together raise a `UsageError` at once: docs/combinations.md lists them.
    """
    arithmetic = Arithmetic.named(format, accumulate, keep_float32, constants)
    switches = {"faults_only": bool(faults_only) or None, "allow_absorbed": bool(allow_absorbed) or None}
    claims = claims_named(
        profile, arithmetic, atol, rtol, kernels, **gates_named(top_k, require, min_cosine), **switches
    )
    require_combinable(
        REGION if inputs is None else INPUTS,
        *claims.asked(),
        *flags(range=ranges, dim=dims, vnnlib=vnnlib, budget=budget, labels=labels, tokenizer=tokenizer),
        *flags(reference=reference, resume=resume, ignore_padding=bool(ignore_padding), explain=bool(explain)),
    )
    effort, progress = Effort.using(backend, jobs, max_bits, scheduler), contained(progress)
    effort = replace(effort, max_memory=None if max_memory is None else size_named(max_memory))
    if report:
        from nnbounds.api import reporting  # its templates and derivatives are slow to import

        reports = reporting.report_paths(report)
    with limited(effort.max_memory):
        workspace, real = workspace_of(model), None if reference is None else workspace_of(reference)
    if inputs is None:
        from nnbounds.analysis.regions.certify import certify_region  # slow to import, and seldom needed

        with limited(effort.max_memory):
            posed = region_task(workspace, claims, ranges, dims, vnnlib, budget)
            posed = replace(posed, reference=real, fail_fast=bool(fail_fast))
            region = certify_region(workspace, posed, effort, progress)
            if report:
                reporting.report_on_region(reports, region, workspace, posed, effort)
        return region
    opening = nullcontext(resume) if isinstance(resume, Journal | None) else open_journal(Path(resume))
    with computing(effort.jobs), limited(effort.max_memory), opening as journal:
        task = set_task(workspace, claims, inputs, tokenizer, ignore_padding, labels, real)
        certificate = certifying.certify(workspace, task, effort, progress, journal, fail_fast)
        if explain:
            from nnbounds.analysis.explain import explained  # its derivatives are slow to import

            certificate = explained(certificate, workspace, task, effort)
        if report:
            reporting.report_on_inputs(reports, certificate, workspace, task, effort)
    return certificate
