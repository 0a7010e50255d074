"""The groups of bindings that a profile or a rule treats as a whole."""

from __future__ import annotations

import numpy as np

from nnbounds.formats import FLOAT32, FORMATS, Format
from nnbounds.ir.fault_rules import only_carries
from nnbounds.ir.program import Binding, Program, Var


def softmax_at(program: Program, binding: Binding) -> tuple[Var, set[Var]] | None:
    """The scores and the inner steps, if this is the last step of a softmax whose insides nothing else reads."""
    if binding.op != "div":
        return None
    weights, total = (program.definition[arg] for arg in binding.args)
    if weights.op != "exp" or total.op != "sum" or total.args != (weights.var,):
        return None
    shifted = program.definition[weights.args[0]]
    if shifted.op != "sub":
        return None
    top = program.definition[shifted.args[1]]
    if top.op != "reduce_max" or top.args != shifted.args[:1]:
        return None
    inner = {top.var, shifted.var, weights.var, total.var}
    private = all(use.var in inner or use is binding for var in inner for use in program.uses[var])
    return (shifted.args[0], inner) if private and inner.isdisjoint(program.outputs.values()) else None


def bias_of(program: Program, product: Binding) -> Var | None:
    """The constant that is added straight to a product with a constant matrix."""
    var = product.var
    if program.varying.issuperset(product.args):
        return None
    while len(program.uses[var]) == 1:
        use = program.uses[var][0]
        if use.op == "add" and use.var.shape == var.shape:
            return next((arg for arg in use.args if arg not in program.varying and arg is not var), None)
        if use.op != "cast":
            break
        var = use.var
    return None


def is_float32_throughout(program: Program, var: Var) -> bool:
    """Whether a float32 tensor was not just widened from a half format."""
    binding = program.definition[var]
    while binding.var.dtype == FLOAT32.dtype and only_carries(binding) and binding.op != "concat":
        binding = program.definition[binding.args[0]]
    return var.dtype == FLOAT32.dtype and FORMATS[binding.var.dtype].holds(FLOAT32)


def variance_at(program: Program, binding: Binding) -> tuple[Var, list[Format]] | None:
    """The row x and the formats on the way, if this is the last step of mean((x − mean(x))²)."""
    formats: list[Format] = []

    def source(var: Var) -> Binding:
        """Looks through conversions, and through reshapes that only add or drop axes of size 1."""
        step = program.definition[var]
        while True:
            formats.extend([FORMATS[step.var.dtype]] if step.var.dtype in FORMATS else [])
            if (
                step.op not in ("cast", "reshape")
                or not only_carries(step)
                or _squeezed(step.var) != _squeezed(step.args[0])
            ):
                return step
            step = program.definition[step.args[0]]

    def averaged(step: Binding) -> Binding | None:
        if step.op != "div" or step.args[1] in program.varying or (total := source(step.args[0])).op != "sum":
            return None
        return source(total.args[0])

    square = averaged(binding)
    if square is None or not _is_square(program, square):
        return None
    centred = source(square.args[0])
    if centred.op != "sub" or averaged(source(centred.args[1])) is not source(centred.args[0]):
        return None
    return centred.args[0], formats


def _squeezed(var: Var) -> tuple[int, ...]:
    return tuple(size for size in var.sizes if size != 1)


def _is_square(program: Program, binding: Binding) -> bool:
    if binding.op == "pow":
        exponent = program.definition[binding.args[1]]
        while exponent.op in ("cast", "reshape", "broadcast"):
            exponent = program.definition[exponent.args[0]]
        return exponent.op == "constant" and bool(np.all(exponent.params["value"] == 2))
    return binding.op == "mul" and binding.args[0] is binding.args[1]
