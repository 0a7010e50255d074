"""What `run` wrote, in words."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nnbounds.certificate.claims import Claims
from nnbounds.report.certificate import described
from nnbounds.report.kernels import kernels_note
from nnbounds.report.summary import Row
from nnbounds.wording import counted

_SHOWN_ARRAYS = 8


def written_rows(path: str, arrays: Mapping[str, np.ndarray], inputs: int) -> Iterator[Row]:
    yield "Wrote", f"{path}: {counted(len(arrays), 'array')} for {counted(inputs, 'input')}"
    for name, x in list(arrays.items())[:_SHOWN_ARRAYS]:
        yield "", f"{name}: {x.dtype.name}{list(x.shape)}"


def run_rows(faults: Sequence[Mapping[str, Any]], claims: Claims, warnings: Sequence[str]) -> Iterator[Row]:
    """`faults` are as the JSON lists them."""
    if faults:
        first = "{verdict} at {first_fault!r}, for input {index}".format(**faults[0])
        yield "Faults", f"in {counted(len(faults), 'input')}; the first is {first}"
    else:
        yield "Faults", "none"
    yield "Arithmetic", described(claims.arithmetic)
    yield "Profile", kernels_note(claims.kernels)
    yield from (("Note", warning) for warning in warnings)
