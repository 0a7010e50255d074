"""Recorded outputs as a float side: for each input, a program of constants. Every checker then takes it as it is."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from nnbounds.certificate.claims import InputResult
from nnbounds.certificate.document import Certificate
from nnbounds.errors import CertificateError, InputError, UsageError
from nnbounds.files import StrPath
from nnbounds.frontend.graph import Graph
from nnbounds.inputs.input_set import InputSet, Stacked
from nnbounds.inputs.recorded import SavedTensors, read_outputs
from nnbounds.ir.builder import Builder
from nnbounds.ir.program import Program, ProgramPair, Source
from nnbounds.proof.common.sources import embedded_arrays, located, require_data

_SOURCE = Source("recorded outputs", "Constant")
_CLAIMS = ("tolerance", "padding", "top_k", "require", "min_cosine")


def verified_outputs(
    certificate: Certificate, graph: Graph, programs: Iterable[Program], given: StrPath | None
) -> list[dict[str, np.ndarray]] | None:
    """`programs` has the model's program for each input. The outputs come in the model's order."""
    named = certificate.outputs
    if named is None:
        if given is not None:
            raise UsageError("outputs were given, but the certificate is not about recorded outputs")
        return None
    if certificate.labels or certificate.accuracy or certificate.claims.beyond(*_CLAIMS):
        raise CertificateError("of recorded outputs, only bounds, a tolerance, cosines and rankings are claimed")
    embedded = given is None and named.values is not None
    path = None if embedded else located(named.path, "outputs") if given is None else Path(given)
    try:
        saved, sha256 = read_outputs(path or embedded_arrays(named, len(certificate.inputs)))
        tensors = SavedTensors(str(path or "the certificate"), saved, graph, len(certificate.inputs))
        names = [name for name in graph.outputs if name in tensors.supplied]
        outputs = [{name: tensors.one(own, name, at)[0] for name in names} for at, own in enumerate(programs)]
    except InputError as error:
        raise CertificateError(f"the outputs are not those that were certified: {error}") from None
    values = InputSet(tuple(Stacked.of([one]) for one in outputs), path, sha256)
    require_data(named, values, len(outputs), "output", given=given is not None)
    ranked = certificate.top_k or any(result.argmax_stable is not None for result in certificate.inputs)
    if graph.outputs[0] not in names and ranked:
        raise CertificateError("an argmax or a top k is claimed, but the model's first output was not recorded")
    return outputs


def as_a_run(outputs: Mapping[str, np.ndarray], real: Program, result: InputResult) -> tuple[ProgramPair, InputResult]:
    """The result gets the verdict of the constants, which is no claim of the certificate's."""
    b = Builder()
    b.source = _SOURCE
    constants = b.finish({name: b.constant(x) for name, x in outputs.items()})
    has_nan = any(np.isnan(x).any() for x in outputs.values())
    own = replace(result, verdict="nan" if has_nan else "finite", first_fault=_SOURCE.node if has_nan else None)
    return ProgramPair(constants, real), own
