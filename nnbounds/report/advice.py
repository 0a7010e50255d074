"""What to do about a fault, in words."""

import math
import shlex

from nnbounds.analysis.diagnose import Advice
from nnbounds.analysis.remedies import Tried
from nnbounds.report.summary import Summary
from nnbounds.semantics.formats import integer_limits
from nnbounds.wording import counted

_FINAL = {
    "absorbed": "None is needed for these inputs: the fault is proved harmless.",
    "input": "The input itself is not finite: mend what produces it.",
    "unsaturated": "The value does not fit {type}, and this step does not saturate: rescale it, or set saturate=1.",
    "masked row": (
        "No precision helps: a row is masked entirely by -inf, as left padding under a causal mask does. "
        "Pad on the right, or let each position attend to itself."
    ),
    "real fails": "No precision helps, since exact arithmetic fails here too: guard this step, or change the input.",
}
_INTEGERS = {
    "rounded integer": ". The true value fits, so earlier rounding is the cause: clip the value before the cast.",
    "float to integer": ", and runtimes differ on any other value: clip it before the cast, or cast to a wider type.",
    "narrowed integer": ", so the result wraps round, and no float format helps: clip it before the cast.",
    "wrapped integer": (
        ", so the result wraps round, and no float format helps: cast the operands to a wider or signed type first."
    ),
}
_CAUSES = {
    "large constant": "Constant {0.constant!r}, of size {0.largest:.6g}, rounds to infinity in {0.format}",
    "small constant": "Constant {0.constant!r}, of size {0.smallest:.6g}, rounds to 0 in {0.format}",
    "accumulator": "This step may run in the {type} accumulator",
    "too large": "The true value does not fit {type}",
    "rounding": "The true value fits, so earlier rounding is the cause",
    "runtime": "This step is one of the runtime's kernels",
}


def advice_summary(advice: Advice) -> Summary:
    return Summary("refuted", "Advice", _words(advice), [])


def _words(advice: Advice) -> str:
    name = advice.dtype.name
    if advice.cause in _FINAL:
        return " ".join([_FINAL[advice.cause].format(type=name), *map(_other, advice.tried)]).strip()
    if advice.cause in _INTEGERS:
        return "{} holds {} to {}".format(name, *integer_limits(advice.dtype)) + _INTEGERS[advice.cause]
    cause = _CAUSES[advice.cause].format(advice.constant, type=name)
    working = next((one for one in advice.tried if one.outcome == "works" and one.option != "allow_absorbed"), None)
    if working and working.option == "kernels":
        first = (
            f"{cause}, and they are the cause: with --kernels pinned there is no fault. Rescale or rewrite this step."
        )
    elif working:
        error = f", and an error of about {working.share:.2g} times the outputs' size" if working.share else ""
        first = f"{cause}: try {_flag(working)}, which gave no fault on {counted(working.inputs, 'input')}{error}."
    else:
        first = f"{cause}." if advice.can_fix else f"{cause}: rescale or rewrite this step."
    fix = f"`nnbounds fix --format {name}` finds the nodes to keep in float32, and writes a certified model."
    others = (_other(one) for one in advice.tried if one is not working)
    return " ".join(filter(None, [first, *others, fix if advice.can_fix else ""]))


def _flag(tried: Tried) -> str:
    return f"--{tried.option.replace('_', '-')} {shlex.quote(tried.value)}"


def _other(tried: Tried) -> str:
    if tried.option == "allow_absorbed":
        return "The outputs are hardly changed, so --allow-absorbed may accept it." * (tried.outcome == "works")
    flag = "Keeping its module in float32" if tried.option == "keep_float32" else f"Using {_flag(tried)}"
    if tried.outcome == "faults":
        return f"{flag} still meets a fault."
    harm = f"are off by {tried.share:.2g} times their size" if math.isfinite(tried.share) else "are wrong"
    return f"{flag} only hides the fault: the outputs {harm}."
