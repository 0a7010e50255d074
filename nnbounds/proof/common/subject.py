"""Opening what a certificate is about: the model and the data, verified against their hashes."""

from __future__ import annotations

import hashlib
import math
import os
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from nnbounds.certificate.claims import InputResult, Padding, Structure, Tolerance
from nnbounds.certificate.document import Certificate
from nnbounds.certificate.subjects import DataSubject, ModelSubject
from nnbounds.errors import CertificateError, UsageError
from nnbounds.files import StrPath
from nnbounds.frontend.graph import Graph, read_model
from nnbounds.frontend.importer import import_program
from nnbounds.inputs.input_reading import Inputs, read_inputs
from nnbounds.inputs.input_set import InputSet
from nnbounds.inputs.labels import read_labels
from nnbounds.ir.lower import lower
from nnbounds.ir.program import Program
from nnbounds.ir.structure import structure, with_constants
from nnbounds.proof.common.replay import replay
from nnbounds.proof.common.rounding import rounded
from nnbounds.semantics.formats import FORMATS, Arithmetic, is_float
from nnbounds.semantics.profiles import Profile


@dataclass(frozen=True, eq=False)
class Case:
    """One input, and what is claimed of it. A claim of None claims nothing, but for `first_fault`."""

    index: int
    float_program: Program
    """Lowered and not stacked, with structure as constants. Inputs of one shape share the same object."""
    real_program: Program
    """Gives the real meaning, and has the same outputs. It is `float_program` itself unless there is a reference."""
    float_feeds: Mapping[str, np.ndarray]
    real_feeds: Mapping[str, np.ndarray]
    """The values as given. `float_feeds` has them rounded to the float program's types."""
    labels: np.ndarray | None
    """A class for each row of the first output: its shape less the last axis."""
    claims: InputResult
    """`output_errors` and `tight` include what the input's `max_error` and the set's claims imply."""
    tolerance: Tolerance | None
    padding: Padding | None
    top_k: int | None = None
    family: Profile | None = None
    written_errors: Mapping[str, float | None] | None = None

    @property
    def tight_errors(self) -> Mapping[str, float | None]:
        """The bounds that are claimed to be tight: `output_errors` as the certificate has them, or none."""
        return (self.written_errors or self.claims.output_errors) if self.claims.tight else {}

    def counted(self, output: str) -> np.ndarray:
        """Which elements of an output the bounds, the tolerance and the argmax cover. It has the output's shape."""
        shape = self.float_program.outputs[output].sizes
        kept = self.padding.counted(output, self.float_feeds[self.padding.mask], shape) if self.padding else True
        return np.broadcast_to(kept, shape)


@dataclass(frozen=True, eq=False)
class Subject:
    certificate: Certificate
    cases: tuple[Case, ...]
    """One for each input. Each has a bound, or None, for exactly the outputs of its program."""
    structure: tuple[Structure, ...]
    """As computed here. The certificate's list must be the same."""

    def sampled(self, count: int | None) -> tuple[Case, ...]:
        """`count` cases in order, or all. The hash of the inputs seeds the choice, so that a run can be repeated."""
        if count is not None and not (isinstance(count, Integral) and count > 0):
            raise UsageError(f"sample must be a positive whole number, not {count!r}")
        if count is None or count >= len(self.cases):
            return self.cases
        chosen = random.Random(self.certificate.input_set.values_sha256).sample(range(len(self.cases)), count)
        return tuple(self.cases[index] for index in sorted(chosen))


@dataclass(frozen=True, eq=False)
class Sources:
    """Where to find what has moved. None means where the certificate says."""

    model: StrPath | onnx.ModelProto | Graph | None = None
    inputs: Inputs | None = None
    labels: Any = None
    tokenizer: StrPath | None = None
    reference: StrPath | onnx.ModelProto | Graph | None = None


def read_certificate(source: Certificate | StrPath) -> Certificate:
    if isinstance(source, Certificate):
        return source
    if not isinstance(source, str | os.PathLike):
        raise UsageError(f"a certificate is a path or a Certificate, not {type(source).__name__}")
    return Certificate.load(source)


def open_subject(source: Certificate | StrPath, sources: Sources | None = None) -> Subject:
    """Raises `CertificateError` if a file is missing or changed, or if the claims are not about these files."""
    certificate, sources = read_certificate(source), sources or Sources()
    graph = verified_model(certificate.model, sources.model)
    real = verified_model(certificate.reference, sources.reference, "reference") if certificate.reference else None
    if real and real.inputs.keys() != graph.inputs.keys():
        raise CertificateError("the reference does not have the model's inputs")
    inputs = _inputs(certificate, real or graph, sources)
    if [result.index for result in certificate.inputs] != list(range(len(inputs))):
        raise CertificateError(
            f"the certificate does not have one result for each of the {len(inputs)} inputs, in order"
        )
    if certificate.padding and certificate.padding.mask not in graph.inputs:
        raise CertificateError(f"the certificate's padding mask {certificate.padding.mask!r} is no input of the model")
    by_shape: dict[tuple, tuple[Program, Program]] = {}
    listed: dict[Structure, None] = {}
    pairs = []
    for run in inputs.runs:
        key = tuple(run.shapes.items())
        if key not in by_shape:
            program, entries = lowered(graph, run.shapes, certificate.arithmetic)
            by_shape[key] = program, _reference_program(real, program, run.shapes) if real else program
            listed |= dict.fromkeys(entries)
        pairs += [by_shape[key]] * run.count
    labels = _labels_by_input(_labels(certificate, sources.labels), [program for program, _ in pairs])
    cases: list[Case] = []
    for claims, (program, exact), feeds, own in zip(certificate.inputs, pairs, inputs, labels, strict=True):
        if claims.output_errors.keys() != program.outputs.keys():
            raise CertificateError(f"the bounds of input {claims.index} are not for the outputs of the model")
        fed = {name: _in_type(x, graph.inputs[name].dtype) for name, x in feeds.items()} if real else feeds
        strongest = _strongest(claims, certificate)
        terms = certificate.tolerance, certificate.padding, certificate.top_k, certificate.family
        cases.append(Case(len(cases), program, exact, fed, feeds, own, strongest, *terms, claims.output_errors))
    return Subject(certificate, tuple(cases), tuple(listed))


def _reference_program(reference: Graph, model: Program, shapes: Mapping[str, tuple[int, ...]]) -> Program:
    real = lowered(reference, shapes, Arithmetic())[0]
    if any(name not in real.outputs or real.outputs[name].shape != var.shape for name, var in model.outputs.items()):
        raise CertificateError("the reference does not have the model's outputs")
    return real.returning({name: real.outputs[name] for name in model.outputs})


def _in_type(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if array.dtype == dtype:
        return array
    if not (is_float(array.dtype) and is_float(dtype)):
        raise CertificateError(f"the reference takes {array.dtype} where the model takes {dtype}")
    return rounded(array.astype(np.float64), FORMATS[dtype]).astype(dtype)


def _strongest(claims: InputResult, certificate: Certificate) -> InputResult:
    """Each `max_error` is a claim about every output under it, so only the least of the bounds need be checked."""
    bounds = {
        name: min((x for x in (own, claims.max_error, certificate.max_error) if x is not None), default=None)
        for name, own in claims.output_errors.items()
    }
    return replace(claims, output_errors=bounds, tight=claims.tight or certificate.tight)


def _located(path: Path | None, what: str) -> Path:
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
    source = _located(named.path, what) if given is None else given
    if not isinstance(source, str | os.PathLike | onnx.ModelProto | Graph):
        raise UsageError(f"a model is a path or a ModelProto, not {type(source).__name__}")
    graph = source if isinstance(source, Graph) else read_model(source)
    _require_same(graph.sha256, named.sha256, f"the {what} {graph.path or 'given'}")
    for name in sorted({*graph.external_sha256, *named.external_data}):
        _require_same(graph.external_sha256.get(name), named.external_data.get(name), f"the external data {name!r}")
    return graph


def _inputs(certificate: Certificate, graph: Graph, sources: Sources) -> InputSet:
    """Inputs that are given may be in any form, since their values are what the claims are about."""
    named, source = certificate.input_set, sources.inputs
    if source is None and named.values is not None:
        _tokenizer(certificate, sources.tokenizer)
        inputs = read_inputs(graph, _embedded_feeds(named, len(certificate.inputs)))
    else:
        source = _located(named.path, "inputs") if source is None else source
        tokenizer = _tokenizer(certificate, sources.tokenizer)
        inputs = read_inputs(graph, source, tokenizer)
    title = f"the input set {inputs.path}" if inputs.path else "the input set"
    if sources.inputs is None and inputs.path:
        _require_same(inputs.file_sha256, named.sha256, title)
    _require_same(inputs.values_sha256(), named.values_sha256, title)
    _require_count(named, len(inputs), "inputs")
    return inputs


def _embedded_feeds(named: DataSubject, results: int) -> list[dict[str, np.ndarray]]:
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


def _tokenizer(certificate: Certificate, given: StrPath | None) -> Path | None:
    named = certificate.tokenizer
    if named is None:
        return None if given is None else Path(given)
    path = _located(named.path if given is None else Path(given), "tokenizer")
    try:
        data = path.read_bytes()
    except OSError as error:
        raise CertificateError(f"cannot read the tokenizer {path}: {error.strerror}") from None
    _require_same(hashlib.sha256(data).hexdigest(), named.sha256, f"the tokenizer {path}")
    return path


def _require_count(named: DataSubject, count: int, what: str) -> None:
    if named.count != count:
        raise CertificateError(f"the certificate counts {named.count} {what}, but there are {count}")


def _labels(certificate: Certificate, given: Any) -> np.ndarray | None:
    named, source = certificate.labels, given
    if named is None:
        if given is not None:
            raise UsageError("labels were given, but the certificate was made without any")
        return None
    if given is None:
        source = named.values[0].get("labels") if named.values else _located(named.path, "labels")
    labels = read_labels(source)
    title = f"the label set {labels.path}" if labels.path else "the label set"
    if given is None and labels.path:
        _require_same(labels.file_sha256, named.sha256, title)
    _require_same(labels.values_sha256(), named.values_sha256, title)
    _require_count(named, len(labels.values), "labels")
    return labels.values


def _labels_by_input(labels: np.ndarray | None, programs: Sequence[Program]) -> list[np.ndarray | None]:
    if labels is None:
        return [None] * len(programs)
    shapes = [next(iter(program.outputs.values())).sizes for program in programs]
    ends = np.cumsum([math.prod(shape[:-1]) for shape in shapes])
    if ends[-1] != len(labels) or not all(shape and all(shape) for shape in shapes):
        raise CertificateError("the labels are not one for each row of the model's first output")
    parts = np.split(labels, ends[:-1])
    if any(part.min() < 0 or part.max() >= shape[-1] for part, shape in zip(parts, shapes, strict=True)):
        raise CertificateError("a label is not a class of the model's first output")
    return [part.reshape(shape[:-1]) for part, shape in zip(parts, shapes, strict=True)]


def lowered(
    graph: Graph, shapes: Mapping[str, tuple[int, ...]], arithmetic: Arithmetic
) -> tuple[Program, list[Structure]]:
    imported = import_program(graph, shapes)
    program = imported.returning(imported.outputs)
    constants, listed = {}, []
    for binding in structure(program):
        value = replay(lower(program.returning({"value": binding.var}), Arithmetic()), {})["value"]
        constants[binding.var] = value
        listed.append(Structure(binding.source.node, value.shape, hashlib.sha256(value.tobytes()).hexdigest()))
    return lower(with_constants(program, constants), arithmetic), listed
