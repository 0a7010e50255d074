"""Errors beside the size of the outputs, in words."""

from collections.abc import Sequence

from nnbounds.certificate.diagnosis import OutputSize
from nnbounds.engine.output_sizes import LARGE_SHARE

NO_BOUND = "the error has no bound"


def size_at(sizes: Sequence[OutputSize], index: int) -> OutputSize | None:
    return next((size for size in sizes if size.input == index), None)


def beside(size: OutputSize) -> str:
    return f"{size.output!r} is typically {size.typical:.3g} in size"


def wrong_element(size: OutputSize) -> str:
    assert size.wrong is not None
    place = f"{size.output!r}{list(size.wrong.element) or ''}"
    return f"{place} is {size.wrong.float_value}, and {size.wrong.real_value} in the reals"


def large_error(sizes: Sequence[OutputSize], numbered: bool = True) -> str | None:
    """The inputs of a region are not `numbered`: a place in its enumeration would be taken for a value."""
    wrong = [size for size in sizes if size.wrong]
    if not wrong:
        return None
    first = f"input {wrong[0].input}"
    inputs = first if len(wrong) == 1 else f"{len(wrong):,} inputs, first {first}"
    if not numbered:
        inputs = "1 input" if len(wrong) == 1 else f"{len(wrong):,} inputs, and in the first"
    return f"an output is far off for {inputs}: {wrong_element(wrong[0])}"


def is_loose(bound: float | None, size: float) -> bool:
    return bound is not None and bound > LARGE_SHARE * size > 0


def loose_bound(bound: float | None, size: str) -> str:
    return f"the error bound of {bound!r} says little, as {size}"
