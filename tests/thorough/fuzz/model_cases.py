"""The fuzzer's kinds that damage a model."""

import gzip
import os
from functools import cache
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
from onnx import numpy_helper

from nnbounds.frontend.tensors import DTYPES
from nnbounds.mappings import MAPPED_BYTES
from tests.frontend import node_cases
from tests.frontend.operators.test_fused import FUSIONS
from tests.frontend.test_bodies import BRANCHING, calling, parsed
from tests.frontend.test_importer import attention_model
from tests.inputs.test_caches import MERGED, fed_lengths
from tests.onnx_models import ModelBuilder, single_node
from tests.quantised_nodes import CLOSE, EXACT, quantised_node
from tests.region_models import attention
from tests.thorough.fuzz import damage
from tests.thorough.fuzz.arguments import AT_ONCE, ONE_CORE, shown
from tests.thorough.fuzz.model_damage import in_model


@cache
def _whole_models():
    function = "f<a: float = 0.25>(x, low) => (y) { t = LeakyRelu<alpha: float = @a>(x) y = Clip(t, low) }"
    graphs = [attention_model(), attention(), attention("spelled", "guarded", "spelled"), parsed(BRANCHING)]
    graphs.append(calling("t = my.f<a = 0.5>(x) y = my.f(t)", function))
    return graphs * 3 + [single_node(op, *operands, **attributes)[0] for op, operands, attributes in FUSIONS]


def models(rng):
    return _model(rng.choice(_whole_models()), rng)


def quantised_models(rng):
    return _model(quantised_node(*rng.choice([*EXACT, *CLOSE]))[0], rng)


def decoders(rng):
    """Their caches, lengths and flags are filled in from what the model declares."""
    model = in_model(rng.choice([fed_lengths(), onnx.parser.parse_model(MERGED)]), rng)
    Path("damaged.onnx").write_bytes(model.SerializeToString())
    np.savez("damaged.npz", input_ids=[[3, 1, 2]])
    command = rng.choice([["certify"], ["generate", "--max-new-tokens", "2"]])
    return [[*command, "damaged.onnx", "damaged.npz", *ONE_CORE, *shown(rng)]]


def data_files(rng):
    """External weights, packed or not. A few files are large enough to be mapped."""
    m, dtype = ModelBuilder(21), rng.choice([ml_dtypes.int4, np.int8, ml_dtypes.float8_e4m3fn])
    weights = m.node("DequantizeLinear", np.float32([[1, -2, 3]] * 3).astype(dtype), np.float32([0.5, 1, 2]))
    model, data = m.finish(m.node("MatMul", m.input("x", ["n", 3]), weights)), Path("damaged.data")
    data.unlink(missing_ok=True)
    onnx.save(model, "damaged.onnx", save_as_external_data=True, location=data.name, size_threshold=0)
    if rng.random() < 0.4:
        data.write_bytes(damage.in_bytes(data.read_bytes(), rng))
    else:
        entry = rng.choice(rng.choice(model.graph.initializer).external_data)
        entry.value = damage.in_words(entry.value, rng)
    if rng.random() < 0.05:
        os.truncate(data, MAPPED_BYTES)
    name, content = "damaged.onnx", model.SerializeToString()
    if rng.random() < 0.2:
        name, content = "damaged.onnx.gz", damage.in_bytes(gzip.compress(content, mtime=0), rng)
    Path(name).write_bytes(content)
    return [["certify", name, "x.npy", *ONE_CORE, *shown(rng)]]


def operators(rng):
    """ONNX's own small test of an operator, with its shapes, axes and the like stored."""
    cases = node_cases.cases_by_operator()[rng.choice(node_cases.SUPPORTED)]
    plain = [case for case in cases if all(isinstance(x, np.ndarray | np.generic) for x in case.data_sets[0][0])]
    small = [case for case in plain if all(x.size < 400 and x.dtype != object for x in case.data_sets[0][0])]
    if not small:
        return models(rng)
    case = rng.choice(small)
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    model.opset_import[0].version = max(model.opset_import[0].version, node_cases.OLDEST_OPSET)
    for at, (value, array) in enumerate(zip(list(model.graph.input), case.data_sets[0][0], strict=True)):
        if (array.dtype.kind == "i" and at) or array.size == 1 or rng.random() < 0.2:
            model.graph.input.remove(value)
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), value.name))
    for output in model.graph.output:
        output.ClearField("type")
    return _model(model, rng)


def _model(model, rng):
    blindly = rng.random() < 0.1
    model = model if blindly else in_model(model, rng)
    data = model.SerializeToString()
    Path("damaged.onnx").write_bytes(damage.in_bytes(data, rng) if blindly else data)
    if rng.random() < 0.05:  # an unknown field of 32 MiB, since large files have a reader of their own
        with open("damaged.onnx", "ab") as stream:
            stream.write(b"\xc2\x3e\x80\x80\x80\x10")
            stream.truncate(stream.tell() + 2**25)
    feeds, ranges, dims = {}, [], set()
    for value in model.graph.input:
        declared = value.type.tensor_type
        dtype = DTYPES.get(declared.elem_type, np.dtype(np.float32))
        shape = [3 if dim.dim_param or not 0 <= dim.dim_value < 400 else dim.dim_value for dim in declared.shape.dim]
        values = np.resize([1, 0, 1] if dtype.kind in "iub" else [0.3, -1.5, 0, 2, 7], [1, *shape])
        feeds[value.name] = values.astype(np.int8 if dtype.name == "bfloat16" else dtype)  # an npz has no bfloat16
        ranges.append(f"--range={value.name}=0:1")
        dims |= {f"--dim={dim.dim_param}=3" for dim in declared.shape.dim if dim.dim_param}
    np.savez("damaged.npz", **feeds)
    format = rng.choice([[], [], ["--format", "float16"]])
    about = [["damaged.npz", *ONE_CORE]] * 4
    about += [["damaged.npz", *rng.choice([["--faults-only"], ["--kernels", "h100"], ["--explain"]]), *ONE_CORE]]
    about += [["damaged.npz", "--profile", "portable", *ONE_CORE], [*ranges, *sorted(dims), *AT_ONCE]]
    inspect = ["inspect", "damaged.onnx", *rng.choice([[], sorted(dims)]), *format, *shown(rng)]
    return [inspect, ["certify", "damaged.onnx", *rng.choice(about), *format, *shown(rng)]]
