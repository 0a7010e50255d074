"""How large the outputs are, to set their errors beside. These are estimates, and no part of any claim.

The typical size of a tensor is the mean magnitude of its real values, without masks and outliers. An outlier is far
above the median magnitude, and above 1 too: so the peak of a softmax is none, and its tail may round to 0.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median_high

import numpy as np

from nnbounds.arith.kinds import FINITE
from nnbounds.certificate.claims import MASK_LEVEL, InputResult
from nnbounds.certificate.diagnosis import OutputSize, WrongElement
from nnbounds.engine.refine import Key, placed
from nnbounds.engine.roundoff import Roundoff

LARGE_SHARE = 0.25
"""An error is large if it is this much of the element's real value, and of the output's typical size too."""
LIKELY_MASK = 0.9 * MASK_LEVEL
"""An entry below this is taken for a mask, to which a score may have been added."""
_OUTLYING_BINS = 4
"""An outlier lies more than so many bins above the median. Each bin spans a factor of 2."""
_FEW = 2
"""So many elements may all be near 0 by chance, as a regression's result or a binary classifier's logits are."""
_OFF_ROUND = 1.1
"""Moves the bins' ends off the powers of two, whose enclosures would fall on either side by their precision."""
_ZEROS, _MASKS, _SMALLEST = range(3)
"""The first three bins. The third ends `_OUTLYING_BINS` bins below the one that holds 1."""


@dataclass(frozen=True)
class ScalarSize(OutputSize):
    """Of an output with too few elements to tell its typical size. The other inputs must tell it."""


@dataclass(frozen=True, eq=False)
class Sizing:
    """Of some rows of an output. Axis 0 counts inputs."""

    totals: np.ndarray
    counts: np.ndarray
    """[input, bin]: the sum of the finite real values' magnitudes, and how many there are."""
    wrong: Mapping[int, tuple[float, WrongElement]]
    """By input, the largest error that is large beside its own element's value, and that element."""

    @staticmethod
    def of(error: Roundoff, key: Key = ()) -> "Sizing":
        axes, sizes = tuple(range(1, error.floats.ndim)), np.abs(error.estimates)
        with np.errstate(all="ignore"):
            large = error.both_finite & (error.interval[0] > LARGE_SHARE * sizes)
            wrong = {at: _most_wrong(error, at, large[at], key) for at in np.flatnonzero(large.any(axes)).tolist()}
            return Sizing(*_histograms(error.estimates, error.counted & (error.real.kinds == FINITE)), wrong)


def _histograms(values: np.ndarray, taken: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    inputs, values = np.nonzero(taken)[0], values[taken]
    above_smallest = np.maximum(np.frexp(values / _OFF_ROUND)[1] + _OUTLYING_BINS, 0)
    bins = np.select([values == 0, values < LIKELY_MASK], [_ZEROS, _MASKS], _SMALLEST + above_smallest)
    width = int(bins.max(initial=_SMALLEST)) + 1
    places, size = inputs * width + bins, len(taken) * width
    totals, counts = (np.bincount(places, weights, size).reshape(-1, width) for weights in (np.abs(values), None))
    return totals, counts


def _added(histograms: Sequence[np.ndarray]) -> np.ndarray:
    total = np.zeros((len(histograms[0]), max(one.shape[1] for one in histograms)))
    for one in histograms:
        total[:, : one.shape[1]] += one
    return total


def typical_size(parts: Sequence[Sizing]) -> np.ndarray:
    """For each input. Where there are only masks and zeros, those are taken for ordinary values."""
    with np.errstate(all="ignore"):
        totals, counts = _added([part.totals for part in parts]), _added([part.counts for part in parts])
        running = counts[:, _SMALLEST:].cumsum(1)
        middle = _SMALLEST + np.argmax(2 * running >= running[:, -1:], axis=1, keepdims=True)
        taken = np.arange(counts.shape[1]) <= middle + _OUTLYING_BINS
        taken[:, _MASKS] = running[:, -1] == 0
        return np.asarray(totals.sum(1, where=taken) / np.maximum(counts.sum(1, where=taken), 1))


def joined_sizes(outputs: Mapping[str, Sequence[Sizing]], results: Sequence[InputResult]) -> list[OutputSize]:
    """For each input, the size of its first output with a large error, or else of that with the largest bound."""
    typical = {name: typical_size(parts) for name, parts in outputs.items()}
    few = {name: _added([part.counts for part in parts]).sum(1) <= _FEW for name, parts in outputs.items()}
    sizes = []
    for at, result in enumerate(results):
        bounds, wrong = result.output_errors, {}
        for own in bounds:
            found = [part.wrong[at] for part in outputs[own] if at in part.wrong]
            if large := [pair for pair in found if pair[0] > LARGE_SHARE * typical[own][at]]:
                wrong[own] = min(large, key=lambda pair: (-_rank(pair[0]), pair[1].element))[1]
        name = next(iter(wrong)) if wrong else max(bounds, key=lambda name: bounds[name] or 0)
        kind = ScalarSize if few[name][at] and len(wrong) <= 1 else OutputSize
        sizes.append(kind(result.index, name, float(_short(min(typical[name][at], 1e308))), wrong.get(name)))
    return sizes


def _short(value: float) -> str:
    """Rounded twice, so that a short binary fraction and the end of an enclosure round it give the same digits."""
    return f"{float(f'{float(value):.6g}'):.3g}"


def _rank(errors: np.ndarray | float) -> np.ndarray:
    """Rounded, so that no precision picks another element."""
    return np.asarray(np.log2(errors), np.float16)


def _most_wrong(error: Roundoff, at: int, large: np.ndarray, key: Key) -> tuple[float, WrongElement]:
    order = np.where(large, _rank(error.interval[0][at]), -np.inf)
    element = tuple(map(int, np.unravel_index(np.argmax(order), order.shape)))
    values = _short(error.floats[at][element]), _short(error.estimates[at][element])
    return float(error.interval[0][at][element]), WrongElement(placed(element, key), *values)


def notable(sizes: Iterable[OutputSize], results: Sequence[InputResult]) -> tuple[OutputSize, ...]:
    """Those of the inputs that a summary may name: with a large error, the largest bound, or a fault's first."""
    sizes = _beside_other_inputs(list(sizes))
    first_with_fault = {(result.verdict, result.first_fault): result.index for result in reversed(results)}
    named = {max(results, key=lambda result: result.max_error or 0).index}
    named |= {index for (_, node), index in first_with_fault.items() if node is not None}
    present = {result.index for result in results}
    kept = (size for size in sizes if size.input in named or (size.wrong and size.input in present))
    return tuple(sorted(kept, key=lambda size: size.input))


def _beside_other_inputs(sizes: Sequence[OutputSize]) -> list[OutputSize]:
    """A scalar's typical size is at least its median over the inputs."""
    scalars = defaultdict(list)
    for size in sizes:
        if isinstance(size, ScalarSize):
            scalars[size.output].append(size.typical)
    medians = {name: median_high(own) for name, own in scalars.items()}
    return [_at_least(size, medians[size.output]) if isinstance(size, ScalarSize) else size for size in sizes]


def _at_least(size: ScalarSize, typical: float) -> OutputSize:
    wrong = size.wrong
    if wrong and typical > size.typical:
        wrong = wrong if abs(float(wrong.float_value) - float(wrong.real_value)) > LARGE_SHARE * typical else None
    return OutputSize(size.input, size.output, max(size.typical, typical), wrong)
