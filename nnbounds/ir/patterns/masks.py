"""Attention masks: the tensors that put scores out of a softmax."""

from collections.abc import Mapping

import numpy as np

from nnbounds.ir.patterns.tracing import only_carries
from nnbounds.ir.program import BOOL, Binding, Program, Var
from nnbounds.semantics.formats import FLOAT16, is_float

_QUANTISERS = ("QuantizeLinear", "DequantizeLinear", "QLinearAdd", "QLinearWhere", "QLinearSoftmax")


def masking(program: Program) -> tuple[frozenset[Var], frozenset[Var]]:
    """The steps that may read an infinity, and the tensors that reach a softmax by such steps alone.

    Those steps move, select or compare, or add on the way to a softmax: to an exponential that is summed. A
    runtime's exponential takes an infinity in at the step that clamps its argument from below.
    """
    summed: set[Var] = set()
    to_softmax: set[Var] = set()
    steps: set[Var] = set()
    for binding in reversed(program.bindings):
        op, var, primitive = binding.op, binding.var, binding.primitive
        in_exp = any(program.definition[x].source.inside == "exp" for x in (var, *binding.args))
        if op == "sum" or (var in summed and (only_carries(binding) or in_exp)):
            summed.update(binding.args)
        compares = primitive.comparing or (op == "cast" and var.dtype == BOOL)
        passive = only_carries(binding) or primitive.selecting or compares
        is_exp = op == "exp" or (in_exp and op == "max")
        on_the_way = (is_exp and var in summed) or (var in to_softmax and (passive or op in ("add", "sub")))
        if on_the_way:
            to_softmax.update(binding.args)
        if passive or on_the_way:
            steps.add(var)
    return frozenset(steps), frozenset(to_softmax)


def through_quantisers(program: Program, to_softmax: frozenset[Var]) -> frozenset[Var]:
    """With the tensors that reach those in the same way, but are quantised on the way. A finite mask survives that."""
    found = set(to_softmax)
    for binding in reversed(program.bindings) if found else ():
        if binding.var in found and (
            binding.source.op_type in _QUANTISERS
            or only_carries(binding)
            or binding.primitive.selecting
            or binding.op in ("add", "sub")
        ):
            found.update(binding.args)
    return frozenset(found)


def possible_masks(program: Program) -> set[Var]:
    """The tensors that go to a softmax as masks do, perhaps after being multiplied by 0 or 1."""
    found = set(masking(program)[1])
    for binding in reversed(program.bindings):
        if binding.var in found and (only_carries(binding) or binding.op in ("mul", "select")):
            found.update(binding.args)
    return found


def free_of_data(program: Program) -> set[Var]:
    """The floats made from integers and scalar constants alone, as attention masks are."""
    data: set[Var] = set()
    for binding in program.bindings:
        holds_data = binding.op == "input" or (binding.op == "constant" and binding.params["value"].size > 1)
        if is_float(binding.var.dtype) and (holds_data or not data.isdisjoint(binding.args)):
            data.add(binding.var)
    return {var for var in program.definition if is_float(var.dtype)} - data


def may_be_masked(x: Var, definition: Mapping[Var, Binding]) -> bool:
    """Whether `x` may be infinite, in some format, with no fault before it.

    That takes a large constant, moved, chosen or added. One that is clamped stays finite.
    """
    pending, seen = [x], {x}
    while pending:
        binding = definition[pending.pop()]
        if binding.op == "constant" and (np.abs(binding.params["value"]) > np.float32(FLOAT16.largest)).any():
            return True
        if (binding.primitive.linear or binding.primitive.selecting) and "clamp" not in binding.params:
            pending += [arg for arg in binding.args if is_float(arg.dtype) and arg not in seen]
            seen.update(binding.args)
    return False
