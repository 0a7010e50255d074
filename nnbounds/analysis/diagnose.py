"""Explaining a fault: where it is, what the real value is there, and what to try."""

import math
from dataclasses import dataclass, replace
from decimal import MAX_EMAX, MIN_EMIN, Context
from fractions import Fraction
from typing import Literal

import numpy as np

from nnbounds.analysis.constants import ConstantLoss, constant_losses
from nnbounds.analysis.remedies import Option, Remedies, Tried
from nnbounds.certificate.claims import Claims, InputResult
from nnbounds.certificate.diagnosis import FaultReport
from nnbounds.engine.faults import Fault
from nnbounds.engine.options import Effort
from nnbounds.engine.pinned_run import run_watched
from nnbounds.engine.prepared import Prepared
from nnbounds.engine.tensors import Query
from nnbounds.frontend.operators.table import QUANTISED
from nnbounds.inputs.input_set import Stacked
from nnbounds.ir.builder import Builder
from nnbounds.ir.program import Binding, Program, Var
from nnbounds.presentable import Presentable
from nnbounds.semantics.formats import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    FORMATS,
    Format,
    integer_limits,
    is_float,
    is_narrow,
)

_SIX_DIGITS = Context(prec=6, Emax=MAX_EMAX, Emin=MIN_EMIN)
_NEARBY_STEPS = 6
"""How far behind a fault a constant that the format cannot hold is still suspected."""

Cause = Literal[
    "absorbed", "input", "unsaturated", "masked row", "real fails", "runtime",
    "rounded integer", "float to integer", "narrowed integer", "wrapped integer",
    "large constant", "small constant", "accumulator", "too large", "rounding",
]  # fmt: skip


@dataclass(frozen=True)
class Advice(Presentable):
    """A certificate stores its words."""

    cause: Cause
    dtype: np.dtype
    constant: ConstantLoss | None = None
    tried: tuple[Tried, ...] = ()
    can_fix: bool = False

    def __str__(self) -> str:
        return self._presentation().headline


@dataclass(frozen=True)
class _RealValue:
    text: str
    fails: bool | None
    value: Fraction | None = None

    @property
    def size(self) -> Fraction | None:
        return None if self.value is None else abs(self.value)


def diagnose(
    prepared: Prepared, remedies: Remedies, feeds: Stacked, result: InputResult, effort: Effort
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
        type_name, limit = format.name, format.largest
        advice = _advice(prepared, fault, real, format, remedies, result)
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
        advice=str(advice),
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


def _integer_advice(binding: Binding, real: _RealValue) -> Advice:
    dtype = binding.var.dtype
    least, most = integer_limits(dtype)
    if real.value is not None and least <= real.value <= most:
        return Advice("rounded integer", dtype)
    if is_float(binding.args[0].dtype):
        return Advice("float to integer", dtype)
    return Advice("narrowed integer" if binding.op == "cast" else "wrapped integer", dtype)


def _advice(
    prepared: Prepared, fault: Fault, real: _RealValue, format: Format, remedies: Remedies, result: InputResult
) -> Advice:
    claims, source = remedies.task.claims, fault.binding.source
    if result.absorbed:
        return Advice("absorbed", format.dtype)
    if fault.binding.op == "input":
        return Advice("input", format.dtype)
    constant = None
    if claims.arithmetic.constants != "clamp":
        constant = _unrepresentable_constant(prepared.stacked(1).program, fault)
    cause = _cause(prepared, fault, real, format, claims, constant)
    options = _options(cause, format, claims)
    is_half = format in (FLOAT16, BFLOAT16) and any(option == "keep_float32" for option, _ in options)
    if result.outputs_finite and not (claims.allow_absorbed or claims.profile):
        options.insert(0, ("allow_absorbed", ""))
    can_fix = is_half and not any(node.operator in QUANTISED for node in remedies.workspace.graph.nodes)
    return Advice(cause, format.dtype, constant, tuple(remedies.tried(result.index, options, source)), can_fix)


def _cause(
    prepared: Prepared, fault: Fault, real: _RealValue, format: Format, claims: Claims, constant: ConstantLoss | None
) -> Cause:
    operator = fault.binding.source.op_type
    if real.fails:
        return "masked row" if "softmax" in operator.lower() or operator == "Attention" else "real fails"
    if not prepared.pair.is_one_program:
        return "runtime"
    if is_narrow(format.dtype):
        return "unsaturated"
    if constant:
        return "large constant" if constant.overflow else "small constant"
    if format == claims.arithmetic.accumulate and not format.holds(FLOAT32):
        return "accumulator"
    return "too large" if real.size is not None and real.size > format.largest else "rounding"


def _options(cause: Cause, format: Format, claims: Claims) -> list[tuple[Option, str]]:
    """Those that are worth trying, the least change first."""
    if cause == "runtime":
        return [("kernels", "pinned")]
    if cause in ("masked row", "real fails", "unsaturated"):
        return []
    options: list[tuple[Option, str]] = []
    if cause in ("large constant", "small constant"):
        options.append(("constants", "clamp"))
    if cause == "accumulator" and not (claims.profile and claims.profile.accumulate):
        options.append(("accumulate", FLOAT32.name))
    if not format.holds(FLOAT32):
        options.append(("keep_float32", ""))
    if format != FLOAT64:
        options.append(("format", (BFLOAT16 if format == FLOAT16 else FLOAT64).name))
    return options


def _unrepresentable_constant(program: Program, fault: Fault) -> ConstantLoss | None:
    """A constant that rounds to infinity anywhere behind the fault, or a single one near it that rounds to 0."""
    behind = program.returning({"fault": fault.binding.var})
    near = {fault.binding.var}
    for _ in range(_NEARBY_STEPS):
        near |= {arg for var in near for arg in program.definition[var].args}
    readers = {program.definition[var].source.node for var in near}
    for loss in constant_losses(behind):
        if loss.overflow and (fault.misused_mask or fault.kind == "nan"):
            return loss
        if loss.vanish == loss.elements and loss.reader in readers and fault.binding.primitive.singular:
            return loss
    return None
