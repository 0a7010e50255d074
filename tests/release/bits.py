"""Hashes of pinned runs: of each primitive that a custom operator may use, and of the small exports."""

import hashlib
import math
from pathlib import Path

import numpy as np
import onnx

import nnbounds
from tests.onnx_models import ModelBuilder

EXPORTS = Path(__file__).parents[1] / "exports"
FORMATS = ("float64", "float32", "float16", "bfloat16")


def _direct(name, arity):
    return lambda ops, *operands: getattr(ops, name)(*operands[:arity])


BODIES = {
    **{name: _direct(name, 1) for name in "neg abs floor sqrt exp log erf tanh sigmoid sin cos is_nan".split()},  # noqa: SIM905
    **{name: _direct(name, 1) for name in ("sum", "cumsum", "reduce_max", "argmax")},
    **{name: _direct(name, 2) for name in ("add", "sub", "mul", "div", "pow", "max", "min", "less", "equal")},
    "matmul": lambda ops, x, y: ops.matmul(x, ops.transpose(y, perm=[1, 0])),
    "not": lambda ops, x, y: getattr(ops, "not")(x < y),
    "and": lambda ops, x, y: getattr(ops, "and")(x < y, x > 0),
    "or": lambda ops, x, y: getattr(ops, "or")(x < y, x > 0),
    "select": lambda ops, x, y: ops.select(x < y, x, 0.1),
    "cast": lambda ops, x, y: ops.cast(x, dtype=np.dtype(np.int32)),
    "reshape": lambda ops, x, y: ops.reshape(x, shape=x.shape[::-1]),
    "transpose": lambda ops, x, y: ops.transpose(x, perm=(1, 0)),
    "broadcast": lambda ops, x, y: ops.broadcast(ops.reduce_max(x), shape=x.shape),
    "slice": lambda ops, x, y: ops.slice(x, axis=1, start=1, step=2, size=3),
    "concat": lambda ops, x, y: ops.concat(x, y, axis=0),
    "gather": lambda ops, x, y: ops.gather(x, ops.argmax(y), axis=1, batch=1),
    "operators": lambda ops, x, y: (0.1 + abs(-x) * 3 - 1 / y + x**2 / 7) @ ops.transpose(2**y - x, perm=[1, 0]),
}
"""Every name of `ops`, and Python's operators."""


def _integers(seed, shape):
    """The same 64-bit integers with any version of NumPy."""
    return np.frombuffer(hashlib.shake_128(seed.encode()).digest(8 * math.prod(shape)), "<i8").reshape(shape)


def _moderate(seed, shape):
    """Multiples of 2^-50 under 8."""
    return (_integers(seed, shape) >> 10) / 2.0**50


def _operands(seed, format):
    """Rows of moderate values, rows that span the format's range, and a row of special values."""
    reach = {"float64": 1080, "float16": 28}.get(format, 152)
    with np.errstate(over="ignore"):
        spread = np.ldexp(_moderate(seed, (4, 131)), _integers(seed, (4, 131)) % (2 * reach) - reach)
    special = np.array([0.0, -0.0, 1.0, -1.0, 2.0, 0.5, -3.0, np.inf, -np.inf, np.nan])
    return np.vstack([_moderate(seed, (8, 131)), spread, special[_integers(seed, (131,)) % len(special)]])


def _digest(*arrays):
    parts = [f"{x.dtype.name}{x.shape}".encode() + x.tobytes() for x in arrays]
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]


def primitive_hashes(format):
    """With sums in the format itself, and in the default accumulator."""
    m = ModelBuilder()
    feeds = {name: _operands(name, format) for name in "xy"}
    inputs = [m.input(name, x.shape, np.float64) for name, x in feeds.items()]
    for name, body in BODIES.items():
        nnbounds.register_operator("release", name)(body)
        m.node(name, *inputs, name=name, domain="release")
    model = nnbounds.load(m.finish(*BODIES))
    runs = [model.run(feeds, format, accumulate=accumulate, jobs=1) for accumulate in (format, None)]
    return {name: _digest(*(run[name] for run in runs)) for name in BODIES}


def _feed(declared):
    """A batch of two. Texts have five tokens and no cache, and the first ends in padding."""
    tensor = declared.type.tensor_type
    given = {
        "input_ids": _integers("tokens", (2, 5)) % 32,
        "attention_mask": np.array([[1, 1, 1, 1, 0], [1] * 5]),
        "position_ids": np.array([range(5)] * 2),
    }
    shape = (2, *(dim.dim_value for dim in tensor.shape.dim[1:]))
    values = given[declared.name] if declared.name in given else _moderate(declared.name, shape) / 4
    return values.astype(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))


def export_hashes(name):
    proto = onnx.load(EXPORTS / f"{name}.onnx")
    model, feeds = nnbounds.load(proto), {x.name: _feed(x) for x in proto.graph.input}
    return {format: _digest(*model.run(feeds, format, jobs=1).values()) for format in FORMATS}
