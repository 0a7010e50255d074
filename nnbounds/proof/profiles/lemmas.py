"""The rounding and remainder rules, stated for all values. The code that applies a rule names its lemma."""

from collections.abc import Iterator, Sequence

from nnbounds.proof.common.subject import Case
from nnbounds.proof.smt.statement import Statement, lemma
from nnbounds.proof.smt.terms import float_literal, widths
from nnbounds.semantics.formats import COMPUTING_FORMATS, FLOAT32, NARROW_FORMATS, Format, is_narrow

AXIOMS = (
    "Taylor's theorem, with derivatives from Arb's power series",
    "the triangle inequality over the terms of a sum, and induction over its tree",
)


def _within(x: str, bound: str) -> str:
    return f"(<= (- {bound}) {x} {bound})"


_NEAREST = _within("(- r y)", "(ite (< {0} y) (- y {0}) (- {0} y))")

_OF_REALS = (
    # y lies between neighbouring floats l and h, and r is no further from it than either. The smallest step is s.
    lemma(
        "nearest",
        f"(or {_within('(- r y)', '(* u y)')} (and (< l N) {_within('(- r y)', 's')} {_within('(- r y)', 'y')}))",
        *("(<= 0.0 l y h)", "(> u 0.0)", _NEAREST.format("l"), _NEAREST.format("h")),
        "(or (<= (- h l) (* 2.0 u l)) (and (< l N) (= (- h l) s)))",
    ),
    # Rounding takes y no further than any float a of that format is.
    lemma("nearer", _within("(- r y)", "B"), _NEAREST.format("a"), _within("(- y a)", "B")),
    # Two partial sums a and b have errors d and e, and A and B are the sums of their terms' sizes.
    lemma(
        "one more addition",
        _within("(+ d e (* t (+ a d b e)))", "(* (- (* (+ 1.0 g) (+ 1.0 u)) 1.0) (+ A B))"),
        *("(>= g 0.0)", _within("a", "A"), _within("b", "B"), _within("t", "u")),
        *(_within("d", "(* g A)"), _within("e", "(* g B)")),
    ),
    # The positive terms come to P and the negative ones to −N. A partial sum takes p and n of them.
    lemma(
        "partial sums",
        _within("(- p n)", "(/ (+ T S) 2.0)"),
        *("(<= 0.0 p P)", "(<= 0.0 n N)", "(<= (+ P N) T)", _within("(- P N)", "S")),
    ),
    # Of k terms, all but the largest, m, lose its last place. Then the result y is truncated. Both are at most T.
    lemma(
        "aligned terms",
        "(<= (+ (* (- k 1.0) 2.0 u m) (* 2.0 u y)) (* (- k 1.0) 4.0 u T))",
        *("(>= k 2.0)", "(> u 0.0)", "(<= 0.0 m T)", "(<= 0.0 y T)"),
    ),
    lemma(
        "product",
        _within("(- (* (+ p d) (+ q e)) (+ (* q (+ p d)) (* p e)))", "(* D E)"),
        *(_within("d", "D"), _within("e", "E")),
    ),
    lemma("square", "(<= 0.0 (- (* (+ p d) (+ p d)) (+ (* p (+ p d)) (* p d))) (* D D))", _within("d", "D")),
    lemma(
        "maximum",
        "(<= 0.0 (- (ite (< a b) b a) (+ (* w a) (* (- 1.0 w) b))) G)",
        *("(<= 0.0 w 1.0)", "(<= (- B) (- a b) A)", "(>= G (* (- 1.0 w) A))", "(>= G (* w B))"),
    ),
)


def _spacing(format: Format) -> Statement:
    """The step from a float l ≥ 0 to the next is at most 2u × l, or else l is subnormal and it is the smallest.

    The step is rounded upward, and scaling it by a power of two cannot underflow. Z3 has no sort for a format of 8
    bits or fewer. Times a power of two, its values are the first ones of a sort with 8 bits of exponent. Z3 cannot
    add in that sort, so float32 holds them, exactly.
    """
    wide, sizes, shift = format, widths(format), 1.0
    if is_narrow(format.dtype):
        wide, sizes, shift = FLOAT32, f"8 {format.precision}", FLOAT32.smallest_normal / format.smallest_normal
    bits, sort = sum(map(int, sizes.split())), f"(_ FloatingPoint {widths(wide)})"
    ends = (shift * x for x in (format.smallest_normal, format.smallest_subnormal, format.largest))
    scale, normal, smallest, top = (float_literal(x, wide) for x in (1 / (2 * format.unit_roundoff), *ends))

    def value(pattern: str) -> str:
        own = f"((_ to_fp {sizes}) {pattern})"
        return own if wide == format else f"((_ to_fp {widths(wide)}) RNE {own})"

    declarations = (
        f"(declare-const pattern (_ BitVec {bits}))",
        f"(define-fun l () {sort} {value('pattern')})",
        f"(define-fun gap () {sort} (fp.sub RTP {value(f'(bvadd pattern (_ bv1 {bits}))')} l))",
    )
    hypotheses = ("(fp.isPositive l)", f"(fp.lt l {top})")
    goal = f"(ite (fp.lt l {normal}) (fp.eq gap {smallest}) (fp.leq (fp.mul RTP gap {scale}) l))"
    example = (f"(= pattern (_ bv1 {bits}))",)
    return Statement(
        f"lemma spacing, in {format.name}", "lemma", (goal,), declarations, hypotheses, None, "QF_BVFP", example
    )


def lemmas(cases: Sequence[Case]) -> Iterator[Statement]:
    dtypes = {binding.var.dtype for program in {case.programs.float for case in cases} for binding in program.bindings}
    yield from _OF_REALS
    yield from (_spacing(format) for format in (*COMPUTING_FORMATS, *NARROW_FORMATS) if format.dtype in dtypes)
