"""Small ONNX models for tests.

m = ModelBuilder()
x = m.input("x", ["batch", 4])
model = m.finish(m.node("Softmax", m.node("MatMul", x, np.eye(4, dtype=np.float32)), axis=-1))
"""

import os

import numpy as np
import onnx
from onnx import helper, numpy_helper

from nnbounds.mappings import MAPPED_BYTES


class ModelBuilder:
    def __init__(self, opset=18):
        self.opset = opset
        self.inputs = []
        self.weights = []
        self.nodes = []

    def input(self, name, shape, dtype=np.float32):
        code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(name, code, shape))
        return name

    def weight(self, value, name=None):
        """An initializer. Python floats become float32 and Python integers int64."""
        array = np.asarray(value)
        if not isinstance(value, np.ndarray | np.generic) and array.dtype == np.float64:
            array = array.astype(np.float32 if array.size else np.int64)
        name = name or f"weight_{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(array, name))
        return name

    def node(self, op_type, *operands, name=None, outputs=1, **attributes):
        """Add a node, and give its output's name, or a list of names if it has several.

        An operand is a tensor's name, None for one that is left out, or a value to store as a weight.
        `outputs` is a count or a list of names. By default the first output has the node's name.
        """
        name = name or f"{op_type}_{len(self.nodes)}"
        inputs = ["" if x is None else x if isinstance(x, str) else self.weight(x) for x in operands]
        if isinstance(outputs, int):
            outputs = [name, *(f"{name}_{position}" for position in range(1, outputs))]
        for key, value in attributes.items():
            if isinstance(value, np.ndarray):
                attributes[key] = numpy_helper.from_array(value)
        self.nodes.append(helper.make_node(op_type, inputs, outputs, name, **attributes))
        return outputs[0] if len(outputs) == 1 else outputs

    def finish(self, *outputs):
        """The model. Its outputs declare no types, which onnxruntime and nnbounds both infer."""
        declared = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes, "test", self.inputs, declared, self.weights)
        others = sorted({node.domain for node in self.nodes} - {""})
        opsets = [helper.make_opsetid("", self.opset), *(helper.make_opsetid(domain, 1) for domain in others)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


class Fed:
    """Marks an operand of `single_node` as a graph input."""

    def __init__(self, value):
        self.value = np.asarray(value)


def single_node(op_type, *operands, opset=18, outputs=1, **attributes):
    """A model of one node named "it", and its feeds. Operands that are not `Fed` are stored."""
    m = ModelBuilder(opset)
    feeds = {f"x{position}": x.value for position, x in enumerate(operands) if isinstance(x, Fed)}
    inputs = [
        m.input(f"x{position}", x.value.shape, x.value.dtype) if isinstance(x, Fed) else x
        for position, x in enumerate(operands)
    ]
    results = m.node(op_type, *inputs, name="it", outputs=outputs, **attributes)
    return m.finish(*([results] if isinstance(results, str) else filter(None, results))), feeds


def saved_with_large_data(path, model):
    """With its weights in a data file that is padded, by a hole, to the size from which files are mapped."""
    data = path.with_name(f"{path.name}.data")
    onnx.save(model, path, save_as_external_data=True, location=data.name)
    os.truncate(data, max(data.stat().st_size, MAPPED_BYTES))
    return path
