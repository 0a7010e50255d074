"""The status that inputs' results give. Checkers work it out for themselves."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

from nnbounds.certificate.claims import Claims, InputResult, Status
from nnbounds.semantics.float_side import RecordedOutputs

Demand = Literal["faults", "bound", "tolerance", "argmax", "top-k", "cosine"]

WORST_FIRST = ("refuted", "unknown", "proved")
_UNMET = {
    "tolerance": "the error exceeds the tolerance",
    "argmax": "the argmax is not the real one",
    "top-k": "the top {0.top_k} is not the real one",
    "cosine": "a row's cosine with the real one is under {0.min_cosine!r}",
}
_UNDECIDED = {
    "faults": "its fault is not proved harmless",
    "argmax": "the argmax is not proved to be the real one",
    "top-k": "the top {0.top_k} is not proved to be the real one",
    "cosine": "a cosine of {0.min_cosine!r} is not proved",
}


def unmet(demand: Demand, claims: Claims) -> str:
    return _UNMET[demand].format(claims)


def gate_answers(claims: Claims, result: Any) -> Iterator[tuple[Demand, bool | None]]:
    """Whether an input's outputs meet each limit that the claims set."""
    if claims.tolerance:
        yield "tolerance", result.within_tolerance
    if "argmax" in (claims.require or ()):
        yield "argmax", result.argmax_stable
    if "top-k" in (claims.require or ()):
        yield "top-k", result.top_k_stable
    if claims.min_cosine:
        yield "cosine", result.cosine_met


def _answers(claims: Claims, result: InputResult) -> Iterator[tuple[Demand, bool | None]]:
    if not isinstance(claims.float_side, RecordedOutputs):
        absorbed = result.absorbed if claims.allow_absorbed else False
        yield "faults", {"finite": True, "unknown": None}.get(result.verdict, absorbed)
    elif not claims.is_gated:
        yield "bound", None if result.max_error is None else True
    yield from gate_answers(claims, result)


def outcome(claims: Claims, result: InputResult) -> tuple[Status, str | None]:
    """Of one input, with the reason unless it is proved."""
    answers = dict(_answers(claims, result))
    if missed := [demand for demand, answer in answers.items() if answer is False]:
        if missed[0] != "faults":
            return "refuted", unmet(missed[0], claims)
        harm = ", which is not harmless" if claims.allow_absorbed else ""
        return "refuted", f"{result.verdict} at {result.first_fault!r}{harm}"
    if undecided := [demand for demand, answer in answers.items() if answer is None]:
        own = undecided[0] in _UNDECIDED and (undecided[0], result.verdict) != ("faults", "unknown")
        words = _UNDECIDED[undecided[0]].format(claims) if own else None
        return "unknown", ": ".join(filter(None, (words, result.reason)))
    return "proved", None


def status_of(claims: Claims, results: Sequence[InputResult]) -> tuple[Status, str | None]:
    """The worst outcome, with the reason of the first input that has it. A fault comes before any other refutation."""

    def rank(result: InputResult) -> tuple[int, bool]:
        status = outcome(claims, result)[0]
        faults = result.verdict in ("overflow", "nan") and not result.absorbed
        return WORST_FIRST.index(status), not faults

    worst = min(results, key=rank)
    status, reason = outcome(claims, worst)
    return status, None if status == "proved" else f"input {worst.index}: {reason}"
