"""Formulas for cosines, and for errors beside the size of their rows. Each gives what proves it and what refutes it.

An element is a float's kind and scaled value, and the enclosure of the real value. The scale cancels in all of these.
"""

from collections.abc import Sequence

from nnbounds.certificate.claims import HARMLESS_RATIO, MASK_LEVEL
from nnbounds.proof.smt.tape import Tape
from nnbounds.proof.smt.terms import (
    ANYTHING,
    FINITE,
    UNDEFINED,
    Enclosure,
    all_of,
    any_of,
    boolean,
    largest,
    rational,
    real,
    total,
)

Elements = Sequence[tuple[tuple[str, str], Enclosure]]


def _matched(row: Elements) -> tuple[str, str, str]:
    """That each pair is finite or of equal infinities, that one is surely not, and that every enclosure has a kind."""
    same = all_of(f"(and (= {kind} {real(x.kind)}) {boolean(x.kind < UNDEFINED)})" for (kind, _), x in row)
    apart = any_of(
        f"(or (= {kind} UNDEFINED) (and {boolean(x.kind != ANYTHING)} (distinct {kind} {real(x.kind)})))"
        for (kind, _), x in row
    )
    return same, apart, boolean(all(x.kind != ANYTHING for _, x in row))


def _size(distance: str, x: Enclosure) -> str:
    return f"({distance} FINITE 0.0 {x})"


def cosine(t: Tape, row: Elements, least: float) -> tuple[str, str]:
    """With d = Σ f r, the cosine is at least c > 0 exactly if d > 0 and d² ≥ c² Σ f² Σ r², or if both rows are 0.

    Each term of d is linear in r, and so is extreme at an end. Σ r² lies between the sums for the nearest and the
    farthest points from 0.
    """
    same, apart, known = _matched(row)
    finite = [(y, x) for (_, y), x in row if x.kind == FINITE]

    def summed(terms: list[str]) -> str:
        return t.named("Real", total(terms, "0.0"))

    least_dot = summed([f"(* {y} (ite (< {y} 0.0) {real(x.hi)} {real(x.lo)}))" for y, x in finite])
    most_dot = summed([f"(* {y} (ite (< {y} 0.0) {real(x.lo)} {real(x.hi)}))" for y, x in finite])
    ff = summed([f"(* {y} {y})" for y, _ in finite])
    least_rr, most_rr = (
        summed([f"(* {_size(end, x)} {_size(end, x)})" for _, x in finite]) for end in ("nearest", "farthest")
    )

    def meets(dot: str, rr: str) -> str:
        near = f"(and (> {dot} 0.0) (>= (* {dot} {dot}) (* {rational(least)} {rational(least)} {ff} {rr})))"
        return f"(or {near} (= {ff} {rr} 0.0))"

    return all_of([same, meets(least_dot, most_rr)]), f"(or {apart} (and {known} (not {meets(most_dot, least_rr)})))"


def small_errors(t: Tape, group: Elements, exactly: bool) -> tuple[str, str]:
    """Each error is at most 1 / HARMLESS_RATIO of its real value, or of the largest that is no mask; or else is 0."""
    same, apart, known = _matched(group)
    finite = [(" ".join(y), x) for y, x in group if x.kind == FINITE]
    mask = t.named("Real", f"(* {t.scale_term} {rational(MASK_LEVEL)})")

    def fit(error: str, size: str, ends: list[int]) -> str:
        sizes = [_size(size, x) for _, x in finite]
        unmasked = [f"(ite (> {real(end)} {mask}) {own} 0.0)" for end, own in zip(ends, sizes, strict=True)]
        scale = t.named("Real", largest(unmasked))
        limits = ("0.0" if exactly else f"(larger {scale} {own})" for own in sizes)
        errors = (f"(* {real(HARMLESS_RATIO)} ({error} {y} {x}))" for y, x in finite)
        return all_of(f"(<= {own} {limit})" for own, limit in zip(errors, limits, strict=True))

    surely = fit("farthest", "nearest", [x.lo for _, x in finite])
    perhaps = fit("nearest", "farthest", [x.hi for _, x in finite])
    return all_of([same, surely]), f"(or {apart} (and {known} (not {perhaps})))"
