"""Running imported programs in plain NumPy, so that the importer is tested apart from the backends."""

import math

import numpy as np
import pytest

from nnbounds.backends.discrete import DISCRETE, is_discrete
from nnbounds.backends.movement import MOVES
from nnbounds.errors import ModelError
from nnbounds.frontend.graph import read_model
from nnbounds.frontend.importer import import_program
from nnbounds.inputs.input_set import Stacked
from nnbounds.ir.evaluate import evaluate
from nnbounds.ir.lower import lower
from nnbounds.semantics.formats import Arithmetic
from tests.onnx_models import Fed, single_node
from tests.onnxruntime_runs import by_onnxruntime

_ON_FLOATS = {
    "div": np.divide,
    "pow": np.power,
    "floor": np.floor,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "erf": np.vectorize(math.erf, otypes=[np.float64]),
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "sin": np.sin,
    "cos": np.cos,
    "is_nan": np.isnan,
}


def _rule(binding, *operands):
    with np.errstate(all="ignore"):
        if binding.op in _ON_FLOATS and not is_discrete(binding):
            return np.asarray(_ON_FLOATS[binding.op](*operands)).astype(binding.var.dtype)
        return (MOVES | DISCRETE)[binding.op](binding, *operands)


def _has_its_type(binding, operands, value):
    assert (value.dtype, value.shape) == (binding.var.dtype, binding.var.shape), binding


def imported(model, feeds):
    return import_program(read_model(model), Stacked(1, {name: value[None] for name, value in feeds.items()}).shapes)


def run(model, feeds):
    """The outputs, in order."""
    rules = dict.fromkeys([*MOVES, *DISCRETE, *_ON_FLOATS], _rule)
    return list(evaluate(lower(imported(model, feeds), Arithmetic()), rules, feeds, _has_its_type).values())


def assert_model_agrees(model, feeds, tolerance=1e-5):
    """The model gives onnxruntime's types, shapes and values."""
    expected = by_onnxruntime(model, feeds, optimised=False)
    for ours, theirs in zip(run(model, feeds), expected, strict=True):
        if theirs.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, strict=True)
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)


def assert_agrees(op_type, *operands, **options):
    assert_model_agrees(*single_node(op_type, *operands, **options))


def assert_refused(cause, op_type, *operands, **options):
    """The node is refused with a message that matches `cause` and names it."""
    with pytest.raises(ModelError, match=cause) as caught:
        imported(*single_node(op_type, *operands, **options))
    assert f"node 'it' ({op_type})" in str(caught.value)


def arithmetic_steps(op_type, *operands, **options):
    """The node's bindings, less those that only bring or move values."""
    program = imported(*single_node(op_type, *operands, **options))
    live = program.returning(program.outputs).bindings
    return [binding.op for binding in live if binding.op not in ("input", "constant", *MOVES)]


def floats(*shape, seed=0, dtype=np.float32):
    return Fed(np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype))


def integers(*shape, seed=0, dtype=np.int64):
    return Fed(np.random.default_rng([seed, *shape]).integers(-5, 6, shape).astype(dtype))
