"""Which of onnxruntime's kernels computes each binding of the graph that it runs."""

import math
from collections.abc import Callable, Iterator
from itertools import groupby

import numpy as np

from nnbounds.ir.composites import total
from nnbounds.ir.onnxruntime import eigen, functions, norms, products
from nnbounds.ir.onnxruntime.attention import attention, rotate
from nnbounds.ir.onnxruntime.steps import Steps, no_rule
from nnbounds.ir.program import Binding, Program, Var
from nnbounds.semantics.formats import FLOAT32, is_float
from nnbounds.semantics.order import Order
from nnbounds.semantics.runtime import Runtime

_AS_WRITTEN = "Add Sub Mul Div Sqrt Cast CastLike CumSum Sum LeakyRelu PRelu"
"""Operators whose kernels take the same basic steps as the importer writes."""

_WITH_RULES = (
    "MatMul FusedMatMul Gemm FusedGemm ReduceSum ReduceMean Pow Exp Log Sin Cos Erf Tanh Sigmoid Softmax LogSoftmax "
    "Reciprocal Gelu BiasGelu FastGelu QuickGelu LayerNormalization RMSNormalization SimplifiedLayerNormalization "
    "SkipLayerNormalization SkipSimplifiedLayerNormalization EmbedLayerNormalization Attention RotaryEmbedding Conv"
)


def with_runtime_steps(program: Program, runtime: Runtime) -> Program:
    """Every step that rounds becomes those of onnxruntime's kernel. Raises `NotReproduced` if one has no rule."""
    lowering = _Lowering(program, runtime)
    for binding in program.bindings:
        lowering.add(binding)
    outputs = {name: lowering.new[var] for name, var in program.outputs.items()}
    tensors = {name: lowering.new[var] for name, var in program.tensors.items()}
    return lowering.steps.finish(outputs, tensors)


class _Lowering:
    def __init__(self, program: Program, runtime: Runtime) -> None:
        self.program, self.steps = program, Steps(runtime)
        self.new: dict[Var, Var] = {}

    def add(self, binding: Binding) -> None:
        self.steps.source = binding.source
        self.new[binding.var] = self._lowered(binding, [self.new[arg] for arg in binding.args])

    def _lowered(self, binding: Binding, args: list[Var]) -> Var:
        s, var, op_type = self.steps, binding.var, binding.source.op_type
        params = dict(binding.params)
        body = params.pop("body", None)
        rounds = any(is_float(x.dtype) for x in (var, *args)) and not binding.primitive.exact
        if not rounds or op_type in _AS_WRITTEN.split() or binding.op == "cast" or 0 in var.shape:
            return body(s, *args, **params) if body else s.copy(binding, *args)
        if var.dtype != FLOAT32.dtype:
            raise no_rule(binding.source, f"{op_type} in {var.dtype.name}")
        if op_type not in _WITH_RULES.split():
            raise no_rule(binding.source, op_type)
        params.pop("staged", None)  # which only rounds to formats below float32
        if binding.op in _BODIES:
            return _BODIES[binding.op](s, *args, **params)
        match binding.op:  # these look at where their operands come from
            case "gemm" if op_type == "Conv":
                return self._convolution(binding, *args)
            case "matmul" | "gemm":
                return self._product(binding, *args, **params)
            case "sum":
                return self._sum(binding, *args)
            case "mean" if op_type == "ReduceMean":
                return s.step("div", self._sum(binding, *args), args[0].sizes[-1])
            case "div" if op_type == "Reciprocal":
                return eigen.reciprocal(s, args[1])
            case "pow":
                return self._power(binding, *args)
        raise no_rule(binding.source, f"{binding.op} in {op_type}")

    def _moves(self, binding: Binding, var: Var) -> Iterator[Binding]:
        """How the node of `binding` rearranged one of its inputs to give `var`, last step first, and then the input."""
        step = self.program.definition[var]
        while step.op in ("reshape", "transpose") and step.source is binding.source:
            yield step
            step = self.program.definition[step.args[0]]
        yield step

    def _product(
        self, binding: Binding, x: Var, y: Var, addend: Var | None = None, *, alpha: float = 1.0, beta: float = 1.0
    ) -> Var:
        s, rank = self.steps, max(x.rank, y.rank)
        (*left, rows), (*right, weights) = (self._moves(binding, var) for var in binding.args[:2])
        constant = weights.var not in self.program.varying and weights.source.node not in s.runtime.fusions.overridable
        turned = _is_transposed(left)
        merged = 2 <= weights.var.rank <= rows.var.rank and math.prod(y.sizes[:-2]) == 1 and not turned
        packed = constant and weights.var.rank == 2
        layout = products.Layout(turned, _is_transposed(right), packed, merged, weights.var.rank == 1)
        x, y = (s.reshape(z, (1,) * (rank - z.rank) + z.shape) for z in (x, y))
        return products.product(s, x, y, layout, alpha, addend, 1.0 if addend is None else beta)

    def _convolution(self, binding: Binding, windows: Var, filters: Var, bias: Var | None = None) -> Var:
        """The filters multiply the windows, and the bias comes last. On x86, images have kernels of their own."""
        s, (*_, weights) = self.steps, self._moves(binding, binding.args[1])
        _, channels, *kernel = weights.var.sizes
        if s.on_arm or len(kernel) != 2 or weights.var in self.program.varying:
            result = s.swapped(products.product(s, s.swapped(filters), s.swapped(windows), products.Layout()))
        elif channels < 8 and filters.sizes[1] == 1:  # one group of few channels, as in a patch embedding
            result = s.bind("matmul", windows, filters, order=Order(block=math.prod(kernel)))
        else:
            raise no_rule(binding.source, "Conv on blocks of channels")
        return result if bias is None else s.step("add", result, bias)

    def _sum(self, binding: Binding, x: Var) -> Var:
        """The kernel depends on how the kept and the reduced axes alternate in the node's input."""
        s = self.steps
        *moves, given = self._moves(binding, binding.args[0])
        perm = next((step.params["perm"] for step in moves if step.op == "transpose"), range(given.var.rank))
        kept = list(perm)[: x.rank - 1]
        runs = [(is_kept, list(axes)) for is_kept, axes in groupby(range(given.var.rank), kept.__contains__)]
        pattern = "".join("K" if is_kept else "R" for is_kept, _ in runs)
        sizes = [math.prod(given.var.sizes[axis] for axis in axes) for _, axes in runs]
        if pattern in ("R", "KR"):
            return eigen.row_sums(s, x)
        if pattern == "KRK" and sizes[0] > 1:  # each matrix is multiplied by a row of ones
            ones = s.constant(np.ones((1, 1, sizes[1])), x.dtype)
            matrices = s.reshape(self.new[given.var], tuple(sizes))
            return s.reshape(products.product(s, ones, matrices, products.Layout()), binding.var.shape)
        if pattern == "RKR" and sizes[1] > 1:
            rows = eigen.row_sums(s, s.reshape(self.new[given.var], tuple(sizes)))
            return s.reshape(s.bind("sum", s.transpose(rows, (2, 1, 0))), binding.var.shape)
        return s.bind("sum", x)

    def _power(self, binding: Binding, x: Var, y: Var) -> Var:
        s, exponent = self.steps, self.program.definition[binding.args[1]]
        while exponent.op in ("reshape", "cast"):
            exponent = self.program.definition[exponent.args[0]]
        single = exponent.op == "constant" and math.prod(y.sizes) == 1 and math.prod(x.sizes) > 1
        if single and (value := exponent.params["value"].item()) in (2, 3):
            square = s.bind("mul", x, x)
            return square if value == 2 else s.bind("mul", square, x)
        return s.c_library("pow", x, y)


def _is_transposed(moves: list[Binding]) -> bool:
    return any(step.op == "transpose" and step.params["perm"][-1] != step.var.rank - 1 for step in moves)


def _biased_gelu(s: Steps, *terms: Var, tanh: bool) -> Var:
    return (functions.gelu_tanh if tanh else functions.gelu)(s, total(s, *terms))


def _layer_norm(s: Steps, x: Var, scale: Var, bias: Var | None = None, *, epsilon: float) -> Var:
    return norms.norm(s, x, scale, bias, centred=True, epsilon=epsilon)


def _rms_norm(s: Steps, x: Var, scale: Var, *, epsilon: float) -> Var:
    return norms.norm(s, x, scale, None, centred=False, epsilon=epsilon)


def _skip_norm(s: Steps, *operands: Var, terms: int, centred: bool, epsilon: float) -> Var:
    scale, *bias = operands[terms:]
    x = total(s, *operands[:terms])
    if s.source.op_type == "EmbedLayerNormalization":
        return norms.embedding_norm(s, x, scale, bias[0], epsilon)
    return norms.norm(s, x, scale, bias[0] if bias else None, centred=centred, epsilon=epsilon, skip=True)


_BODIES: dict[str, Callable[..., Var]] = {
    "exp": functions.exp,
    "erf": functions.erf,
    "tanh": functions.tanh,
    "sigmoid": functions.sigmoid,
    "log": eigen.log,
    "sin": eigen.sin,
    "cos": eigen.cos,
    "softmax": functions.softmax,
    "log_softmax": functions.log_softmax,
    "gelu": functions.gelu,
    "gelu_tanh": functions.gelu_tanh,
    "biased_gelu": _biased_gelu,
    "swish": functions.swish,
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
    "skip_norm": _skip_norm,
    "attention": attention,
    "rotate": rotate,
    "total": total,
}
"""By primitive or composite: `rule(steps, *operands, **params)`."""
