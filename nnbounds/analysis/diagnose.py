"""Explaining a fault: where it is, what the real value is there, and what to try."""

import math
import re
import shlex
from dataclasses import dataclass, replace
from decimal import MAX_EMAX, MIN_EMIN, Context
from fractions import Fraction

import numpy as np

from nnbounds.analysis.constants import constant_losses
from nnbounds.certificate.claims import InputResult
from nnbounds.certificate.diagnosis import FaultReport
from nnbounds.engine.faults import Fault
from nnbounds.engine.options import Effort
from nnbounds.engine.pinned_run import run_watched
from nnbounds.engine.prepared import Prepared
from nnbounds.engine.tensors import Query
from nnbounds.inputs.input_set import Stacked
from nnbounds.ir.builder import Builder
from nnbounds.ir.program import Binding, Program, Var
from nnbounds.semantics.formats import (
    FLOAT16,
    FLOAT32,
    FLOAT64,
    FORMATS,
    Arithmetic,
    Format,
    integer_limits,
    is_float,
    is_narrow,
)

_SIX_DIGITS = Context(prec=6, Emax=MAX_EMAX, Emin=MIN_EMIN)
_NEARBY_STEPS = 6
"""How far behind a fault a constant that the format cannot hold is still suspected."""
_RUNTIME_ADVICE = (
    "Rescale or rewrite this step. If --kernels pinned meets no fault, the runtime's kernels are the cause."
)


@dataclass(frozen=True)
class _RealValue:
    text: str
    fails: bool | None
    value: Fraction | None = None

    @property
    def size(self) -> Fraction | None:
        return None if self.value is None else abs(self.value)


def diagnose(
    prepared: Prepared, arithmetic: Arithmetic, feeds: Stacked, result: InputResult, effort: Effort
) -> FaultReport:
    """For one input that meets a fault."""
    fault = run_watched(prepared, feeds, effort).faults[0]
    assert fault is not None
    program, binding = prepared.stacked(1).program, fault.binding
    # The fault names a binding of the stacked program, so that is the one to question, with its feeds as they are.
    once_more = Stacked(1, {name: array[None] for name, array in feeds.arrays.items()})
    operands = Prepared(program.returning({str(at): arg for at, arg in enumerate(binding.args)}))
    values = list(Query(operands, once_more, effort).values().values())
    real = _RealValue("unknown", None)
    if element := _real_element(prepared, fault):
        query = Query(Prepared(element, hint=prepared.hint), once_more, effort)
        real = _real_value(*query.enclosures(None)["element"].exact())
    format = next((FORMATS[x.dtype] for x in (binding.var, *binding.args) if is_float(x.dtype)), FLOAT64)
    if binding.var in prepared.stacked(1).fault_rules.fitting:
        type_name, limit = binding.var.dtype.name, float(integer_limits(binding.var.dtype)[1])
        real, advice = _in_full(real), _integer_advice(binding, real)
    else:
        type_name, limit, advice = format.name, format.largest, _advice(program, fault, real, format, arithmetic)
        if not (prepared.pair.is_one_program or real.fails or binding.op == "input"):
            advice = _RUNTIME_ADVICE
    return FaultReport(
        input=result.index,
        kind=fault.kind,
        node=binding.source.node,
        op_type=binding.source.op_type,
        module=binding.source.module,
        step=binding.op,
        format=type_name,
        limit=limit,
        element=fault.element,
        operands=_operands(binding, values, (0, *fault.element)),
        real_value=real.text,
        real_fails=real.fails,
        reaches_outputs=not result.outputs_finite,
        max_error=result.max_error,
        advice=advice,
    )


def _real_element(prepared: Prepared, fault: Fault) -> Program | None:
    """A runtime's steps have no real meaning. Only the last step of a node has one: the model's tensor of its name."""
    program, var, element = prepared.stacked(1).program, fault.binding.var, (0, *fault.element)
    if prepared.pair.is_one_program:
        return _one_element(program, var, element)
    real, same = prepared.stacked_real(1).program, {var}
    for step in program.bindings:
        if step.source == fault.binding.source and step.op in ("reshape", "select", "concat") and same & set(step.args):
            same.add(step.var)
    for name, own in program.tensors.items():
        if own in same and name in real.tensors and math.prod(real.tensors[name].sizes) == math.prod(var.sizes):
            place = np.unravel_index(np.ravel_multi_index(element, var.sizes), real.tensors[name].sizes)
            return _one_element(real, real.tensors[name], tuple(map(int, place)))
    return None


def _one_element(program: Program, var: Var, element: tuple[int, ...]) -> Program:
    b = Builder()
    b.bindings, b.source = list(program.bindings), program.definition[var].source
    for axis, index in enumerate(element):
        var = b.bind("slice", var, axis=axis, start=index, step=1, size=1)
    outputs = {"element": b.reshape(var, ())}
    return b.finish(outputs).returning(outputs)


def _real_value(lowers: np.ndarray, uppers: np.ndarray) -> _RealValue:
    lower, upper = lowers.item(), uppers.item()
    if isinstance(lower, Fraction):
        middle = Fraction(0) if lower <= 0 <= upper else (lower + upper) / 2
        digits = _SIX_DIGITS.divide(middle.numerator, middle.denominator)
        return _RealValue(f"{float(digits):.6g}" if 1e-300 < abs(middle) < 1e300 else str(digits), False, middle)
    if lower != lower:
        return _RealValue("undefined", True)
    return _RealValue(str(lower), True) if lower == upper else _RealValue("unknown", None)


def _in_full(real: _RealValue) -> _RealValue:
    """An integer near the end of its type needs all its digits."""
    return replace(real, text=str(real.value)) if real.value is not None and abs(real.value) < 10**21 else real


def _operands(binding: Binding, values: list[np.ndarray], element: tuple[int, ...]) -> tuple[str, ...]:
    """What the step read for this element: single values, or the rows of a sum or product."""
    if binding.primitive.movement:  # a stored NaN on its way to an output
        return ()
    keys: list[list[int | slice]] = [
        [min(i, size - 1) for i, size in zip(element, x.shape, strict=True)] for x in values
    ]
    if binding.primitive.row_wise:
        keys[0][-1] = slice(None)
    if binding.op == "matmul":
        keys[1][-2] = slice(None)
    return tuple(_described(np.asarray(x[tuple(key)])) for x, key in zip(values, keys, strict=True))


def _described(values: np.ndarray) -> str:
    values, style = (values.astype(np.float64), ".6g") if is_float(values.dtype) else (values.astype(object), "d")
    if not values.ndim:
        return f"{values.item():{style}}"
    return f"{values.size} values from {values.min():{style}} to {values.max():{style}}"


def _integer_advice(binding: Binding, real: _RealValue) -> str:
    least, most = integer_limits(binding.var.dtype)
    holds = f"{binding.var.dtype.name} holds {least} to {most}"
    if real.value is not None and least <= real.value <= most:
        return f"{holds}. The true value fits, so earlier rounding is the cause: clip the value before the cast."
    if is_float(binding.args[0].dtype):
        return f"{holds}, and runtimes differ on any other value: clip it before the cast, or cast to a wider type."
    remedy = "clip it before the cast" if binding.op == "cast" else "cast the operands to a wider or signed type first"
    return f"{holds}, so the result wraps round, and no float format helps: {remedy}."


def _advice(program: Program, fault: Fault, real: _RealValue, format: Format, arithmetic: Arithmetic) -> str:
    source = fault.binding.source
    if fault.binding.op == "input":
        return "The input itself is not finite: mend what produces it."
    if is_narrow(format.dtype) and not real.fails:
        return f"The value does not fit {format.name}, and this step does not saturate: rescale it, or set saturate=1."
    if real.fails:
        if "softmax" in source.op_type.lower() or source.op_type == "Attention":
            return (
                "No precision helps: a row is masked entirely by -inf, as left padding under a causal mask does. "
                "Pad on the right, or let each position attend to itself."
            )
        return "No precision helps, since exact arithmetic fails here too: guard this step, or change the input."
    if arithmetic.constants != "clamp" and (cause := _unrepresentable_constant(program, fault)):
        return f"{cause}: try --constants clamp."
    if arithmetic.accumulate and format == arithmetic.accumulate and not format.holds(FLOAT32):
        return f"This step may run in the {format.name} accumulator: try --accumulate float32."
    too_large = real.size is not None and real.size > format.largest
    if format.holds(FLOAT32) or (real.size is not None and real.size > FLOAT32.largest):
        wider = "" if format == FLOAT64 else ", or try --format float64"
        problem = "The true value does not fit" if too_large else "The true value fits, but rounding on the way fails"
        return f"{problem}: rescale or rewrite this step{wider}."
    keep = f"--keep-float32 {shlex.quote(_pattern(fault, arithmetic))}"
    if too_large:
        other = ", or --format bfloat16, which has float32's range" if format == FLOAT16 else ""
        return f"The true value does not fit {format.name}: try {keep}{other}."
    return f"The true value fits, so earlier rounding is the cause: try {keep}, and the nodes that feed it."


def _pattern(fault: Fault, arithmetic: Arithmetic) -> str:
    """The node's module in every layer, added to what is kept already."""
    source = fault.binding.source
    own = re.sub(r"(?<=\\\.)\d+(?=\\\.|/|$)", r"\\d+", re.escape(source.module)) + "$"
    pattern = own if source.module else f"^{re.escape(source.node)}$"
    return f"{arithmetic.keep_float32}|{pattern}" if arithmetic.keep_float32 else pattern


def _unrepresentable_constant(program: Program, fault: Fault) -> str | None:
    """A constant that rounds to infinity anywhere behind the fault, or a single one near it that rounds to 0."""
    behind = program.returning({"fault": fault.binding.var})
    near = {fault.binding.var}
    for _ in range(_NEARBY_STEPS):
        near |= {arg for var in near for arg in program.definition[var].args}
    readers = {program.definition[var].source.node for var in near}
    for loss in constant_losses(behind):
        if loss.overflow and (fault.misused_mask or fault.kind == "nan"):
            return f"Constant {loss.constant!r}, of size {loss.largest:.6g}, rounds to infinity in {loss.format}"
        if loss.vanish == loss.elements and loss.reader in readers and fault.binding.primitive.singular:
            return f"Constant {loss.constant!r}, of size {loss.smallest:.6g}, rounds to 0 in {loss.format}"
    return None
