"""One output element of a small program, in FPCore 2.0, the language of FPBench."""

from nnbounds.proof.scalar.steps import Scalar, Scalars
from nnbounds.semantics.formats import Format

_PRECISIONS = {"float64": "binary64", "float32": "binary32", "float16": "binary16", "bfloat16": "(float 8 16)"}
_ROUNDED_ONCE = "(cast (! :precision real {}))"
_LITERALS = {"sqrt(2)": "(sqrt 2)", "sqrt(2/pi)": "(sqrt (/ 2 PI))", "0.044715": "0.044715"}
TERMS = {
    **{op: f"({op} {{}})" for op in ("cast", "floor", "sqrt", "exp", "log", "erf", "tanh", "sin", "cos", "pow", "fma")},
    "neg": "(- {})",
    "abs": "(fabs {})",
    "sigmoid": _ROUNDED_ONCE.format("(/ 1 (+ 1 (exp (- {}))))"),
    "add": "(+ {})",
    "sub": "(- {})",
    "mul": "(* {})",
    "div": "(/ {})",
    "max": "(fmax {})",
    "min": "(fmin {})",
}
"""`{}` stands for all the operands."""


def _in(format: Format, term: str) -> str:
    return f"(! :precision {_PRECISIONS[format.name]} {term})"


def _term(step: Scalar) -> str:
    if step.op == "constant":
        return step.ends[0].hex()
    if step.op in _LITERALS:
        return _ROUNDED_ONCE.format(_LITERALS[step.op])
    return TERMS[step.op].format(" ".join(f"t{arg}" for arg in step.args))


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
