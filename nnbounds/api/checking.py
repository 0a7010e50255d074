"""`nnbounds.check`, `nnbounds.export` and `nnbounds.obligations`."""

import os
from collections.abc import Iterator
from functools import partial
from typing import Any

import onnx

from nnbounds.api.model import AnyModel, Model, workspace_of
from nnbounds.arith.native import computing
from nnbounds.certificate.document import Certificate
from nnbounds.certificate.encoding import Document
from nnbounds.certificate.region import RegionCertificate
from nnbounds.engine.options import Effort
from nnbounds.engine.parallel.cluster import map_on_cluster
from nnbounds.environment import contained
from nnbounds.errors import UsageError
from nnbounds.files import StrPath
from nnbounds.frontend.graph import Graph
from nnbounds.inputs.input_reading import Inputs
from nnbounds.proof import checking, exporting, region_checking
from nnbounds.proof.common.findings import Obligation, Progress
from nnbounds.proof.common.sources import Sources
from nnbounds.proof.result import CheckResult

AnyCertificate = Certificate | RegionCertificate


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
    progress: Progress | None = None,
) -> CheckResult:
    """Verify every claim with "z3", "coq" or "arb". By default Z3 is used where it is affordable, and else Arb.

    The result is true if the certificate is accepted. With `sample`, or after `timeout` seconds, inputs that were not
    checked leave it `unknown`. `model`, `inputs`, `labels`, `tokenizer` and `reference` stand in for files that have
    moved.
    """
    effort = Effort.using("native", jobs, scheduler=scheduler)
    mapper = partial(map_on_cluster, address=effort.scheduler) if effort.scheduler else None
    options = checking.CheckOptions(checker, sample, effort.jobs, timeout, mapper)
    read, sources = _read(certificate), Sources(_graph(model), inputs, labels, tokenizer, _graph(reference))
    if isinstance(read, RegionCertificate):
        return region_checking.check(read, sources, options, contained(progress))
    return checking.check(read, sources, options, contained(progress))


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
    reference: AnyModel | None = None,
) -> Iterator[Obligation]:
    """Walk the proof obligations without writing them. Each has `file`, `text`, `claim`, `input` and `node`."""
    sources = Sources(_graph(model), inputs, labels, tokenizer, _graph(reference))
    return _each_computed(exporting.obligations(_read(certificate), sources, to, sample)[0])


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
    reference: AnyModel | None = None,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Write the proof obligations and index.json, and give that index. A false claim gives one that fails."""
    sources = Sources(_graph(model), inputs, labels, tokenizer, _graph(reference))
    files, header = exporting.obligations(_read(certificate), sources, to, sample)
    return exporting.write(files, folder, header, contained(progress))


def _read(source: AnyCertificate | StrPath) -> AnyCertificate:
    read = Document.load(source) if isinstance(source, str | os.PathLike) else source
    if not isinstance(read, AnyCertificate):
        raise UsageError(f"a certificate is a path or a Certificate, not {type(source).__name__}")
    return read


def _graph(model: AnyModel | None) -> Graph | StrPath | onnx.ModelProto | None:
    return workspace_of(model).graph if isinstance(model, Model) else model
