"""Copies of a BERT export with one mistake each, and every tensor that onnxruntime computes for a model.

Each `plant` changes the model in place, and gives the name of the node at fault.
"""

import math

import ml_dtypes
import numpy as np
from onnx import helper, numpy_helper

from nnbounds.engine.runtimes.onnxruntime import Session


def all_tensors(model, feeds):
    names = [name for node in model.graph.node for name in node.output]
    return Session(model, 1, names).run(names, feeds)


def _last(model, op_type, fragment=""):
    return [node for node in model.graph.node if node.op_type == op_type and fragment in node.name][-1]


def _insert_before(model, node, *new):
    at = list(model.graph.node).index(node)
    for one in reversed(new):
        model.graph.node.insert(at, one)


def _scalar(model, name, value):
    model.graph.initializer.append(numpy_helper.from_array(np.float32(value), name))
    return name


def tanh_gelu(model):
    """With z = x/√2, erf(z) becomes tanh(2/√π × (z + 2 × 0.044715 z³))."""
    erf = _last(model, "Erf")
    z = erf.input[0]
    _insert_before(
        model,
        erf,
        helper.make_node("Pow", [z, _scalar(model, "three", 3)], ["cube"]),
        helper.make_node("Mul", ["cube", _scalar(model, "bend", 2 * 0.044715)], ["bent"]),
        helper.make_node("Add", [z, "bent"], ["cubic"]),
        helper.make_node("Mul", ["cubic", _scalar(model, "slope", 2 / math.sqrt(math.pi))], ["argument"]),
    )
    erf.op_type, erf.input[0] = "Tanh", "argument"
    return erf.name


def wrong_scale(model):
    """Scores are divided by 5.66 in place of √32."""
    divide = _last(model, "Div", "attention/self")
    divide.input[1] = _scalar(model, "rough_root", 5.66)
    return divide.name


def bfloat16_weights(model):
    """The last matrix has the longest sums, and so the widest bound."""
    product = _last(model, "MatMul")
    weights = next(tensor for tensor in model.graph.initializer if tensor.name == product.input[1])
    rounded = numpy_helper.to_array(weights).astype(ml_dtypes.bfloat16).astype(np.float32)
    weights.CopyFrom(numpy_helper.from_array(rounded, weights.name))
    return product.name
