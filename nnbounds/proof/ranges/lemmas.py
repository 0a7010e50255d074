"""Why the rules in rules.smt2 are sound, for all values. A lemma named a step is one step of an induction."""

from dataclasses import replace

from nnbounds.proof.ranges.terms import rules
from nnbounds.proof.smt.statement import Statement, lemma


def stated(name: str, hypotheses: str, conclusion: str) -> Statement:
    """A lemma that may use the functions of rules.smt2."""
    own = lemma(name, conclusion, f"(and {hypotheses})")
    return replace(own, declarations=(rules(), *own.declarations), logic="ALL", rules=False)


_BOXES = "(<= al a ah) (<= bl b bh)"
_FLUSH = "(or (= y r) (and (< (size r) N) (= y 0.0)))"


def _no_farther_than(candidate: str) -> str:
    return f"(=> (<= (size {candidate}) L) (<= (size (- r x)) (size (- {candidate} x))))"


LEMMAS = (
    stated("sum", _BOXES, "(and (<= (+ al bl) (+ a b) (+ ah bh)) (<= (- al bh) (- a b) (- ah bl)))"),
    stated("product", _BOXES, "(<= (product_low al ah bl bh) (* a b) (product_high al ah bl bh))"),
    stated("magnitude", "(<= al a ah)", "(<= (near al ah) (size a) (far al ah))"),
    stated("square", "(<= 0.0 al (size a) ah)", "(<= (* al al) (* a a) (* ah ah))"),
    stated("reciprocal", "(<= bl b bh) (> (near bl bh) 0.0)", "(<= (/ 1.0 bh) (/ 1.0 b) (/ 1.0 bl))"),
    stated("maximum", _BOXES, "(<= (most al bl) (most a b) (most ah bh))"),
    stated(
        "comparison",
        _BOXES,
        "(and (<= (truth (< ah bl)) (truth (< a b)) (truth (< al bh)))"
        " (<= (truth (and (= al bh) (= ah bl))) (truth (= a b)) (truth (and (<= al bh) (<= bl ah)))))",
    ),
    stated(
        "rounding to nearest, in this format or a wider one",
        "(<= el x eh) (<= 0.0 N L) (> H 0.0) (nearest el eh lo hi L H N) "
        + " ".join(map(_no_farther_than, ("lo", "hi", "L", "(- L)")))
        + _FLUSH,
        "(and (<= lo y hi) (< (size r) (+ L H)))",
    ),
    stated(
        "rounding in any direction",
        f"(<= el x eh) (directed el eh lo hi L H N) (=> (<= lo x) (<= lo r)) (=> (<= x hi) (<= r hi)) {_FLUSH}",
        "(and (<= lo y hi) (<= (size r) L))",
    ),
    stated(
        "integers, which differ by 1 or more if at all",
        "(or (>= x lo) (<= x (- lo 1.0))) (or (<= x hi) (>= x (+ hi 1.0))) (<= el x eh)"
        " (<= m y M) (=> (<= m x M) (= y x)) (whole el eh lo hi m M)",
        "(<= lo y hi)",
    ),
    stated(
        "an inexact function",
        "(<= el x eh) (>= r 0.0) (<= (size (- y x)) (+ (* r (size x)) a))",
        "(<= (inexact_low el eh r a) y (inexact_high el eh r a))",
    ),
    stated(
        "step: one more rounding of a term",
        "(>= k 0.0) (> u 0.0) (< (* (+ k 1.0) u) 1.0)",
        "(<= (* (+ 1.0 (gamma k u)) (+ 1.0 u)) (+ 1.0 (gamma (+ k 1.0) u)))",
    ),
    stated(
        "step: a rounded partial sum, whose terms have magnitudes that add up to S",
        "(>= g 0.0) (>= u 0.0) (>= t 0.0) (<= (size x) S) (<= (size (- y x)) (+ (* g S) t))"
        " (<= (size (- r y)) (+ (* u (size y)) a))",
        "(<= (size (- r x)) (+ (* (- (* (+ 1.0 g) (+ 1.0 u)) 1.0) S) (* (+ 1.0 u) t) a))",
    ),
    stated(
        "a product by its positive and negative parts",
        "(= p (most a 0.0)) (= m (most (- a) 0.0)) (= P (most b 0.0)) (= M (most (- b) 0.0))",
        "(= (* a b) (- (+ (* p P) (* m M)) (* p M) (* m P)))",
    ),
    stated(
        "step: Cauchy and Schwarz",
        "(>= P 0.0) (>= Q 0.0) (<= (* d d) (* P Q))",
        "(<= (* (+ d (* x w)) (+ d (* x w))) (* (+ P (* x x)) (+ Q (* w w))))",
    ),
    stated("step: weights of a given total", "(<= d (* P W)) (>= x 0.0) (<= w W)", "(<= (+ d (* x w)) (* (+ P x) W))"),
    stated(
        "step: losses add up",
        "(>= x 0.0) (<= 0.0 r 1.0) (<= 0.0 s 1.0) (>= a 0.0) (>= y (- (* (- 1.0 r) x) a)) (>= z (- (* (- 1.0 s) y) b))",
        "(>= z (- (* (- 1.0 r s) x) a b))",
    ),
    stated(
        "a floor absorbs an absolute loss",
        "(< r 1.0) (>= a 0.0) (< 0.0 f) (<= f y) (>= y (- (* (- 1.0 r) x) a))",
        "(<= x (* (excess r a f) y))",
    ),
    stated(
        "a row whose squares add up to S, over its computed root d",
        "(> D 0.0) (> B 0.0) (> d 0.0) (>= q 0.0) (>= t 0.0) (<= S (* D B q q)) (<= q (* A d)) (>= (* t t) (* D B))",
        "(<= S (* t A d t A d))",
    ),
    stated(
        "a rounded reciprocal",
        "(< 0.0 d) (<= d D) (>= a 0.0) (<= y (+ (/ (+ 1.0 u) d) a))",
        "(<= y (/ (+ 1.0 u (* a D)) d))",
    ),
    stated(
        "step: one more rounding of an envelope",
        "(>= G 1.0) (>= u 0.0) (>= a 0.0) (<= (size y) (* G (+ x t))) (<= (size (- r y)) (+ (* u (size y)) a))",
        "(<= (size r) (* G (+ 1.0 u) (+ x t a)))",
    ),
    stated(
        "a row less its maximum m, where either may be flushed",
        "(>= N 0.0) (<= x m) (or (= a x) (and (< (size x) N) (= a 0.0))) (or (= b m) (and (< (size m) N) (= b 0.0)))",
        "(and (<= (- a b) N) (=> (= x m) (>= (- a b) (- N))))",
    ),
)
