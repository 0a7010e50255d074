"""How large the outputs are, to set their errors beside. These are estimates, and no part of any claim."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from nnbounds.certificate.claims import InputResult
from nnbounds.certificate.diagnosis import OutputSize, WrongElement
from nnbounds.engine.roundoff import Roundoff

LARGE_SHARE = 0.25
"""An error is large if it is this much of the element's real value, and of the output's typical size too."""


def output_sizes(errors: Mapping[str, Roundoff], results: Sequence[InputResult]) -> list[OutputSize]:
    """For each input, the size of its first output with a large error, or else of that with the largest bound."""
    typical = {name: error.typical for name, error in errors.items()}
    sizes = []
    for at, result in enumerate(results):
        bounds = result.output_errors
        largest = max(bounds, key=lambda name: bounds[name] or 0)
        name, wrong = largest, None
        for own, bound in bounds.items():
            may_be_large = bound is None or bound > LARGE_SHARE * typical[own][at]
            if may_be_large and (wrong := _most_wrong(errors[own], at, typical[own][at])):
                name = own
                break
        sizes.append(OutputSize(result.index, name, float(_short(min(typical[name][at], 1e308))), wrong))
    return sizes


def _short(value: float) -> str:
    """Rounded twice, so that a short binary fraction and the end of an enclosure round it give the same digits."""
    return f"{float(f'{float(value):.6g}'):.3g}"


def _most_wrong(error: Roundoff, at: int, typical: float) -> WrongElement | None:
    """Of the elements that are finite on both sides. Its values are rounded, so that no precision picks another."""
    with np.errstate(all="ignore"):
        scale = np.maximum(np.abs(error.estimates[at]), typical)
        large = error.both_finite[at] & (error.interval[0][at] > LARGE_SHARE * scale)
        if not large.any():
            return None
        order = np.where(large, np.log2(error.interval[0][at]), -np.inf).astype(np.float16)
    element = tuple(map(int, np.unravel_index(np.argmax(order), order.shape)))
    return WrongElement(element, _short(error.floats[at][element]), _short(error.estimates[at][element]))


def notable(sizes: Iterable[OutputSize], results: Sequence[InputResult]) -> tuple[OutputSize, ...]:
    """Those of the inputs that a summary may name: with a large error, the largest bound, or a fault's first."""
    first_with_fault = {(result.verdict, result.first_fault): result.index for result in reversed(results)}
    named = {max(results, key=lambda result: result.max_error or 0).index}
    named |= {index for (_, node), index in first_with_fault.items() if node is not None}
    present = {result.index for result in results}
    kept = (size for size in sizes if size.input in named or (size.wrong and size.input in present))
    return tuple(sorted(kept, key=lambda size: size.input))
