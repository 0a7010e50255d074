"""`nnbounds.check`, `nnbounds.export` and `nnbounds.obligations`."""

import math
import os
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import onnx

from nnbounds.api.model import AnyModel, Model, workspace_of
from nnbounds.arith.native import computing
from nnbounds.certificate.document import Certificate
from nnbounds.certificate.encoding import Document
from nnbounds.certificate.generation import GenerationCertificate
from nnbounds.certificate.properties import PropertyCertificate
from nnbounds.certificate.region import RegionCertificate
from nnbounds.engine.options import Effort
from nnbounds.engine.parallel.cluster import map_on_cluster
from nnbounds.environment import contained
from nnbounds.errors import UsageError
from nnbounds.files import StrPath
from nnbounds.frontend.custom import CUSTOM
from nnbounds.frontend.graph import Graph
from nnbounds.inputs.input_reading import Inputs
from nnbounds.proof import checking, exporting, generation_checking, processes, region_checking
from nnbounds.proof.checking import CheckOptions
from nnbounds.proof.common.deadline import Deadline
from nnbounds.proof.common.findings import Obligation, Progress
from nnbounds.proof.common.sources import Sources
from nnbounds.proof.result import CheckResult
from nnbounds.report.claimed import with_claims

AnyCertificate = Certificate | GenerationCertificate | PropertyCertificate | RegionCertificate

_GRACE = 0.5
"""Seconds after the time limit, for the checkers to say what they have confirmed."""


@computing(1)
def check(
    certificate: AnyCertificate | StrPath,
    checker: str | None = None,
    *,
    sample: int | None = None,
    nodes: str | None = None,
    model: AnyModel | None = None,
    inputs: Inputs | None = None,
    labels: Any = None,
    tokenizer: StrPath | None = None,
    reference: AnyModel | None = None,
    outputs: StrPath | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    timeout: float | None = None,
    progress: Progress | None = None,
) -> CheckResult:
    """Verify every claim with "z3", "coq" or "arb". By default Z3 is used where it is affordable, and else Arb.

    The result is true if the certificate is accepted. With `sample`, or after `timeout` seconds, inputs that were not
    checked leave it `unknown`. The time includes reading the files. `model`, `inputs`, `labels`, `tokenizer`,
    `reference` and `outputs` stand in for files that have moved. With `nodes`, a regular expression, Z3 checks only
    the steps of the nodes that match, and the whole stays `unknown`.
    """
    if timeout is not None and not (isinstance(timeout, Real) and timeout > 0):
        raise UsageError(f"timeout must be a positive number of seconds, not {timeout!r}")
    effort = Effort.using("native", jobs, scheduler=scheduler)
    mapper = partial(map_on_cluster, address=effort.scheduler) if effort.scheduler else None
    options = CheckOptions(checker, sample, effort.jobs, Deadline.after(timeout), mapper, nodes)
    sources = Sources(_graph(model), inputs, labels, tokenizer, _graph(reference), outputs)
    if options.deadline.at < math.inf and not CUSTOM:  # another process would not have the bodies
        with suppress(processes.NotPortable):
            return _checked_in_time(certificate, sources, options, contained(progress))
    return _checked(_read(certificate, nodes), sources, options, contained(progress))


def _checked(certificate: AnyCertificate, sources: Sources, options: CheckOptions, progress: Progress) -> CheckResult:
    if isinstance(certificate, GenerationCertificate):
        return with_claims(generation_checking.check(certificate, sources, options, progress), certificate)
    if isinstance(certificate, PropertyCertificate):
        from nnbounds.proof.properties import checker  # slow to import, and seldom needed

        return with_claims(checker.check(certificate, sources, options, progress), certificate)
    if isinstance(certificate, RegionCertificate):
        return with_claims(region_checking.check(certificate, sources, options, progress), certificate)
    return with_claims(checking.check(certificate, sources, options, progress), certificate)


def _checked_in_time(
    certificate: AnyCertificate | StrPath, sources: Sources, options: CheckOptions, progress: Progress
) -> CheckResult:
    """All the work is done by a process that can be ended, wherever it is stuck. Its last result is the answer."""
    deadline = replace(options.deadline, enforced=True)
    work = partial(_send_results, certificate, sources, replace(options, deadline=deadline))
    status = certificate.status if isinstance(certificate, AnyCertificate) else "unknown"
    result = CheckResult("unknown", "the time limit was reached before the certificate was read", status, (), 0, 0)
    with closing(processes.messages([work], Deadline(deadline.at + _GRACE))) as messages:
        for message in messages:
            if isinstance(message, CheckResult):
                result = message
            else:
                progress(*message)
    return result


@computing(1)
def _send_results(
    source: AnyCertificate | StrPath, sources: Sources, options: CheckOptions, send: processes.Send
) -> None:
    certificate = _read(source, options.nodes)
    total = len(certificate.inputs) if isinstance(certificate, Certificate | GenerationCertificate) else 0
    late = CheckResult("unknown", "the time limit was reached", certificate.status, (), 0, total)
    send(with_claims(late, certificate))
    send(_checked(certificate, sources, options, lambda *counts: send(counts)))


@computing(1)
def obligations(
    certificate: AnyCertificate | StrPath,
    to: str = "smtlib",
    *,
    sample: int | None = None,
    nodes: str | None = None,
    model: AnyModel | None = None,
    inputs: Inputs | None = None,
    labels: Any = None,
    tokenizer: StrPath | None = None,
    reference: AnyModel | None = None,
    outputs: StrPath | None = None,
) -> Iterator[Obligation]:
    """Walk the proof obligations without writing them. Each has `file`, `text`, `claim`, `input` and `node`."""
    sources = Sources(_graph(model), inputs, labels, tokenizer, _graph(reference), outputs)
    return _each_computed(exporting.obligations(_read(certificate, nodes), sources, to, sample, nodes)[0])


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
    nodes: str | None = None,
    model: AnyModel | None = None,
    inputs: Inputs | None = None,
    labels: Any = None,
    tokenizer: StrPath | None = None,
    reference: AnyModel | None = None,
    outputs: StrPath | None = None,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Write the proof obligations and index.json, and give that index. A false claim gives one that fails."""
    sources = Sources(_graph(model), inputs, labels, tokenizer, _graph(reference), outputs)
    files, header = exporting.obligations(_read(certificate, nodes), sources, to, sample, nodes)
    return exporting.write(files, folder, header, contained(progress))


def _read(source: AnyCertificate | StrPath, nodes: str | None) -> AnyCertificate:
    read = Document.load(source) if isinstance(source, str | os.PathLike) else source
    if not isinstance(read, AnyCertificate):
        raise UsageError(f"a certificate is a path or a Certificate, not {type(source).__name__}")
    if nodes is not None and not isinstance(read, Certificate):
        raise UsageError("nodes can be chosen only in a certificate for a set of inputs")
    return read


def _graph(model: AnyModel | None) -> Graph | StrPath | onnx.ModelProto | None:
    return workspace_of(model).graph if isinstance(model, Model) else model
