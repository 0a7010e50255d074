"""How large the outputs are, to set their errors beside. These are estimates, and no part of any claim."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nnbounds.arith.kinds import FINITE
from nnbounds.certificate.claims import InputResult
from nnbounds.certificate.diagnosis import OutputSize, WrongElement
from nnbounds.engine.refine import Key, placed
from nnbounds.engine.roundoff import MASKED_BELOW, Roundoff

LARGE_SHARE = 0.25
"""An error is large if it is this much of the element's real value, and of the output's typical size too."""


@dataclass(frozen=True, eq=False)
class Sizing:
    """Of some rows of an output. Axis 0 counts inputs."""

    total: np.ndarray
    count: np.ndarray
    """The sum of the finite real values' magnitudes, masks aside, and how many there are."""
    wrong: Mapping[int, tuple[float, WrongElement]]
    """By input, the largest error that is large beside its own element's value, and that element."""

    @staticmethod
    def of(error: Roundoff, key: Key = ()) -> "Sizing":
        taken = error.counted & (error.real.kinds == FINITE) & (error.estimates > MASKED_BELOW)
        axes, sizes = tuple(range(1, error.floats.ndim)), np.abs(error.estimates)
        with np.errstate(all="ignore"):
            large = error.both_finite & (error.interval[0] > LARGE_SHARE * sizes)
            wrong = {at: _most_wrong(error, at, large[at], key) for at in np.flatnonzero(large.any(axes)).tolist()}
            return Sizing(sizes.sum(axes, where=taken), taken.sum(axes), wrong)


def typical_size(parts: Sequence[Sizing]) -> np.ndarray:
    """For each input, about the mean magnitude of the finite real values, masks aside."""
    with np.errstate(all="ignore"):
        return np.asarray(sum(part.total for part in parts) / np.maximum(sum(part.count for part in parts), 1))


def output_sizes(errors: Mapping[str, Roundoff], results: Sequence[InputResult]) -> list[OutputSize]:
    return joined_sizes({name: [Sizing.of(error)] for name, error in errors.items()}, results)


def joined_sizes(outputs: Mapping[str, Sequence[Sizing]], results: Sequence[InputResult]) -> list[OutputSize]:
    """For each input, the size of its first output with a large error, or else of that with the largest bound."""
    typical = {name: typical_size(parts) for name, parts in outputs.items()}
    sizes = []
    for at, result in enumerate(results):
        bounds = result.output_errors
        name, wrong = max(bounds, key=lambda name: bounds[name] or 0), None
        for own in bounds:
            found = [part.wrong[at] for part in outputs[own] if at in part.wrong]
            if large := [pair for pair in found if pair[0] > LARGE_SHARE * typical[own][at]]:
                name, wrong = own, min(large, key=lambda pair: (-_rank(pair[0]), pair[1].element))[1]
                break
        sizes.append(OutputSize(result.index, name, float(_short(min(typical[name][at], 1e308))), wrong))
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
    first_with_fault = {(result.verdict, result.first_fault): result.index for result in reversed(results)}
    named = {max(results, key=lambda result: result.max_error or 0).index}
    named |= {index for (_, node), index in first_with_fault.items() if node is not None}
    present = {result.index for result in results}
    kept = (size for size in sizes if size.input in named or (size.wrong and size.input in present))
    return tuple(sorted(kept, key=lambda size: size.input))
