"""A small lowered program as numbered scalars, with no movement. Each binding that computes is one layer of them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from nnbounds.ir import compact
from nnbounds.ir.program import Binding, Program, Var

ZERO = 0
"""The number of a scalar that is 0, and in no layer. It pads the rows of a cumulative sum."""


class NotFlat(Exception):
    """The program is too large, or its wiring depends on its inputs. The message says which."""


@dataclass(frozen=True, eq=False)
class Layer:
    binding: Binding
    own: slice
    """The numbers of its elements, in row-major order."""
    operands: tuple[np.ndarray, ...]
    """For each operand, the number that each element reads. A product or reduction has a row for each element."""


@dataclass(frozen=True, eq=False)
class Flat:
    layers: tuple[Layer, ...]
    outputs: Mapping[str, np.ndarray]
    count: int
    reads: int


def flatten(program: Program, most_reads: int) -> Flat:
    """Its fixed integers must be constants."""
    reads = program.scalar_steps
    if reads > most_reads:
        raise NotFlat(f"the model has {reads:,} scalar steps, and the limit is {most_reads:,}")
    numbers: dict[Var, np.ndarray] = {}
    layers, count = [], ZERO + 1
    for binding in program.bindings:
        operands, shape = [numbers[arg] for arg in binding.args], binding.var.sizes
        size = math.prod(shape)
        if not size:
            numbers[binding.var] = np.zeros(shape, np.intp)
        elif binding.primitive.movement:
            numbers[binding.var] = np.broadcast_to(_moved(program, binding, operands), shape)
        else:
            layers.append(Layer(binding, slice(count, count + size), _read_by(binding, operands)))
            numbers[binding.var] = np.arange(count, count + size).reshape(shape)
            count += size
    return Flat(tuple(layers), {name: numbers[var].ravel() for name, var in program.outputs.items()}, count, reads)


def _moved(program: Program, binding: Binding, operands: list[np.ndarray]) -> np.ndarray:
    if binding.op != "gather":
        return compact.moved(binding, operands)
    indices = program.definition[binding.args[1]]
    if indices.op != "constant" or binding.params["batch"]:
        raise NotFlat(f"{binding.source} looks up entries that are not fixed")
    return np.asarray(operands[0].take(indices.params["value"].astype(np.intp), binding.params["axis"]))


def _read_by(binding: Binding, operands: list[np.ndarray]) -> tuple[np.ndarray, ...]:
    shape = binding.var.sizes
    if not binding.primitive.row_wise:
        return tuple(np.broadcast_to(x, shape).ravel() for x in operands)
    if binding.primitive.multiplying:
        operands = [operands[0][..., :, None, :], operands[1].swapaxes(-1, -2)[..., None, :, :]]
    elif binding.op == "cumsum":
        operands = [np.where(np.tri(shape[-1], dtype=bool), operands[0][..., None, :], ZERO)]
    else:  # a reduction has one element for each row
        operands = [operands[0][..., None, :]]
    length = binding.terms
    return tuple(np.broadcast_to(x, (*shape, length)).reshape(math.prod(shape), length) for x in operands)
