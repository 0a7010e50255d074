"""Changes to an ONNX model that leave it well-formed protobuf."""

import math

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

from nnbounds.frontend.operators.table import OPERATORS
from nnbounds.frontend.tensors import DTYPES

SIZES = [0, 0, 0, 1, 1, 2, 3, 5, -1]
INTEGERS = [*SIZES, -2, -7, 40, 2**31 + 1, 2**62, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, -1.0, 0.5, 2.0, 1e-45, 3e38, -3e38, math.inf, -math.inf, math.nan]
TEXTS = [b"", b"\xff", b"SAME_LOWER", b"VALID", b"reflect", b"wrap", b"tanh", b"mean", b"max", b"ii->", b"...,...->"]


def in_model(model, rng):
    damaged = onnx.ModelProto.FromString(model.SerializeToString())
    changes = [_attribute] * 4 + [_weight] * 3 + [_input] * 3 + [_all_types, _all_sizes, _wiring, _operator, _opset]
    for _ in range(rng.choice((1, 1, 2, 3))):
        rng.choice(changes)(damaged, rng)
    return damaged


def _nodes(model):
    nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    for node in nodes:
        nodes += [inner for attribute in node.attribute for inner in attribute.g.node]
    return nodes


def _attribute(model, rng):
    """One that the node has, or that its operator may have."""
    node = rng.choice(_nodes(model))
    types = {attribute.name: attribute.type for attribute in node.attribute}
    if onnx.defs.has(node.op_type):
        types |= {name: int(formal.type) for name, formal in onnx.defs.get_schema(node.op_type).attributes.items()}
    if not types:
        return _input(model, rng)
    name = rng.choice(sorted(types))
    old = next((attribute for attribute in node.attribute if attribute.name == name), AttributeProto())
    values = {
        AttributeProto.INT: rng.choice([*INTEGERS, *DTYPES]),
        AttributeProto.INTS: _changed_list(list(old.ints), INTEGERS, rng),
        AttributeProto.FLOAT: rng.choice(FLOATS),
        AttributeProto.FLOATS: _changed_list(list(old.floats), FLOATS, rng),
        AttributeProto.STRING: rng.choice(TEXTS),
        AttributeProto.TENSOR: numpy_helper.from_array(_changed_array(np.ones(1, np.float32), rng)),
    }
    kind = types[name] if types[name] in values and rng.random() < 0.95 else rng.choice(list(values))
    if old.name:
        node.attribute.remove(old)
    if rng.random() < 0.9:
        node.attribute.append(helper.make_attribute(name, values[kind], attr_type=kind))
    return None


def _changed_list(values, choices, rng):
    at, new = rng.randrange(len(values) or 1), rng.choice(choices)
    replaced = [*values[:at], new, *values[at + 1 :]]
    return rng.choice([replaced, replaced, replaced, [], values[1:], [*values, new], [new] * (len(values) or 2)])


def _changed_array(array, rng):
    with np.errstate(all="ignore"):
        match rng.randrange(4):
            case 0:
                return _converted(array, rng.choice(list(DTYPES.values())))
            case 1:
                return np.resize(array, _changed_list(list(array.shape), [0, 1, 2, 3], rng))
        choices = INTEGERS if array.dtype.kind in "iub" else FLOATS
        array = array.copy()
        array.reshape(-1)[: rng.choice((1, 1, array.size))] = np.array(rng.choice(choices)).astype(array.dtype)
        return array


def _converted(array, dtype):
    """NumPy has no cast between some of the narrow types."""
    return (array if np.can_cast(array.dtype, dtype, "unsafe") else array.astype(np.float64)).astype(dtype)


def _weight(model, rng):
    intact = [tensor for tensor in model.graph.initializer if not tensor.doc_string]
    if not intact:
        return _input(model, rng)
    tensor = rng.choice(intact)
    if rng.random() < 0.9:
        tensor.CopyFrom(numpy_helper.from_array(_changed_array(numpy_helper.to_array(tensor), rng), tensor.name))
        return None
    tensor.doc_string = "cannot be decoded"
    match rng.randrange(3):
        case 0:
            tensor.dims[:] = _changed_list(list(tensor.dims), INTEGERS, rng)
        case 1:
            tensor.data_type = rng.randrange(30)
        case 2:
            tensor.data_location = tensor.EXTERNAL
            tensor.external_data.add(key="location", value=rng.choice(["x.npy", "x.npy", "", "a\0b", "n" * 5000]))
            tensor.external_data.add(key=rng.choice(["offset", "length"]), value=str(rng.choice([*INTEGERS, "", 0.5])))
    return None


def _input(model, rng):
    if not model.graph.input:
        return
    declared = rng.choice(model.graph.input).type.tensor_type
    if rng.random() < 0.25:
        declared.elem_type = rng.choice([*DTYPES, rng.randrange(30)])
        return
    sizes = _changed_list([dim.dim_param or dim.dim_value for dim in declared.shape.dim], [*SIZES, "n", 2**62], rng)
    shape = None if rng.random() < 0.05 else sizes
    declared.CopyFrom(helper.make_tensor_type_proto(declared.elem_type, shape).tensor_type)


def _all_types(model, rng):
    """Operands that must have one type keep one."""
    new = rng.choice(list(DTYPES))
    for value in model.graph.input:
        if value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
            value.type.tensor_type.elem_type = new
    for tensor in model.graph.initializer:
        if tensor.data_type == tensor.FLOAT and not tensor.doc_string:
            with np.errstate(all="ignore"):
                tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(DTYPES[new]), tensor.name))


def _all_sizes(model, rng):
    """Axes that must have one size keep one."""
    dims = [dim for value in model.graph.input for dim in value.type.tensor_type.shape.dim]
    old, new = rng.choice([dim.dim_value for dim in dims] or [0]), rng.choice([0, 0, 1, "n"])
    for dim in dims:
        if dim.dim_value == old:
            setattr(dim, "dim_param" if new == "n" else "dim_value", new)


def _wiring(model, rng):
    nodes = _nodes(model)
    names = ["", "nowhere", *(name for node in nodes for name in (*node.input, *node.output))]
    node = rng.choice(nodes)
    ends = rng.choice([node.input, node.input, node.output])
    ends[:] = _changed_list(list(ends), names, rng)


def _operator(model, rng):
    node = rng.choice(_nodes(model))
    node.op_type = rng.choice(sorted(OPERATORS))
    if rng.random() < 0.7:
        node.ClearField("attribute")


def _opset(model, rng):
    entry = rng.choice([*model.opset_import, *(entry for f in model.functions for entry in f.opset_import)])
    entry.version = rng.choice([*range(9, 31), 0, -1, 2**31, 2**63 - 1])
