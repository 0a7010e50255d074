"""One output element of a small program, in FPCore 2.0, the language of FPBench."""

from __future__ import annotations

from nnbounds.proof.ranges.scalars import Scalar, Scalars
from nnbounds.semantics.formats import Format

_PRECISIONS = {"float64": "binary64", "float32": "binary32", "float16": "binary16", "bfloat16": "(float 8 16)"}
_NAMES = {"add": "+", "sub": "-", "mul": "*", "div": "/", "neg": "-", "abs": "fabs", "max": "fmax", "min": "fmin"}
_ROUNDED_ONCE = {
    "sigmoid": "(/ 1 (+ 1 (exp (- {0}))))",
    "sqrt(2)": "(sqrt 2)",
    "sqrt(2/pi)": "(sqrt (/ 2 PI))",
    "0.044715": "0.044715",
}


def _in(format: Format, term: str) -> str:
    return f"(! :precision {_PRECISIONS[format.name]} {term})"


def _term(step: Scalar) -> str:
    args = [f"t{arg}" for arg in step.args]
    if step.op == "constant":
        return step.ends[0].hex()
    if step.op in _ROUNDED_ONCE:
        return f"(cast (! :precision real {_ROUNDED_ONCE[step.op].format(*args)}))"
    return f"({_NAMES.get(step.op, step.op)} {' '.join(args)})"


def core(scalars: Scalars, place: int, title: str, bound: float | None) -> str:
    """`title` must need no escaping. FPCore states no claims, so the bound is a property of nnbounds' own."""
    steps, format = scalars.needed([place]), scalars.steps[place].format

    def annotated(step: Scalar, term: str) -> str:
        return term if step.format == format else _in(step.format, term)

    inputs = [(f"t{at}", step) for at, step in steps if step.op == "input"]
    ranges = (f"(<= {step.ends[0].hex()} {name} {step.ends[1].hex()})" for name, step in inputs)
    lines = [
        f"(FPCore ({' '.join(annotated(step, name) for name, step in inputs)})",
        f' :name "{title}"',
        f" :precision {_PRECISIONS[format.name]}",
        f" :pre (and TRUE {' '.join(ranges)})",
        *([] if bound is None else [f" :nnbounds-max-error {bound.hex()}"]),
        " (let* (",
        *(f"   [t{at} {annotated(step, _term(step))}]" for at, step in steps if step.op != "input"),
        f"  ) t{place}))",
    ]
    return "\n".join(lines) + "\n"
