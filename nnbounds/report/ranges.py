"""The ranges of tensors, in words."""

import math
from collections.abc import Iterator, Mapping
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal

import numpy as np

from nnbounds.arith.enclosure import Enclosure
from nnbounds.report.kernels import COPY
from nnbounds.report.summary import Row
from nnbounds.semantics.kernels import PINNED
from nnbounds.wording import counted

_SHOWN_ELEMENTS = 16
_DOWN, _UP = Context(7, ROUND_FLOOR), Context(7, ROUND_CEILING)


def range_rows(found: Mapping[str, Enclosure], profile: str, kernels: str, path: str | None) -> Iterator[Row]:
    copy = "" if kernels == PINNED.name else COPY
    meanings = {"pinned": f"{copy}the {kernels} run", "real": "the values in exact arithmetic"}
    yield "Ranges of", meanings.get(profile, f"every runtime in the profile {profile}") + ", over the whole region"
    for name, x in found.items():
        whole = _span(x.lower.min(initial=np.inf), x.upper.max(initial=-np.inf)) if x.lower.size else "it is empty"
        how = "; exact, since every input was run" if x.tight else ""
        yield name, f"{list(x.shape)}: {whole}{how}"
        if 1 < x.lower.size <= _SHOWN_ELEMENTS:
            yield from (("", f"{list(at)} {_span(x.lower.item(at), x.upper.item(at))}") for at in np.ndindex(x.shape))
    if path:
        yield "Wrote", f"{path}: the ends for each element of {counted(len(found), 'tensor')}"
    elif any(x.lower.size > _SHOWN_ELEMENTS for x in found.values()):
        yield "Note", "-o or --json gives a range for each element"


def _span(lower: float, upper: float) -> str:
    """Rounded outward."""
    if math.isnan(lower) or math.isnan(upper):
        return "NaN or undefined for some input"
    if (lower, upper) == (-math.inf, math.inf):
        return "no bound was found, and a fault is not ruled out"
    return f"{float(_DOWN.plus(Decimal(lower))):.7g} to {float(_UP.plus(Decimal(upper))):.7g}"
