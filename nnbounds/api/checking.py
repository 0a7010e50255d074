"""`nnbounds.check`, `nnbounds.export` and `nnbounds.obligations`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import onnx

from nnbounds.api.model import Model, workspace_of
from nnbounds.arith.native import available_cores
from nnbounds.certificate.document import Certificate
from nnbounds.files import StrPath
from nnbounds.frontend.input_set import Inputs
from nnbounds.proof import checking, exporting
from nnbounds.proof.findings import Obligation
from nnbounds.proof.result import CheckResult
from nnbounds.proof.subject import Sources, read_certificate

AnyModel = Model | StrPath | onnx.ModelProto


def check(
    certificate: Certificate | StrPath,
    checker: str | None = None,
    *,
    sample: int | None = None,
    model: AnyModel | None = None,
    inputs: Inputs | None = None,
    labels: Any = None,
    tokenizer: StrPath | None = None,
    jobs: int | None = None,
    timeout: float | None = None,
    progress: checking.Progress | None = None,
) -> CheckResult:
    """Verify every claim with "z3", "coq" or "arb". By default Z3 is used where it is affordable, and else Arb.

    The result is true if the certificate is accepted. With `sample`, or after `timeout` seconds, inputs that were not
    checked leave it `unknown`. `model`, `inputs`, `labels` and `tokenizer` stand in for files that have moved.
    """
    plan = checking.Plan(checker, sample, available_cores() if jobs is None else jobs, timeout)
    return checking.check(read_certificate(certificate), _sources(model, inputs, labels, tokenizer), plan, progress)


def obligations(
    certificate: Certificate | StrPath,
    to: str = "smtlib",
    *,
    sample: int | None = None,
    model: AnyModel | None = None,
    inputs: Inputs | None = None,
    labels: Any = None,
    tokenizer: StrPath | None = None,
) -> Iterator[Obligation]:
    """Walk the proof obligations without writing them. Each has `file`, `text`, `claim`, `input` and `node`."""
    return exporting.obligations(read_certificate(certificate), _sources(model, inputs, labels, tokenizer), to, sample)


def export(
    certificate: Certificate | StrPath,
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
    sources = _sources(model, inputs, labels, tokenizer)
    return exporting.export(read_certificate(certificate), sources, to, folder, sample, progress)


def _sources(model: AnyModel | None, inputs: Inputs | None, labels: Any, tokenizer: StrPath | None) -> Sources:
    return Sources(workspace_of(model).graph if isinstance(model, Model) else model, inputs, labels, tokenizer)
