"""Claims about a small program, in Gappa's language. Step n is `fn` in floats and `rn` in the reals."""

from collections.abc import Iterator, Sequence

from nnbounds.errors import UsageError
from nnbounds.ir.primitives import primitives_with
from nnbounds.proof.scalar.steps import Scalar, Scalars
from nnbounds.semantics.formats import COMPUTING_FORMATS

_HALVINGS, _LEAST_HALVINGS = 12, 5
"""For all inputs together, and for each. Without a limit, Gappa does not stop at a claim that it cannot prove."""
_LITERALS = {"sqrt(2)": "sqrt(2)", "sqrt(2/pi)": None, "0.044715": "0.044715"}
FORMULAS: dict[str, str | None] = {
    **dict.fromkeys(("floor", "exp", "log", "erf", "tanh", "sigmoid", "sin", "cos", "pow")),  # Gappa has none of these
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "fma": "{0} * {1} + {2}",
    "sqrt": "sqrt({0})",
    "cast": "{0}",
    "neg": "-{0}",
    "abs": "|{0}|",
    "max": "({0} + {1} + |{0} - {1}|) / 2",
    "min": "({0} + {1} - |{0} - {1}|) / 2",
}


def number(x: float) -> str:
    top, bottom = x.as_integer_ratio()
    return f"{top}b{1 - bottom.bit_length()}"


def _formula(scalars: Scalars, step: Scalar) -> str:
    if step.op == "pow" and scalars.steps[step.args[1]].ends == (2, 2):
        return "{0} * {0}"
    formula = (_LITERALS | FORMULAS)[step.op]
    if formula is None:
        raise UsageError(f"Gappa has no {step.op}, which node {step.node!r} needs: try --to fpcore")
    return formula


def name(scalars: Scalars, place: int, meaning: str) -> str:
    step = scalars.steps[place]
    if step.op == "constant":
        return f"({number(step.ends[0])})"
    return f"x{place}" if step.op == "input" else f"{meaning}{place}"


def _definitions(scalars: Scalars, steps: Sequence[tuple[int, Scalar]], meanings: str) -> Iterator[str]:
    for format in COMPUTING_FORMATS:
        yield f"@{format.name}_ = float<{format.precision},{format.min_exponent + 1 - format.precision},ne>;"
    for place, step in steps:
        if step.op == "input":
            yield f"x{place} = {step.format.name}_(any{place});"
        elif step.op != "constant":
            for meaning in meanings:
                exact = _formula(scalars, step).format(*(name(scalars, arg, meaning) for arg in step.args))
                rounds = meaning == "f" and step.op not in primitives_with("exact")
                yield f"{meaning}{place} = {f'{step.format.name}_({exact})' if rounds else exact};"


def _script(scalars: Scalars, roots: Sequence[int], meanings: str, claims: Sequence[str], hint: str) -> str:
    steps = scalars.needed(roots)
    inputs = [(place, step.ends) for place, step in steps if step.op == "input"]
    given = [f"x{place} in [{number(lower)}, {number(upper)}]" for place, (lower, upper) in inputs]
    both = "\n  /\\ "
    lines = [
        f"#@ -Edichotomy={max(_HALVINGS // max(len(inputs), 1), _LEAST_HALVINGS)}",
        *_definitions(scalars, steps, meanings),
        f"{{ {both.join(given or ['0 in [0, 0]'])}",
        f"  -> {both.join(claims)} }}",
    ]
    if hint and (split := [f"x{place}" for place, (lower, upper) in inputs if lower < upper]):
        lines.append(f"{hint} $ {', '.join(split)};")
    return "\n".join(lines) + "\n"


def no_fault(scalars: Scalars, ranges: Sequence[tuple[int, float, float]]) -> str:
    """Every step is defined and within its format, and these steps are within these ends."""
    roots = [place for places in scalars.outputs.values() for place in places]
    computed = [(place, step) for place, step in scalars.needed(roots) if step.op not in ("input", "constant")]
    claims = [f"|f{place}| <= {number(step.format.largest)}" for place, step in computed]
    claims += [f"{name(scalars, step.args[1], 'f')} <> 0" for _, step in computed if step.op == "div"]
    claims += [f"{name(scalars, step.args[0], 'f')} >= 0" for _, step in computed if step.op == "sqrt"]
    claims += [f"{name(scalars, place, 'f')} in [{number(lower)}, {number(upper)}]" for place, lower, upper in ranges]
    return _script(scalars, roots, "f", claims or ["0 in [0, 0]"], "")


def error_bound(scalars: Scalars, place: int, atol: float, rtol: float = 0.0) -> str:
    exact = name(scalars, place, "r")
    error = f"|{name(scalars, place, 'f')} - {exact}|" + (f" - {number(rtol)} * |{exact}|" if rtol else "")
    return _script(scalars, [place], "fr", [f"{error} <= {number(atol)}"], error)
