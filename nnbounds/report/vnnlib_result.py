"""The answer to a VNN-LIB file, in the form that competitions and other tools read."""

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np

from nnbounds.certificate.properties import OUT_OF_TIME, Counterexample, PropertyCertificate
from nnbounds.inputs.property_reading import PropertyFile


def result_text(certificate: PropertyCertificate, file: PropertyFile) -> str:
    """A file describes a counterexample, so `unsat` says that the property holds. Version 2.0 has a form of its own."""
    if certificate.witness:
        return "\n".join(["sat", *_assignment(certificate.witness, file), ""])
    if certificate.status == "proved":
        return "unsat\n"
    if (certificate.reason or "").startswith(OUT_OF_TIME):
        return "timed-out\n" if file.query.inputs else "timeout\n"
    return "unknown\n"


def _assignment(witness: Counterexample, file: PropertyFile) -> Iterator[str]:
    inputs = [x for name in file.inputs for x in witness.feeds[name].astype(np.float64).ravel().tolist()]
    outputs = witness.values[: file.outputs]
    if not file.query.inputs:
        named = (
            f"({letter}_{at} {_number(x)})"
            for letter, own in (("X", inputs), ("Y", outputs))
            for at, x in enumerate(own)
        )
        yield "(" + "\n ".join(named) + ")"
    values = iter([*inputs, *outputs])
    for declared in (*file.query.inputs, *file.query.results):
        yield f"{declared.name} {declared.type} [{','.join(map(str, declared.shape))}]"
        yield from map(_number, islice(values, math.prod(declared.shape)))


def _number(x: float) -> str:
    """It reads back as the same float64. SMT-LIB has no exponents."""
    return np.format_float_positional(x, trim="0")
