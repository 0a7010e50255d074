"""`nnbounds.check`, `nnbounds.export` and `nnbounds.obligations`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import onnx

from nnbounds.api.model import Model, workspace_of
from nnbounds.arith.native import computing
from nnbounds.certificate.document import Certificate
from nnbounds.certificate.region import RegionCertificate, load_either
from nnbounds.engine.options import Effort
from nnbounds.engine.parallel.cluster import map_on_cluster
from nnbounds.environment import contained
from nnbounds.errors import UsageError
from nnbounds.files import StrPath
from nnbounds.frontend.graph import Graph
from nnbounds.inputs.input_reading import Inputs
from nnbounds.proof import checking, exporting
from nnbounds.proof.common.findings import Obligation
from nnbounds.proof.common.subject import Sources, read_certificate
from nnbounds.proof.result import CheckResult

AnyModel = Model | StrPath | onnx.ModelProto
AnyCertificate = Certificate | RegionCertificate

REGION_LANGUAGES = ("gappa", "fpcore")


@computing(1)
def check(
    certificate: AnyCertificate | StrPath,
    checker: str | None = None,
    *,
    sample: int | None = None,
    model: AnyModel | None = None,
    inputs: Inputs | None = None,
    labels: Any = None,
    tokenizer: StrPath | None = None,
    reference: AnyModel | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    timeout: float | None = None,
    progress: checking.Progress | None = None,
) -> CheckResult:
    """Verify every claim with "z3", "coq" or "arb". By default Z3 is used where it is affordable, and else Arb.

    The result is true if the certificate is accepted. With `sample`, or after `timeout` seconds, inputs that were not
    checked leave it `unknown`. `model`, `inputs`, `labels`, `tokenizer` and `reference` stand in for files that have
    moved.
    """
    effort = Effort.using("native", jobs, scheduler=scheduler)
    mapper = partial(map_on_cluster, address=effort.scheduler) if effort.scheduler else None
    plan = checking.CheckOptions(checker, sample, effort.jobs, timeout, mapper)
    read, sources = _read(certificate), replace(_sources(model, inputs, labels, tokenizer), reference=_graph(reference))
    if isinstance(read, RegionCertificate):
        from nnbounds.proof.ranges import checking as region_checking  # Z3 is slow to import

        return region_checking.check(read, sources, plan, contained(progress))
    return checking.check(read, sources, plan, contained(progress))


@computing(1)
def obligations(
    certificate: AnyCertificate | StrPath,
    to: str = "smtlib",
    *,
    sample: int | None = None,
    model: AnyModel | None = None,
    inputs: Inputs | None = None,
    labels: Any = None,
    tokenizer: StrPath | None = None,
) -> Iterator[Obligation]:
    """Walk the proof obligations without writing them. Each has `file`, `text`, `claim`, `input` and `node`."""
    read, sources = _read(certificate, to), _sources(model, inputs, labels, tokenizer)
    if isinstance(read, RegionCertificate):
        return _each_computed(_region_obligations(read, sources, to, sample))
    return _each_computed(exporting.obligations(read, sources, to, sample))


def _each_computed(lazy: Iterator[Obligation]) -> Iterator[Obligation]:
    """Between one and the next, the caller has its own floating-point environment."""
    while True:
        with computing(1):
            obligation = next(lazy, None)
        if obligation is None:
            return
        yield obligation


@computing(1)
def export(
    certificate: AnyCertificate | StrPath,
    folder: StrPath,
    to: str = "smtlib",
    *,
    sample: int | None = None,
    model: AnyModel | None = None,
    inputs: Inputs | None = None,
    labels: Any = None,
    tokenizer: StrPath | None = None,
    progress: checking.Progress | None = None,
) -> dict[str, Any]:
    """Write the proof obligations and index.json, and give that index. A false claim gives one that fails."""
    read, sources = _read(certificate, to), _sources(model, inputs, labels, tokenizer)
    if isinstance(read, RegionCertificate):
        header = {"to": to, "model_sha256": read.model.sha256}
        return exporting.write(_region_obligations(read, sources, to, sample), folder, header)
    return exporting.export(read, sources, to, folder, sample, contained(progress))


def _read(source: AnyCertificate | StrPath, to: str | None = None) -> AnyCertificate:
    read = load_either(source) if isinstance(source, str | os.PathLike) else source
    if isinstance(read, RegionCertificate):
        return read
    if to in REGION_LANGUAGES:
        raise UsageError(f"only a certificate for a region can be exported to {to}")
    return read_certificate(read)


def _region_obligations(read: RegionCertificate, sources: Sources, to: str, sample: int | None) -> Iterator[Obligation]:
    from nnbounds.proof.ranges import exporting as region_exporting

    if sample is not None:
        raise UsageError("a certificate for a region has no inputs to sample")
    return region_exporting.obligations(read, sources, to)


def _sources(model: AnyModel | None, inputs: Inputs | None, labels: Any, tokenizer: StrPath | None) -> Sources:
    return Sources(_graph(model), inputs, labels, tokenizer)


def _graph(model: AnyModel | None) -> Graph | StrPath | onnx.ModelProto | None:
    return workspace_of(model).graph if isinstance(model, Model) else model
