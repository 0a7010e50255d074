"""Trials, and those for functions and sums: the inputs most likely to take a runtime outside a profile."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from nnbounds.semantics.formats import Format

_SWEPT = 2**16
_LENGTHS = (3, 64, 4096)
_NEEDED_RESULTS = {"GroupQueryAttention": ("keys", "values"), "EmbedLayerNormalization": ("lengths",)}
_OPSET, _IR_VERSION = 18, 10


@dataclass(frozen=True, eq=False)
class Trial:
    """The node y = op(*operands), and the inputs to try it on."""

    name: str
    op: str
    """With its domain, if that is not ONNX's own."""
    operands: tuple[str | np.ndarray | None, ...]
    """Each is the name of an input, a stored tensor, or left out."""
    inputs: Mapping[str, dict[str, np.ndarray]]
    """By a few words on the kind of data. All have the same shapes."""
    attributes: Mapping[str, Any] = field(default_factory=dict)
    function: str | None = None
    """The entry of the profile's `functions` that it sweeps."""
    opset: int = _OPSET

    def model(self) -> onnx.ModelProto:
        names, weights = [], []
        for at, operand in enumerate(self.operands):
            if isinstance(operand, np.ndarray):
                weights.append(numpy_helper.from_array(operand, f"stored{at}"))
            names.append(f"stored{at}" if isinstance(operand, np.ndarray) else operand or "")
        domain, _, op = self.op.rpartition(".")
        results = ["y", *_NEEDED_RESULTS.get(op, ())]
        node = helper.make_node(op, names, results, op, domain=domain, **self.attributes)
        fed = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in next(iter(self.inputs.values())).items()
        ]
        graph = helper.make_graph([node], "probe", fed, [onnx.ValueInfoProto(name="y")], weights)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)


def step_trials(format: Format) -> list[Trial]:
    random = np.random.default_rng(0)
    return [*_sweeps(format, random), *_sums(format, random), *_other_steps(format, random)]


def _on(name: str, op: str, x: np.ndarray, stored: tuple[np.ndarray, ...] = (), function: str | None = None) -> Trial:
    return Trial(name, op, ("x", *stored), {"": {"x": x}}, function=function)


def every_size(format: Format, random: np.random.Generator, count: int) -> np.ndarray:
    """Both signs, and every exponent from the smallest subnormal up."""
    exponents = random.integers(format.min_exponent + 1 - format.precision, format.max_exponent, count)
    return np.ldexp(random.uniform(1, 2, count) * random.choice((-1, 1), count), exponents)


def _sweeps(format: Format, random: np.random.Generator) -> Iterator[Trial]:
    """Approximations are worst where they switch formula or saturate, near roots, and at the ends of the range."""
    reach = -math.log(format.smallest_subnormal) + 1
    near_one = 1 + random.uniform(-1, 1, _SWEPT // 8) * 2.0 ** -random.integers(0, format.precision, _SWEPT // 8)
    parts = (
        every_size(format, random, _SWEPT // 4),
        random.uniform(-reach, reach, _SWEPT // 8),
        random.uniform(-20, 20, _SWEPT // 4),
        random.uniform(-4, 4, _SWEPT // 4),
        near_one,
        np.arange(-512, 513) * (math.pi / 2),
        np.array([-np.inf, np.inf, format.largest, -format.largest]),
    )
    x = np.concatenate(parts).astype(format.dtype)
    for op in ("Sqrt", "Exp", "Log", "Erf", "Tanh", "Sigmoid", "Sin", "Cos"):
        yield _on(op, op, np.abs(x) if op in ("Sqrt", "Log") else x, function=op.lower())
    for exponent in (2, 3):
        yield _on(f"Pow {exponent}", "Pow", x, (np.array(exponent, format.dtype),), function="pow")


def _absorbed(length: int, unit: float) -> np.ndarray:
    """Rows with a 1 among terms so small that every addition to it errs as far as it can, and all the same way.

    Just under u is lost to any rounding, just over u is rounded up, and just under 2u is lost to truncation.
    """
    rows = []
    for small in (unit * 63 / 64, unit * 65 / 64, unit * 127 / 64):
        for place in sorted({0, 1, length // 2, length - 1}):
            rows.append(np.where(np.arange(length) == place, 1.0, small))
    return np.array(rows)


def _sums(format: Format, random: np.random.Generator) -> Iterator[Trial]:
    last = np.array([-1], np.int64)
    for length in _LENGTHS:
        # Scaled so that no term is subnormal in float16. The full mantissas expose operands that are cut short.
        rows = [_absorbed(length, format.unit_roundoff) * 16, random.uniform(1, 2, (4, length))]
        x = np.concatenate(rows).astype(format.dtype)
        columns = np.stack([np.ones(length), random.uniform(1, 2, length)], 1).astype(format.dtype)
        yield _on(f"ReduceSum of {length}", "ReduceSum", x, (last,))
        yield _on(f"ReduceSum down {length}", "ReduceSum", x.T.copy(), (np.array([0], np.int64),))
        yield _on(f"ReduceMean of {length}", "ReduceMean", x, (last,))
        yield _on(f"CumSum of {length}", "CumSum", x, (last[0, ...],))
        yield _on(f"MatMul of {length}", "MatMul", x, (columns,))


def _other_steps(format: Format, random: np.random.Generator) -> Iterator[Trial]:
    def typed(x: Any) -> np.ndarray:
        return np.asarray(x).astype(format.dtype)

    plain = typed(random.uniform(1, 2, 4096))
    yield _on("Div by a constant", "Div", plain, (typed(1.9),))
    yield _on("Mul to subnormals", "Mul", typed(plain * 4.0 * format.smallest_normal), (typed(1 / 16),))
    yield _on("Softmax", "Softmax", typed(random.normal(size=(64, 32)) * np.geomspace(0.1, 50, 64)[:, None]))
    offsets = np.geomspace(1, format.unit_roundoff**-0.5, 64)[:, None]
    rows = typed(random.normal(size=(64, 32)) + offsets)
    yield _on("LayerNormalization off centre", "LayerNormalization", rows, (typed(np.ones(32)),))
