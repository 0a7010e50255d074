"""Holding nnbounds against stock onnxruntime and ONNX's reference evaluator, in the formats that the model stores."""

import operator
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnx import helper

import nnbounds
from nnbounds.engine.runtimes.same_bits import DIFFERENT
from nnbounds.ir.onnxruntime.steps import NotReproduced
from tests.campaign.trial import EFFORT, least_error, session_for
from tests.frontend.differential.opinions import by_reference

EXACT = {
    *("Add", "Sub", "Mul", "Div", "Sqrt", "Round", "Floor", "Ceil", "Mod", "Cast", "TopK", "MaxPool"),
    *("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "MatMulInteger", "MatMulIntegerToFloat"),
    *("QLinearMatMul", "QLinearConv", "QGemm"),
}
"""The operators whose result leaves a runtime no freedom, or that the manual says are rounded as onnxruntime does."""
IN_INTEGERS = {"Add": operator.add, "Sub": operator.sub, "Mul": operator.mul, "Cast": np.vectorize(int, [object])}
BY_THE_C_LIBRARY = {"Pow", "Log", "Sin", "Cos", "LogSoftmax"}
"""nnbounds takes these as correctly rounded, and answers `unknown` where they are not."""


def _warnings(certificate):
    """Those about a node at which onnxruntime computes something else. Its optimiser is off."""
    return [text for text in certificate.warnings if "onnxruntime" in text and "optimiser" not in text]


def departs(trial, feeds):
    return bool(_warnings(trial.certify([feeds], faults_only=True)))


def exact_nodes(trial):
    """Given the pinned run's operands, each such node has its result. An integer that wraps is a fault."""
    graph, trial = trial.proto.graph, trial.in_formats({})
    nodes = [node for node in _needed(graph) if node.op_type in EXACT]
    if not nodes:
        return False
    stored = {x.name: onnx.numpy_helper.to_array(x) for x in graph.initializer}
    names = {name for node in nodes for name in (*node.input, *node.output) if name and name not in stored}
    ours = stored | trial.run(trial.feeds, tensors=sorted(names))
    certificate = cache(lambda: trial.certify([trial.feeds], faults_only=True))
    tested = []
    for node in nodes:
        operands = [ours[name] for name in node.input if name]
        if not all(np.isfinite(x.astype(np.float64)).all() for x in operands):
            continue
        if _wraps(node, operands, ours[node.output[0]]):
            assert not _varies(graph, node) or certificate().status == "refuted", node.name
        else:
            tested.append(node)
    for node, theirs in _apart(trial.proto, tested, ours):
        if not all(np.array_equal(np.float64(ours[name]), np.float64(x), True) for name, x in theirs.items()):
            is_warned = any(f"'{node.name}'" in text for text in _warnings(certificate()))
            # Quantised integers are held as floats, so after a fault they may hide a NaN.
            is_plain_cast = node.op_type == "Cast" and ours[node.input[0]].dtype.kind not in "iu"
            assert is_warned or (not is_plain_cast and certificate().status == "refuted"), (node.name, theirs)
    return bool(tested)


def _needed(graph):
    wanted = {output.name for output in graph.output}
    for node in reversed(graph.node):
        if wanted.intersection(node.output):
            wanted.update(node.input)
            yield node


def _varies(graph, node):
    varying = {x.name for x in graph.input}
    for earlier in graph.node:
        varying.update(earlier.output if varying.intersection(earlier.input) else ())
    return node.output[0] in varying


def _wraps(node, operands, result):
    if node.op_type not in IN_INTEGERS or result.dtype.kind not in "iu":
        return False
    return (IN_INTEGERS[node.op_type](*(x.astype(object) for x in operands)) != result.astype(object)).any()


def _apart(proto, nodes, values):
    """Each node's results. The reference evaluator takes the nodes with types that onnxruntime cannot be fed."""

    def is_plain(node):
        return all(values[name].dtype.isbuiltin == 1 for name in (*node.input, *node.output) if name)

    def is_in_reach(node):
        """It goes by way of int32, before it saturates."""
        x, scale, *_ = (np.abs(np.float64(values[name])) for name in (*node.input, node.input[0]))
        return node.op_type != "QuantizeLinear" or x.max() < 2**30 * scale.min()

    for plain in (True, False):
        if some := [node for node in nodes if is_plain(node) == plain and (plain or is_in_reach(node))]:
            model, feeds = _side_by_side(proto, some, values)
            if plain and not (session := session_for(model, feeds)):
                continue
            found = iter(session.run(None, feeds) if plain else by_reference(model, feeds))
            yield from ((node, {name: next(found) for name in node.output}) for node in some)


def _side_by_side(proto, nodes, values):
    """A model in which every operand of these nodes is fed or stored."""
    weights = {x.name: x for x in proto.graph.initializer}
    read = dict.fromkeys(name for node in nodes for name in node.input if name)
    feeds = {f"fed {name}": values[name] for name in read if name not in weights}
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    outputs = [onnx.ValueInfoProto(name=name) for node in nodes for name in node.output]
    graph = helper.make_graph(nodes, "apart", inputs, outputs, [weights[name] for name in read if name in weights])
    for node in graph.node:
        node.input[:] = [name if name in weights or not name else f"fed {name}" for name in node.input]
    return helper.make_model(graph, opset_imports=proto.opset_import, ir_version=proto.ir_version), feeds


def onnxruntime_member(trial):
    trial = trial.in_formats({})
    bound = trial.model.roundoff(trial.feeds, profile="portable", **EFFORT)[trial.output]
    if not (np.isfinite(bound).any() and trial.onnxruntime):
        return False
    (floats,) = trial.onnxruntime.run(None, trial.feeds)
    inside = (least_error(floats, trial.real) <= bound).all()
    assert inside or departs(trial, trial.feeds)
    return bool(inside)


def onnxruntime_bits(trial):
    """The run of its kernels has the bits of a default session, or names the operator that has no rule."""
    if not trial.optimised:
        return False
    try:
        ours = trial.model.run(trial.feeds, kernels="onnxruntime", jobs=1)[trial.output]
    except NotReproduced as error:
        assert DIFFERENT not in str(error) or _may_differ(trial, str(error)), error
        return False
    assert np.array_equal(ours, trial.optimised.run(None, trial.feeds)[0], equal_nan=True)
    return True


def _may_differ(trial, reason):
    """ONNX leaves open a cast out of range, the order of a NaN and the sign of a zero divisor. All are faults."""
    if any(
        f"({op})" in reason
        for op in ("Cast", "ArgMax", "Hardmax", "TopK", "ReduceMax", "ReduceMin", "Reciprocal", "Div")
    ):
        return trial.in_formats({}).certify([trial.feeds], faults_only=True).status == "refuted"
    return any(f"({op})" in reason for op in BY_THE_C_LIBRARY)


def onnxruntime_certificate(trial):
    """A certificate for its kernels bounds what a default session gives, and Arb does not reject it."""
    if not trial.optimised:
        return False
    certificate = trial.in_formats({}).certify([trial.feeds], kernels="onnxruntime")
    (result,), (floats,) = certificate.inputs, trial.optimised.run(None, trial.feeds)
    assert result.verdict != "finite" or np.isfinite(floats).all()
    assert result.max_error is None or least_error(floats, trial.real).max() <= result.max_error
    return trial.check(certificate, "arb")


def recorded_outputs(trial):
    """The bound on the distance of a default session's outputs is true, and Arb does not reject it."""
    if not trial.optimised:
        return False
    (floats,) = trial.optimised.run(None, trial.feeds)
    with TemporaryDirectory() as folder:
        model, inputs, outputs, saved = (Path(folder, name) for name in ("m.onnx", "in.npz", "out.npz", "c.json"))
        onnx.save(trial.proto, model)
        np.savez(inputs, **trial.feeds)
        np.savez(outputs, **{trial.output: floats})
        comparison = nnbounds.compare(model, inputs, outputs, atol=1e-3, output=saved, **EFFORT)
        result = nnbounds.check(saved, "arb", jobs=1)
    assert result.status != "refuted", result.reason
    if comparison.max_error is None or trial.rationals is None:
        return False
    assert least_error(floats, trial.real).max() <= comparison.max_error
    return True
