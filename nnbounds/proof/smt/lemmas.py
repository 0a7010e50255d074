"""The general rules, proved for all values from the definitions that the ground steps use."""

from dataclasses import replace

from nnbounds.proof.smt.statement import Statement, lemma, symbols

AXIOMS = (
    "the power series of exp, atanh, erf, sin, cos and π, and that a tail whose terms halve is at most twice its first",
    "the identities that reduce arguments and that define log, tanh, sigmoid and pow, and their values at infinity",
    "e^x ≤ 2^x for x ≤ 0, 1 − erf x ≤ e^(−x²) for x ≥ 0, and that erf, sin and cos have slopes under 2",
    "that rounding, floor and truncation never decrease",
    "induction over the terms of a dot product",
)

_A, _B, _C = "ak al ah", "bk bl bh", "ck cl ch"
_X, _Y = f"(encloses {_A} xk x)", f"(encloses {_B} yk y)"
_EXAMPLE = {"S": "4.0", "p": "2.0", "q": "3.0", "al": "1.0", "ah": "1.0", "ak": "FINITE", "bk": "FINITE"}


def _lemma(name: str, conclusion: str, *hypotheses: str) -> Statement:
    stated, used = lemma(name, conclusion, *hypotheses), symbols(" ".join([conclusion, *hypotheses]))
    return replace(stated, example=tuple(f"(= {x} {value})" for x, value in _EXAMPLE.items() if x in used))


def _step(name: str, arguments: str, kind: str, value: str, *hypotheses: str) -> Statement:
    """If the step holds and the operands enclose x and y, its result encloses the value of this kind."""
    operands = (_X, _Y) if _B in arguments else (_X,)
    conclusion = f"(encloses {_C} {kind} {value})"
    return _lemma(name, conclusion, f"({name}-step {arguments} {_C})", "(distinct ck ANYTHING)", *operands, *hypotheses)


def _decision(name: str, conclusion: str, test: str) -> Statement:
    return _lemma(name, conclusion, test, _X, _Y)


LEMMAS = (
    _step("neg", _A, "(neg-kind xk)", "(- x)"),
    _step("add", f"{_A} {_B}", "(add-kind xk yk)", "(+ x y)"),
    _step("mul", f"S {_A} {_B}", "(mul-kind xk x yk y)", "z", "(> S 0.0)", "(= (* S z) (* x y))"),
    _step(
        "div",
        f"S {_A} {_B}",
        "(div-kind xk yk y)",
        "z",
        "(> S 0.0)",
        "(ite (= yk FINITE) (or (= y 0.0) (= (* z y) (* S x))) (= z 0.0))",
    ),
    _step("scale", f"p q {_A}", "xk", "z", "(= (* q z) (* p x))"),
    _step("sqrt", f"S {_A}", "(sqrt-kind xk x)", "z", "(> S 0.0)", "(>= z 0.0)", "(or (< x 0.0) (= (* z z) (* S x)))"),
    _step("max", f"{_A} {_B}", "(larger xk yk)", "(max-value xk x yk y)"),
    _step("hull", f"{_A} {_B}", "k", "z", "(or (and (= k xk) (= z x)) (and (= k yk) (= z y)))"),
    _step("blur", f"{_A} {_B}", "xk", "(+ x z)", "(<= (size z) (* 2.0 (size y)))"),
    _lemma("dot: an operand", "(and (= xk FINITE) (<= 0.0 (- x al) u))", _X, f"(narrow u {_A})"),
    _lemma(
        "dot: one term",
        "(<= (size (- (* (+ al d) (+ bl e)) (* al bl))) (dot-radius 1.0 (size al) u (size bl) v))",
        *("(<= 0.0 d u)", "(<= 0.0 e v)"),
    ),
    _lemma(
        "dot: one more term",
        "(<= (size (+ d e)) (dot-radius (+ n 1.0) (+ a p) u (+ b q) v))",
        "(<= (size d) (dot-radius n a u b v))",
        "(<= (size e) (dot-radius 1.0 p u q v))",
    ),
    _lemma(
        "dot: the result",
        f"(encloses {_C} FINITE z)",
        *("(> S 0.0)", "(<= (size (- (* S z) m)) r)", f"(dot-step S m r {_C})", "(distinct ck ANYTHING)"),
    ),
    _decision("surely-before", "(before xk x yk y)", f"(surely-before {_A} {_B})"),
    _decision("never-before", "(not (before xk x yk y))", f"(never-before {_A} {_B})"),
    _decision("less", "(less xk x yk y)", f"(less-is {_A} {_B} true)"),
    _decision("not less", "(not (less xk x yk y))", f"(less-is {_A} {_B} false)"),
    _decision("equal", "(equal xk x yk y)", f"(equal-is {_A} {_B} true)"),
    _decision("not equal", "(not (equal xk x yk y))", f"(equal-is {_A} {_B} false)"),
    _lemma("distance", f"(<= (nearest xk y {_A}) (size (- y x)) (farthest xk y {_A}))", _X, "(= ak FINITE)"),
    _lemma("surely-within", "(within A R yk y xk x)", _X, "(>= R 0.0)", f"(surely-within A R yk y {_A})"),
    _lemma("surely-beyond", "(not (within A R yk y xk x))", _X, "(>= R 0.0)", f"(surely-beyond A R yk y {_A})"),
)
