"""Reading the model and the data that a certificate names, verified against their hashes."""

import hashlib
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from nnbounds.certificate.document import Certificate
from nnbounds.certificate.generation import GenerationCertificate
from nnbounds.certificate.subjects import DataSubject, ModelSubject
from nnbounds.errors import CertificateError, UsageError
from nnbounds.files import StrPath
from nnbounds.frontend.graph import Graph, read_model
from nnbounds.inputs.input_reading import Inputs, read_inputs
from nnbounds.inputs.input_set import InputSet
from nnbounds.inputs.labels import Labels, read_labels


@dataclass(frozen=True, eq=False)
class Sources:
    """Where to find what has moved. None means where the certificate says."""

    model: StrPath | onnx.ModelProto | Graph | None = None
    inputs: Inputs | None = None
    labels: Any = None
    tokenizer: StrPath | None = None
    reference: StrPath | onnx.ModelProto | Graph | None = None
    outputs: StrPath | None = None


def located(path: Path | None, what: str) -> Path:
    if path is None:
        raise CertificateError(f"the certificate names no file for the {what}: use --{what}")
    if not os.path.exists(path):
        raise CertificateError(f"cannot find the {what} at {path}: after a move, give the new place with --{what}")
    if not (os.path.isfile(path) or os.path.isdir(path)):  # reading a pipe could wait for ever
        raise CertificateError(f"{path}, the {what}, is not a regular file: give one with --{what}")
    return path


def _require_same(found: str | None, certified: str | None, what: str) -> None:
    if found != certified:
        hashes = f"SHA-256 {str(found)[:12]}, not {str(certified)[:12]}"
        raise CertificateError(f"{what} has changed, or is not what was certified: {hashes}")


def verified_model(named: ModelSubject, given: StrPath | onnx.ModelProto | Graph | None, what: str = "model") -> Graph:
    source = located(named.path, what) if given is None else given
    if not isinstance(source, str | os.PathLike | onnx.ModelProto | Graph):
        raise UsageError(f"a model is a path or a ModelProto, not {type(source).__name__}")
    graph = source if isinstance(source, Graph) else read_model(source)
    _require_same(graph.sha256, named.sha256, f"the {what} {graph.path or 'given'}")
    for name in sorted({*graph.external_sha256, *named.external_data}):
        _require_same(graph.external_sha256.get(name), named.external_data.get(name), f"the external data {name!r}")
    return replace(graph, reading=named.reading)


def verified_inputs(certificate: Certificate | GenerationCertificate, graph: Graph, sources: Sources) -> InputSet:
    named, source = certificate.input_set, sources.inputs
    if source is None and named.values is not None:
        verified_tokenizer(certificate, sources.tokenizer)
        elements = sum(array.size for run in named.values or () for array in run.values())
        most = len(certificate.inputs) + min(getattr(certificate, "not_run", 0) or 0, elements)
        inputs = read_inputs(graph, embedded_arrays(named, most))
    else:
        source = located(named.path, "inputs") if source is None else source
        tokenizer = verified_tokenizer(certificate, sources.tokenizer)
        inputs = read_inputs(graph, source, tokenizer)
    require_data(named, inputs, len(inputs), "input", given=sources.inputs is not None)
    return inputs


def embedded_arrays(named: DataSubject, results: int) -> list[dict[str, np.ndarray]]:
    """Empty arrays can stand for any number of inputs, so the number of results sets a limit."""
    feeds: list[dict[str, np.ndarray]] = []
    for run in named.values or ():
        counts = {array.shape[:1] for array in run.values()} or {(named.count,)}
        if len(counts) > 1 or () in counts:
            raise CertificateError("the arrays in the certificate hold different numbers of inputs")
        (count,) = counts.pop()
        if len(feeds) + count > results:
            raise CertificateError(f"the certificate does not have one result for each input: it has only {results}")
        feeds += [{name: array[at, ...] for name, array in run.items()} for at in range(count)]
    return feeds


def verified_tokenizer(certificate: Certificate | GenerationCertificate, given: StrPath | None) -> Path | None:
    named = certificate.tokenizer
    if named is None:
        return None if given is None else Path(given)
    path = located(named.path if given is None else Path(given), "tokenizer")
    try:
        data = path.read_bytes()
    except OSError as error:
        raise CertificateError(f"cannot read the tokenizer {path}: {error.strerror}") from None
    _require_same(hashlib.sha256(data).hexdigest(), named.sha256, f"the tokenizer {path}")
    return path


def require_data(named: DataSubject, data: InputSet | Labels, count: int, noun: str, given: bool) -> None:
    """Data that are given may be in any form, since their values are what the claims are about."""
    title = f"the {noun} set {data.path}" if data.path else f"the {noun} set"
    if data.path and not given:
        _require_same(data.file_sha256, named.sha256, title)
    _require_same(data.values_sha256(), named.values_sha256, title)
    if named.count != count:
        raise CertificateError(f"the certificate counts {named.count} {noun}s, but there are {count}")


def verified_labels(certificate: Certificate, given: Any) -> np.ndarray | None:
    named, source = certificate.labels, given
    if named is None:
        if given is not None:
            raise UsageError("labels were given, but the certificate was made without any")
        return None
    if given is None:
        source = named.values[0].get("labels") if named.values else located(named.path, "labels")
    labels = read_labels(source)
    require_data(named, labels, len(labels.values), "label", given=given is not None)
    return labels.values
