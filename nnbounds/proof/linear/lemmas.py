"""Why the linear bounds hold, for all real values. A lemma named a step is one step of an induction."""

from nnbounds.proof.ranges.lemmas import LEMMAS as _OF_RANGES
from nnbounds.proof.ranges.lemmas import stated

_ROUNDINGS = ("step: one more rounding of a term", "step: a rounded partial sum", "product", "reciprocal", "maximum")

LEMMAS = (
    stated("a line under a hinge", "(<= 0.0 t 1.0)", "(<= (* t d) (most d 0.0))"),
    stated(
        "a line over a hinge",
        "(<= lo d hi) (<= 0.0 s 1.0) (>= c (* s (most (- lo) 0.0))) (>= c (* (- 1.0 s) (most hi 0.0)))",
        "(<= (most d 0.0) (+ (* s d) c))",
    ),
    stated(
        "maxima, minima and magnitudes are hinges",
        "true",
        "(and (= (most a b) (+ b (most (- a b) 0.0))) (= (least a b) (- b (most (- b a) 0.0)))"
        " (= (size a) (- (* 2.0 (most a 0.0)) a)))",
    ),
    stated(
        "a line over the maximum of a row",
        "(<= lo x hi) (<= lo t hi) (<= y t) (<= t (+ (* s lo) c)) (<= hi (+ (* s hi) c))",
        "(<= (most x y) (+ (* s x) c))",
    ),
    stated(
        "a product around any p and q",
        "(<= (size (- a p)) r) (<= (size (- b q)) s)",
        "(<= (size (- (* a b) (- (+ (* q a) (* p b)) (* p q)))) (* r s))",
    ),
    stated(
        "a quotient around any r and q",
        "(= a (* z b))",
        "(= z (+ (* r a) (- (* q r b)) q (* (- z q) (- 1.0 (* r b)))))",
    ),
    stated(
        "a line over a piece of a curve, at the share t of its width h",
        "(<= 0.0 t 1.0) (<= b m) (>= m 0.0) (<= p c) (<= q c)",
        "(<= (+ (* (- 1.0 t) p) (* t q) (* 0.5 b t (- 1.0 t) h h)) (+ c (* 0.125 m h h)))",
    ),
    stated(
        "the difference of two products",
        "(<= (size (- d m)) r)",
        "(<= (size (- (- (* c d) (* a b)) (+ (* (- c a) m) (* a (- d b))))) (* (size (- c a)) r))",
    ),
    stated(
        "a slope that is cut short",
        "(<= (size d) r) (<= (size (- s t)) e)",
        "(<= (size (- (* s (+ c d)) (+ (* s c) (* t d)))) (* e r))",
    ),
    stated(
        "step: substituting two lines for one element",
        "(<= (- (* (- m h) d) e) y (+ (* (+ m h) d) e))",
        "(<= (* w y) (+ (* (+ (* w m) (* (size w) h)) d) (* (size w) e)))",
    ),
    stated(
        "step: a coefficient that is cut short",
        "(<= (size d) r) (<= (size (- w v)) u)",
        "(<= (* w d) (+ (* v d) (* u r)))",
    ),
    stated(
        "step: a weighted sum of inequalities that hold",
        "(>= w 0.0) (>= x a) (>= y b)",
        "(and (>= (+ x (* w y)) (+ a (* w b)))"
        " (=> (or (> x a) (and (> w 0.0) (> y b))) (> (+ x (* w y)) (+ a (* w b)))))",
    ),
    stated(
        "a product of two numbers by their digits",
        "(= a (+ p q r)) (= b (+ s t v))",
        "(= (* a b) (+ (* p s) (* q s) (* p t) (* p v) (* r s) (* (- a p) (- b s))))",
    ),
    *(lemma for lemma in _OF_RANGES if lemma.title.removeprefix("lemma ").split(",")[0] in _ROUNDINGS),
)
