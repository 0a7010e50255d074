"""An absolute tolerance for comparing two runtimes, if one can tell right outputs from wrong ones."""

import math
from collections.abc import Sequence

import numpy as np

from nnbounds.analysis.compare.distance import Measured
from nnbounds.analysis.compare.results import ComparedRuntime, SuggestedTolerance
from nnbounds.analysis.compare.scales import magnitudes
from nnbounds.arith.directed import rounded_up
from nnbounds.engine.output_sizes import LIKELY_MASK
from nnbounds.engine.roundoff import largest_bound
from nnbounds.semantics.formats import FORMATS
from nnbounds.semantics.profiles import Profile

_MARGIN = 4
"""Twice, as two runtimes may err in opposite directions, and twice again for other inputs."""
_LARGEST_SHARE = 2.0**-6
"""Of the size of any output."""
_GAP = 2.0**8
"""Scales that are so far below all the others are not small by chance."""
_DEAD_SHARE = 64
"""One element in so many may lie in a channel that training has switched off, and is left out."""


class OutputSizes:
    def __init__(self) -> None:
        self.last_place = 0.0
        """About the error of one rounding of the largest element."""
        self.least: tuple[float, str] = math.inf, ""
        """The size of the smallest kind of element in any output for any input, and that output."""

    def add(self, measured: Measured) -> None:
        for name, real in measured.real.items():
            format, sizes = FORMATS.get(measured.prepared.program.outputs[name].dtype), magnitudes(real)
            if format:
                self.last_place = max(self.last_place, float(sizes.max(initial=0)) * format.unit_roundoff)
            scales = np.where(sizes > 0, measured.scales[name], np.inf).reshape(len(real), -1)
            ordinary = ((sizes > 0) & (real > LIKELY_MASK)).reshape(len(real), -1).sum(1)
            self.least = min(self.least, (_small_size(scales, ordinary // _DEAD_SHARE), name))


def _small_size(scales: np.ndarray, dead: np.ndarray) -> float:
    """In each row, less its `dead` least scales: the first octile of those below the first gap. The least of them."""
    if not scales.size:
        return math.inf
    ordered = np.sort(scales)
    with np.errstate(all="ignore"):
        before_gap = np.diff(ordered, append=np.inf, axis=1) / _GAP > ordered
    last = (before_gap & (np.arange(scales.shape[1]) >= dead[:, None])).argmax(1)
    return float(ordered[np.arange(len(ordered)), dead + (last - dead) // 8].min())


def suggested(
    results: Sequence[ComparedRuntime], end_to_end: float, sizes: OutputSizes, profile: Profile | None, notes: list[str]
) -> SuggestedTolerance | None:
    """None where it would hide a proved discrepancy, or errors near the size of an output."""
    error = largest_bound(result.max_error for result in results)
    if error is None or any(result.finding == "not-round-off" for result in results):
        return None
    size, output = sizes.least
    settled = all(result.finding == "round-off" for result in results)
    apart = rounded_up(2 * end_to_end, digits=2)
    if settled and profile and apart is not None and apart <= _LARGEST_SHARE * size:
        explanation = f"no two runtimes of the profile {profile.name!r} differ by more on these inputs"
        return SuggestedTolerance(apart, "proved", explanation)
    value = rounded_up(_MARGIN * max(error, sizes.last_place), digits=2)
    if value is None or value > _LARGEST_SHARE * size:
        notes.append(f"no atol is suggested: it would hide errors in {output!r}, which has entries near {size:.2g}")
        return None
    explanation = (
        f"{_MARGIN} times the largest error on these inputs, or of one rounding; it promises nothing for other "
        "inputs or runtimes" + ("" if settled else ", and a bug has not been ruled out")
    )
    return SuggestedTolerance(value, "measured", explanation)
