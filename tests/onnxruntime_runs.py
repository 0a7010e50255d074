"""onnxruntime, as a second opinion on what a model computes."""

import onnx
import onnxruntime


def by_onnxruntime(model, feeds, optimised=True):
    """The outputs, in a list, from one thread. The model may be a path."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options, enable_fallback=False).run(None, feeds)
