"""Gates, absorbed faults and flips of the argmax, in words."""

from collections.abc import Iterator, Sequence
from typing import Any

from nnbounds.certificate.claims import HARMLESS_RATIO, Claims, InputResult, Tolerance
from nnbounds.certificate.diagnosis import ArgmaxFlip
from nnbounds.report.summary import Row
from nnbounds.wording import counted

_SHOWN = 3


def tolerance_in_words(tolerance: Tolerance) -> str:
    return f"atol {tolerance.atol!r}, rtol {tolerance.rtol!r}"


def gates_met(claims: Claims) -> list[str]:
    """What a proof says of the outputs, beyond the tolerance."""
    named = {"argmax": "the real argmax", "top-k": f"the real top {claims.top_k}"}
    cosine = [f"every row's cosine at least {claims.min_cosine!r}"] if claims.min_cosine else []
    return [*(named[gate] for gate in claims.require or ()), *cosine]


def proved_claim(claims: Claims, results: Sequence[InputResult]) -> str:
    absorbed = sum(bool(result.absorbed) for result in results)
    faults = f"only absorbed faults (in {counted(absorbed, 'input')})" if absorbed else "no NaN or overflow"
    return ", and ".join([faults, *["every error within the tolerance"] * bool(claims.tolerance), *gates_met(claims)])


def gates_missed(claims: Claims, results: Sequence[Any], answer: bool | None) -> Iterator[tuple[str, int]]:
    """Each gate's failure, or with None its want of an answer, and how many inputs that is so for."""
    required = claims.require or ()
    gates = (
        ("argmax" in required, "argmax_stable", "the argmax", "is not the real one"),
        ("top-k" in required, "top_k_stable", f"the top {claims.top_k}", "is not the real one"),
        (claims.min_cosine, "cosine_met", "the cosine", f"is under {claims.min_cosine!r}"),
    )
    for asked, key, name, failure in gates:
        if asked and (count := sum(getattr(result, key) is answer for result in results)):
            yield f"{name} {'is not decided' if answer is None else failure}", count


def cosine_rows(least: float | None, results: Sequence[Any]) -> Iterator[Row]:
    if not least:
        return
    answers = [result.cosine_met for result in results]
    counts = ((answers.count(answer), words) for answer, words in ((False, "missed by"), (None, "undecided for")))
    outcome = "; ".join(f"{words} {counted(count, 'input')}" for count, words in counts if count)
    worst = min(results, key=lambda result: (result.cosine or 0, result.cosine_met is not False))
    figure = f"; the least is at input {worst.index}, about {worst.cosine!r}" if worst.cosine else ""
    if not figure and worst.cosine_met is False:
        figure = f"; a row of input {worst.index} has none above 0"
    yield "Cosine", f"{least!r} for each row of each output: {outcome or 'met by every input'}{figure}"


def absorbed_rows(claims: Claims, results: Sequence[InputResult]) -> Iterator[Row]:
    faulty = [result for result in results if result.first_fault is not None]
    if not (claims.allow_absorbed and faulty):
        return
    within, scale = ("within the tolerance and ", "output") if claims.tolerance else ("", "row")
    error = f"each error is {within}at most 1/{HARMLESS_RATIO} of the largest value in its {scale}"
    meaning = f"the outputs are finite, no integer overflows, and {error}"
    harmless = sum(bool(result.absorbed) for result in faulty)
    yield "Absorbed", f"for {harmless:,} of the {counted(len(faulty), 'input')} with a fault, which means: {meaning}"


def flip_rows(flips: Sequence[ArgmaxFlip]) -> Iterator[Row]:
    """They go under the row for the argmax."""
    for flip in flips[:_SHOWN]:
        yield "", flip_in_words(flip)
    if len(flips) > _SHOWN:
        yield "", f"and {len(flips) - _SHOWN:,} more, in the JSON"


def flip_in_words(flip: ArgmaxFlip, title: str | None = None) -> str:
    place = (title or f"input {flip.input}") + (f", row {list(flip.row)}" if flip.row else "")
    others = f" (the first of {flip.rows:,})" if flip.rows > 1 else ""
    floats = "a NaN" if flip.float_class is None else f"class {flip.float_class}"
    reals = "an undefined value" if flip.real_class is None else f"class {flip.real_class}"
    margin = "" if flip.margin is None else f", which leads by {flip.margin:.3g}"
    if flip.margin == 0:
        margin = ", which ties with it and comes first"
    return f"{place}{others}: {floats} in floats, but {reals} in the reals{margin}"
