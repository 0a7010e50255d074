"""What others make of a model of one node. Each gives its outputs, or None if it cannot run the model."""

import contextlib
import warnings

import numpy as np
import onnx
from onnx import defs, helper, inliner
from onnx.reference import ReferenceEvaluator

from tests import onnxruntime_runs


def by_onnxruntime(model, feeds):
    try:
        return onnxruntime_runs.by_onnxruntime(model, feeds, optimised=False)
    except Exception:
        return None


def by_reference(model, feeds):
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"), contextlib.suppress(Exception):
        return [np.asarray(x) for x in ReferenceEvaluator(model).run(None, feeds)]
    return None


def by_function_body(model, feeds):
    expanded = with_body_inlined(model)
    return expanded and (by_onnxruntime(expanded, feeds) or by_reference(expanded, feeds))


def with_body_inlined(model):
    """The node replaced by the function that ONNX defines it as, if there is one."""
    (node,), opset = model.graph.node, model.opset_import[0].version
    if node.domain or not defs.has(node.op_type, opset) or not (body := _body(model, node, opset)):
        return None
    function, expanded = onnx.FunctionProto.FromString(body), onnx.ModelProto()
    function.domain = "body"
    del function.opset_import[:]
    function.opset_import.extend(model.opset_import)
    expanded.CopyFrom(model)
    expanded.functions.append(function)
    expanded.opset_import.append(helper.make_opsetid("body", 1))
    call, given = expanded.graph.node[0], {attribute.name for attribute in node.attribute}
    call.domain = "body"
    defaults = (formal.default_value for formal in defs.get_schema(node.op_type, opset).attributes.values())
    call.attribute.extend(default for default in defaults if default.name and default.name not in given)
    return inliner.inline_local_functions(expanded)


def _body(model, node, opset):
    schema = defs.get_schema(node.op_type, opset)
    types = {x.name: x.type for x in model.graph.input}
    types |= {x.name: helper.make_tensor_type_proto(x.data_type, x.dims) for x in model.graph.initializer}
    operands = [types.get(name, onnx.TypeProto()).SerializeToString() for name in node.input]
    if since := [version for version in schema.context_dependent_function_opset_versions if version <= opset]:
        with contextlib.suppress(ValueError):
            return schema.get_context_dependent_function_with_opset_version(
                max(since), node.SerializeToString(), operands
            )
    since = [version for version in schema.function_opset_versions if version <= opset]
    return schema.get_function_with_opset_version(max(since)) if since else None


def by_shape_inference(model, feeds):
    """Outputs with no values: a type, and a size or None for each axis."""
    try:
        inferred = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except onnx.shape_inference.InferenceError:
        return None
    types = [output.type.tensor_type for output in inferred.graph.output]
    if not all(declared.elem_type and declared.HasField("shape") for declared in types):
        return None
    return [
        (
            helper.tensor_dtype_to_np_dtype(declared.elem_type),
            [dim.dim_value if dim.HasField("dim_value") else None for dim in declared.shape.dim],
        )
        for declared in types
    ]


OPINIONS = {
    "onnxruntime": by_onnxruntime,
    "reference": by_reference,
    "body": by_function_body,
    "inference": by_shape_inference,
}
