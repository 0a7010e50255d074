"""Make every rounding explicit: give each binding its format, and replace composites by their bodies.

In the result each primitive rounds once, to the type of its variable; `matmul`, `sum` and `cumsum` round
to it after every addition. The real meaning is unchanged, since there a cast between floats is the identity.
"""

import math
from dataclasses import replace

import numpy as np

from nnbounds.errors import ModelError, UsageError
from nnbounds.ir.builder import Builder
from nnbounds.ir.kept import kept_sources
from nnbounds.ir.onnxruntime.lowering import with_runtime_steps
from nnbounds.ir.patterns.masks import may_be_masked
from nnbounds.ir.program import Binding, Program, Source, Var
from nnbounds.ir.unrounded import unrounded
from nnbounds.semantics.formats import FLOAT32, FORMATS, Arithmetic, is_float, is_narrow
from nnbounds.semantics.kernels import PINNED, Kernels
from nnbounds.semantics.runtime import requested

_MOST_ELEMENTS = 2**44


def lower(program: Program, arithmetic: Arithmetic, kernels: Kernels = PINNED) -> Program:
    if kernels.runtime:
        program = with_runtime_steps(program, kernels.runtime)
    elif requested(kernels.name):
        raise UsageError(f"the kernels {kernels.name!r} are not available here: they need the graph that it runs")
    if kernels.tensor_cores and arithmetic.accumulate not in (None, FLOAT32):
        raise UsageError(f"the tensor cores of {kernels.name!r} are modelled with a float32 accumulator, and no other")
    in_floats = unrounded(program)
    program = in_floats.program
    lowering = _Lowering(
        program, arithmetic, kernels, kept_sources(program, arithmetic.keep_float32), in_floats.as_stored
    )
    for binding in program.bindings:
        lowering.add(binding)
    outputs = {name: lowering.result(program.definition[var]) for name, var in program.outputs.items()}
    tensors = {name: lowering.new[var] for name, var in program.tensors.items()}
    return lowering.builder.finish(outputs, tensors | outputs).returning(outputs)


def _on_kernels(binding: Binding, kernels: Kernels, node_dtype: np.dtype) -> Binding:
    """A float `matmul` or `sum` gets the kernels' order or tensor core, unless a body gave it an order of its own."""
    if not binding.primitive.ordered or not is_float(binding.var.dtype) or "order" in binding.params:
        return binding
    if binding.primitive.multiplying and binding.var.dtype == FLOAT32.dtype:
        for core in kernels.tensor_cores or ():
            if core.format.dtype == node_dtype:
                return replace(binding, params={"tensor_core": core})
    order = kernels.matmul_order if binding.primitive.multiplying else kernels.sum_order
    return binding if order == binding.order else replace(binding, params={"order": order})


class _Lowering:
    def __init__(
        self,
        program: Program,
        arithmetic: Arithmetic,
        kernels: Kernels,
        kept: frozenset[Source],
        as_stored: frozenset[Var],
    ) -> None:
        self.definition = program.definition
        self.as_stored = as_stored
        """The steps of quantisation, which keep their formats and convert at their edges."""
        self.arithmetic, self.kernels, self.kept = arithmetic, kernels, kept
        self.builder = Builder()
        self.new: dict[Var, Var] = {}
        self.inputs: dict[Var, Source] = {}
        self.stored: set[Var] = set()
        """Constants, moved or not. They stay as stored until a node reads them in its own format."""
        self.converted: dict[tuple[Var, np.dtype], Var] = {}

    def add(self, binding: Binding) -> None:
        if math.prod(size for size in binding.var.shape if isinstance(size, int) and size) > _MOST_ELEMENTS:
            raise ModelError(f"{binding.source} gives {binding.var}, which no memory can hold")
        self.builder.source = binding.source
        steps, dtype = self.builder.bindings, self._dtype(binding.var, binding.source)
        first = len(steps)
        self.new[binding.var] = self._lowered(binding)
        steps[first:] = [_on_kernels(step, self.kernels, dtype) for step in steps[first:]]

    def result(self, binding: Binding) -> Var:
        self.builder.source = binding.source
        if "integers" in binding.params:
            return self.new[binding.var]
        return self._read(binding.var, self._dtype(binding.var, binding.source))

    def _lowered(self, binding: Binding) -> Var:
        b, var = self.builder, binding.var
        dtype = self._dtype(var, binding.source)
        if binding.op == "input":
            self.inputs[var] = binding.source
            return b.copy(binding)
        if binding.op == "constant" or (binding.primitive.movement and self.stored.issuperset(binding.args)):
            self.stored.add(var)
            return b.copy(binding, *(self.new[arg] for arg in binding.args))
        if var in self.as_stored:
            return b.copy(binding, *(self._read(arg, arg.dtype) for arg in binding.args))
        if binding.op == "literal":
            return b.bind("literal", name=binding.params["name"], dtype=dtype)
        if binding.op == "cast" and is_float(dtype) and is_float(binding.args[0].dtype):
            if binding.params.get("clamp") and (held := self.new[binding.args[0]]).dtype != dtype:
                return b.bind("cast", held, dtype=dtype, clamp=True)
            return self._read(binding.args[0], dtype)
        if self._only_limits_overflow(binding, dtype):
            return self._read(binding.args[0], dtype)
        args = [self._read(arg, self._dtype(arg, binding.source)) for arg in binding.args]
        if binding.op == "cast":
            return b.cast(args[0], dtype)
        if "body" not in binding.params and not binding.primitive.accumulating:
            return b.copy(binding, *args)
        if is_float(dtype):
            accumulator = self.arithmetic.accumulator(FORMATS[dtype]).dtype
            args = [b.cast(arg, accumulator) if is_float(arg.dtype) else arg for arg in args]
        params = dict(binding.params)
        body = params.pop("body", None)
        b.node_format = FORMATS[dtype] if is_float(dtype) else None
        return b.cast(body(b, *args, **params) if body else b.copy(binding, *args), dtype)

    def _only_limits_overflow(self, binding: Binding, dtype: np.dtype) -> bool:
        """Whether this is a limit that Clip leaves out, in a narrower format, where no mask can reach it.

        It could act only after an overflow, and its distance from its real value would enter every profile's bound.
        """
        if binding.op not in ("max", "min") or not is_float(dtype) or FORMATS[dtype].holds(FORMATS[binding.var.dtype]):
            return False
        limit = self.definition[binding.args[1]]
        limit = self.definition[limit.args[0]] if limit.op == "reshape" else limit
        return "clamp" in limit.params and not may_be_masked(binding.args[0], self.definition)

    def _dtype(self, var: Var, source: Source) -> np.dtype:
        """The type in which the node `source` holds a tensor of `var`'s stored type."""
        if not is_float(var.dtype) or is_narrow(var.dtype):
            return var.dtype
        if source in self.kept:
            return FLOAT32.dtype
        return self.arithmetic.format.dtype if self.arithmetic.format else var.dtype

    def _read(self, var: Var, dtype: np.dtype) -> Var:
        """The tensor in `dtype`. The rounding is charged to its first reader, unless it only gives an input
        the format that was asked for: then it is charged to that input."""
        held = self.new[var]
        if held.dtype == dtype:
            return held
        if (var, dtype) not in self.converted:
            clamp = self.arithmetic.constants == "clamp" and var in self.stored
            params = {"clamp": True} if clamp else {}
            reader = self.builder.source
            if var in self.inputs and dtype == self._dtype(var, self.inputs[var]):
                self.builder.source = self.inputs[var]
            self.converted[var, dtype] = self.builder.bind("cast", held, dtype=dtype, **params)
            self.builder.source = reader
        return self.converted[var, dtype]
