"""What a certificate is about: two programs and the claims for each input of a set, or else a region."""

import hashlib
import math
import random
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from numbers import Integral

import numpy as np

from nnbounds.certificate.claims import Claims, InputResult, Structure
from nnbounds.certificate.document import Certificate
from nnbounds.certificate.region import RegionCertificate
from nnbounds.certificate.subjects import DataSubject
from nnbounds.errors import CertificateError, InputError, UsageError
from nnbounds.frontend.flags import Signature, flags_of
from nnbounds.frontend.fusions import fused_graph, reading_fusions
from nnbounds.frontend.graph import READING, Graph
from nnbounds.frontend.importer import import_program
from nnbounds.frontend.readings import reading_caveat
from nnbounds.inputs.input_set import InputSet
from nnbounds.inputs.region_reading import read_region
from nnbounds.inputs.regions import Region, Sizes
from nnbounds.ir.covering import fixed_integers
from nnbounds.ir.lower import lower
from nnbounds.ir.onnxruntime.steps import NotReproduced
from nnbounds.ir.program import Program, ProgramPair
from nnbounds.ir.structure import structure, with_constants
from nnbounds.proof.common.recorded import as_a_run, verified_outputs
from nnbounds.proof.common.replay import replay
from nnbounds.proof.common.rounding import rounded
from nnbounds.proof.common.sources import Sources, verified_inputs, verified_labels, verified_model
from nnbounds.semantics.formats import FORMATS, Arithmetic, is_float
from nnbounds.semantics.profiles import Profile

STORED_GRAPH = "the run is of the graph in the certificate, which is taken on trust to be onnxruntime's"


@dataclass(frozen=True, eq=False)
class Case:
    """One input, and what is claimed of it. In `result`, None claims nothing, but for `first_fault`."""

    index: int
    programs: ProgramPair
    """Not stacked. Inputs of one shape share the same real program, and but for recorded outputs the float one."""
    float_feeds: Mapping[str, np.ndarray]
    real_feeds: Mapping[str, np.ndarray]
    """The values as given. `float_feeds` has them rounded to the float program's types."""
    labels: np.ndarray | None
    """A class for each row of the first output: its shape less the last axis."""
    claims: Claims
    result: InputResult
    """`output_errors` and `tight` include what the input's `max_error` and the set's claims imply."""
    written_errors: Mapping[str, float | None] | None = None

    @property
    def tight_errors(self) -> Mapping[str, float | None]:
        """The bounds that are claimed to be tight: `output_errors` as the certificate has them, or none."""
        return (self.written_errors or self.result.output_errors) if self.result.tight else {}

    def counted(self, output: str) -> np.ndarray:
        """Which elements of an output the bounds, the tolerance and the argmax cover. It has the output's shape."""
        shape, padding = self.programs.float.outputs[output].sizes, self.claims.padding
        kept = padding.counted(output, self.float_feeds[padding.mask], shape) if padding else True
        return np.broadcast_to(kept, shape)


@dataclass(frozen=True, eq=False)
class Subject:
    """A certificate whose files have been read. A case is made when it is asked for, so that a sample is quick."""

    certificate: Certificate
    graph: Graph
    inputs: InputSet
    programs: Sequence[ProgramPair]
    """For each run of the inputs."""
    labels: Callable[[int], np.ndarray] | None
    """Those of an input, by its index."""
    structure: tuple[Structure, ...]
    """As computed here. The certificate's list must be the same."""
    recorded: Sequence[Mapping[str, np.ndarray]] | None = None
    """For each input, the outputs that take the place of its float program."""
    reference: Graph | None = None

    @property
    def caveat(self) -> str | None:
        """Whether either model is read otherwise today, for inputs of any shape."""
        each_shapes = {pair.float: run.shapes for pair, run in zip(self.programs, self.inputs.runs, strict=True)}
        models = ((self.graph, self.certificate.arithmetic), (self.reference, Arithmetic()))
        found = (reading_caveat(graph, x, own) for graph, own in models if graph for x in each_shapes.values())
        return next(filter(None, found), None)

    @property
    def count(self) -> int:
        return len(self.certificate.inputs)

    @cached_property
    def cases(self) -> tuple[Case, ...]:
        """One for each input. Each has a bound, or None, for exactly the outputs of its program."""
        return tuple(self._cases(range(self.count)))

    def sampled(self, count: int | None) -> tuple[Case, ...]:
        indices = sampled_indices(self.certificate.input_set, self.count, count)
        return self.cases if len(indices) == self.count else tuple(self._cases(indices))

    def _cases(self, indices: Iterable[int]) -> Iterator[Case]:
        certificate, claims = self.certificate, self.certificate.claims
        starts = [0, *accumulate(run.count for run in self.inputs.runs)]
        for index in indices:
            run = bisect_right(starts, index) - 1
            arrays = self.inputs.runs[run].arrays
            fed = feeds = {name: array[index - starts[run], ...].copy() for name, array in arrays.items()}
            if certificate.reference:
                fed = {name: _in_type(x, self.graph.feeding(feeds).inputs[name].dtype) for name, x in feeds.items()}
            result, labels = certificate.inputs[index], self.labels(index) if self.labels else None
            strongest = _strongest(result, certificate)
            programs = self.programs[run]
            if self.recorded:
                programs, strongest = as_a_run(self.recorded[index], programs.real, strongest)
            yield Case(index, programs, fed, feeds, labels, claims, strongest, result.output_errors)


def sampled_indices(inputs: DataSubject, total: int, count: int | None) -> Sequence[int]:
    """`count` of them in order, or all. The hash of the inputs seeds the choice, so that a run can be repeated."""
    if count is not None and not (isinstance(count, Integral) and count > 0):
        raise UsageError(f"sample must be a positive whole number, not {count!r}")
    if count is None or count >= total:
        return range(total)
    return sorted(random.Random(inputs.values_sha256).sample(range(total), count))


def _verified_models(certificate: Certificate | RegionCertificate, sources: Sources) -> tuple[Graph, Graph | None]:
    """The model and its reference."""
    if sources.reference is not None and not certificate.reference:
        raise UsageError("a reference was given, but the certificate was made without one")
    graph = verified_model(certificate.model, sources.model)
    real = verified_model(certificate.reference, sources.reference, "reference") if certificate.reference else None
    if real and real.inputs.keys() != graph.inputs.keys():
        raise CertificateError("the reference does not have the model's inputs")
    return graph, real


def open_subject(certificate: Certificate, sources: Sources | None = None) -> Subject:
    """Raises `CertificateError` if a file is missing or changed, or if the claims are not about these files."""
    claims, sources = certificate.claims, sources or Sources()
    graph, real = _verified_models(certificate, sources)
    inputs = verified_inputs(certificate, real or graph, sources).apart(flags_of(graph))
    if certificate.not_run:
        inputs = inputs.first(len(inputs) - certificate.not_run)
    if [result.index for result in certificate.inputs] != list(range(len(inputs))):
        raise CertificateError(
            f"the certificate does not have one result for each of the {len(inputs)} inputs, in order"
        )
    if claims.padding and claims.padding.mask not in graph.inputs:
        raise CertificateError(f"the certificate's padding mask {claims.padding.mask!r} is no input of the model")
    by_shape: dict[Signature, ProgramPair] = {}
    listed: dict[Structure, None] = {}
    pairs = []
    for run in inputs.runs:
        key = run.shapes.read_by(graph, real or graph)
        if key not in by_shape:
            own, entries = own_pair(graph, run.shapes, claims)
            by_shape[key] = ProgramPair(own.float, _reference_program(real, own.float, run.shapes)) if real else own
            listed |= dict.fromkeys(entries)
        pairs.append(by_shape[key])
    each = (pair.float for pair, run in zip(pairs, inputs.runs, strict=True) for _ in range(run.count))
    recorded = verified_outputs(certificate, graph, each, sources.outputs)
    if recorded:
        cut = {
            pair: pair.real.returning({name: pair.real.outputs[name] for name in recorded[0]}) for pair in set(pairs)
        }
        pairs = [ProgramPair(pair.float, cut[pair]) for pair in pairs]
    outputs = set(recorded[0] if recorded else graph.outputs)
    for result in certificate.inputs:
        if result.output_errors.keys() != outputs:
            raise CertificateError(f"the bounds of input {result.index} are not for the outputs of the model")
    labels = verified_labels(certificate, sources.labels)
    by_input = None if labels is None else _labels_by_input(labels, inputs, pairs)
    return Subject(certificate, graph, inputs, pairs, by_input, tuple(listed), recorded, real)


def own_pair(
    graph: Graph, shapes: Mapping[str, tuple[int, ...]], claims: Claims
) -> tuple[ProgramPair, list[Structure]]:
    """A runtime runs a graph of its own, which the certificate stores. The real side is still the model as written."""
    runtime = claims.kernels.runtime
    written, entries = lowered(graph, shapes, Claims() if runtime else claims)
    if runtime is None:
        return ProgramPair.of(written), entries
    try:
        with reading_fusions():
            running = lowered(fused_graph(graph, runtime.fusions), shapes, claims)[0]
    except NotReproduced as error:
        raise CertificateError(f"the certificate's kernels do not fit the model: {error}") from None
    if any(str(var) != str(running.outputs[name]) for name, var in written.outputs.items()):
        raise CertificateError("the certificate's fused graph does not have the model's outputs")
    return ProgramPair(running, written), entries


def _reference_program(reference: Graph, model: Program, shapes: Mapping[str, tuple[int, ...]]) -> Program:
    real = lowered(reference, shapes, Claims())[0]
    if any(name not in real.outputs or real.outputs[name].shape != var.shape for name, var in model.outputs.items()):
        raise CertificateError("the reference does not have the model's outputs")
    return real.returning({name: real.outputs[name] for name in model.outputs})


def _in_type(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if array.dtype == dtype:
        return array
    if not (is_float(array.dtype) and is_float(dtype)):
        raise CertificateError(f"the reference takes {array.dtype} where the model takes {dtype}")
    return rounded(array.astype(np.float64), FORMATS[dtype]).astype(dtype)


def _strongest(result: InputResult, certificate: Certificate) -> InputResult:
    """Each `max_error` is a claim about every output under it, so only the least of the bounds need be checked."""
    bounds = {
        name: min((x for x in (own, result.max_error, certificate.max_error) if x is not None), default=None)
        for name, own in result.output_errors.items()
    }
    return replace(result, output_errors=bounds, tight=result.tight or certificate.tight)


def _labels_by_input(labels: np.ndarray, inputs: InputSet, pairs: Sequence[ProgramPair]) -> Callable[[int], np.ndarray]:
    shapes = [next(iter(pair.float.outputs.values())).sizes for pair in pairs]
    runs = np.repeat(np.arange(len(shapes)), [run.count for run in inputs.runs])
    rows = np.array([math.prod(shape[:-1]) for shape in shapes])[runs]
    ends = np.cumsum(rows)
    if ends[-1] != len(labels) or not all(shape and all(shape) for shape in shapes):
        raise CertificateError("the labels are not one for each row of the model's first output")
    classes = np.repeat(np.array([shape[-1] for shape in shapes])[runs], rows)
    if np.any((labels < 0) | (labels >= classes)):
        raise CertificateError("a label is not a class of the model's first output")
    return lambda index: labels[ends[index] - rows[index] : ends[index]].reshape(shapes[runs[index]][:-1])


def lowered(graph: Graph, shapes: Mapping[str, tuple[int, ...]], claims: Claims) -> tuple[Program, list[Structure]]:
    imported = import_program(graph, shapes)
    program = imported.returning(imported.outputs)
    constants, listed = {}, []
    for binding in structure(program, lambda part: replay(lower(part, claims.arithmetic, claims.kernels), {})):
        value = replay(lower(program.returning({"value": binding.var}), Arithmetic()), {})["value"]
        constants[binding.var] = value
        listed.append(Structure(binding.source.node, value.shape, hashlib.sha256(value.tobytes()).hexdigest()))
    return lower(with_constants(program, constants), claims.arithmetic, claims.kernels), listed


@dataclass(frozen=True, eq=False)
class RegionSubject:
    certificate: RegionCertificate
    graph: Graph
    region: Region
    reference: Graph | None = None

    @staticmethod
    def open(certificate: RegionCertificate, sources: Sources) -> "RegionSubject":
        if any(given is not None for given in (sources.inputs, sources.labels, sources.tokenizer, sources.outputs)):
            raise UsageError("a certificate for a region has no inputs, labels, tokenizer or outputs")
        graph, real = _verified_models(certificate, sources)
        try:
            region = read_region(graph, certificate.ranges, certificate.dims)
            family = certificate.family
            fitting = not family or family.applied_to(certificate.arithmetic) == certificate.arithmetic
        except (InputError, UsageError) as error:
            raise CertificateError(f"the certificate does not fit the model: {error}") from None
        if not fitting or certificate.output_errors.keys() != set(graph.outputs):
            raise CertificateError("the certificate's formats or bounds are not for this profile and model")
        return RegionSubject(certificate, graph, region, real)

    @property
    def sources(self) -> Sources:
        """For checking some of its inputs as a set."""
        return Sources(self.graph, reference=self.reference)

    @property
    def profile(self) -> Profile:
        return self.certificate.claims.family

    @property
    def caveat(self) -> str | None:
        """Whether either model is read otherwise today, at any of the sizes."""
        is_old = any(graph and graph.reading != READING for graph in (self.graph, self.reference))
        each_shapes = map(self.region.shapes, self.region.sizes() if is_old else ())
        return next(filter(None, map(self.caveat_at, each_shapes)), None)

    def caveat_at(self, shapes: Mapping[str, tuple[int, ...]]) -> str | None:
        own = reading_caveat(self.graph, shapes, self.certificate.arithmetic)
        return own or (reading_caveat(self.reference, shapes, Arithmetic()) if self.reference else None)

    def program(self, sizes: Sizes) -> tuple[Program, list[Structure]]:
        """Lowered, with its fixed integers as constants."""
        programs, structure = own_pair(self.graph, self.region.shapes(sizes), self.certificate.claims)
        return with_fixed_integers(programs.float), structure


def with_fixed_integers(program: Program) -> Program:
    fixed = fixed_integers(program)
    if not fixed:
        return program
    values = replay(program.returning(fixed), {})
    return with_constants(program, {var: values[name] for name, var in fixed.items()})
