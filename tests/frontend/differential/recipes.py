"""How to draw a valid node of each operator. One with no recipe is taken to work element by element."""

import math

import numpy as np
from onnx import TensorProto, helper

from nnbounds.semantics.formats import is_float

RECIPES = {}
_INT_MAX, _INT_MIN = 2**63 - 1, -(2**63)
_POSITIVE = (0.25, 0.5, 1.0, 2.0, 3.0)
_FLOAT_TYPES = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE, TensorProto.BFLOAT16)


def recipe(*names):
    def register(function):
        RECIPES.update(dict.fromkeys(names, function))
        return function

    return register


def elementwise(d):
    shape = d.shape()
    count = d.integer(1, 3) if d.schema.inputs[-1].variadic else len(d.schema.inputs)
    for at in range(count):
        broadcasts = count > 1 and (d.opset > 7 or not d.schema.inputs[-1].variadic)
        d.data(at, d.narrowed(shape) if broadcasts else shape, edges=True)
    d.any_of(*d.schema.attributes)


@recipe("Div", "Mod")
def division(d):
    """An integer division by 0, or of the least integer by −1, kills onnxruntime's process."""
    elementwise(d)
    divisor = d.operands[1]
    if not is_float(divisor.dtype):
        divisor[(divisor == 0) | (divisor.astype(np.int64) == -1)] = 3


@recipe("Pow")
def power(d):
    """An integer power that is not defined is whatever a cast of NaN or infinity gives."""
    elementwise(d)
    if not is_float(d.dtype(0)):
        d.data(0, d.operands[0].shape, range(1, 5))
        d.data(1, d.operands[1].shape)


@recipe("PRelu", "SwiGLU", "com.microsoft.BiasGelu", "com.microsoft.FastGelu")
def with_a_second_operand(d):
    shape = d.shape(1)
    d.data(0, shape, edges=True)
    if not d.schema.inputs[1].optional or d.chance():
        d.data(1, {"PRelu": d.narrowed(shape), "SwiGLU": shape}.get(d.schema.name, shape[-1:]))
    d.any_of("alpha")


@recipe("Gelu", "GeGLU")
def gelu(d):
    shape = d.shape()
    for at in range(len(d.schema.inputs)):
        d.data(at, shape, edges=True)
    d.maybe(approximate=d.pick("none", "tanh"))


@recipe("Cast", "CastLike")
def cast(d):
    d.data(0, d.shape(), edges=True)
    if d.has("to"):
        d.give(to=helper.np_dtype_to_tensor_dtype(d.pick(*d.schema.outputs[0].dtypes)))
    else:
        d.data(1, d.shape())
    d.any_of("saturate")
    d.maybe(round_mode=d.pick("up", "down", "nearest"))


@recipe("Clip")
def clip(d):
    x = d.data(0, d.shape(), edges=True)
    limits = (-2.0, 0.0, 1.0, 3.0) if x.dtype.kind != "u" else (0, 1, 3)
    d.maybe(min=d.pick(*limits), max=d.pick(*limits))


@recipe("Dropout")
def dropout(d):
    d.data(0, d.shape(), edges=True)
    d.maybe(ratio=d.pick(0.0, 0.5), seed=3, training_mode=d.chance(0.3))


@recipe("Constant")
def constant(d):
    forms = {"value": np.arange(6, dtype=np.float16).reshape(2, 3), "value_float": 0.1, "value_floats": [0.1, -2.0]}
    forms |= {"value_int": _INT_MIN, "value_ints": [1, _INT_MAX]}
    name = d.pick(*filter(d.has, forms))
    d.give(**{name: forms[name]})


@recipe("ConstantOfShape")
def constant_of_shape(d):
    d.give(input=d.shape())
    d.maybe(value=np.array([d.pick(0, 1, 3)], d.pick(*d.schema.outputs[0].dtypes)))


@recipe("Shape", "Size")
def shape_of(d):
    d.data(0, d.shape())
    d.maybe(start=d.integer(-6, 6), end=d.integer(-6, 6))


@recipe("Range")
def progression(d):
    """Decimal steps put the length on the edge between two integers."""
    unit = d.pick(0.1, 0.3, 0.25, 0.7, 1) if is_float(d.dtype(0)) else 1
    start, delta = d.integer(-9, 9), d.pick(-3, -2, -1, 1, 2, 3)
    limit = start + delta * d.integer(-1, 9) + d.pick(0, 0, 1)
    d.give(start=round(start * unit, 2), limit=round(limit * unit, 2), delta=round(delta * unit, 2))
    d.maybe(stash_type=d.pick(TensorProto.FLOAT, TensorProto.FLOAT, TensorProto.DOUBLE))


@recipe("Reshape")
def reshape(d):
    x = d.data(0, d.shape(empty=0.1))
    shape = d.random.sample([*x.shape, 1], x.ndim + 1)
    at = d.integer(0, x.ndim)
    shape[at] = d.pick(shape[at], -1, 0 if list(x.shape[at : at + 1]) == [shape[at]] else -1)
    d.give(shape=shape)
    d.any_of("allowzero")


@recipe("Flatten")
def flatten(d):
    rank = d.data(0, d.shape(1)).ndim
    d.maybe(axis=d.pick(d.axis(rank), rank))


@recipe("Squeeze")
def squeeze(d):
    shape = [d.pick(1, size) for size in d.shape()]
    d.data(0, shape)
    d.maybe(axes=[axis for axis in d.axes(len(shape)) if shape[axis] == 1])


@recipe("Unsqueeze")
def unsqueeze(d):
    rank = d.integer(1, 5)
    axes = d.axes(rank, 1)
    d.data(0, d.shape(rank - len(axes), rank - len(axes)))
    d.give(axes=axes)


@recipe("Transpose")
def transpose(d):
    rank = d.data(0, d.shape()).ndim
    d.maybe(perm=d.random.sample(range(rank), rank))


@recipe("Expand")
def expand(d):
    shape = d.shape()
    d.data(0, d.narrowed(shape))
    d.give(shape=d.narrowed(shape))


@recipe("Concat")
def concat(d):
    shape = d.shape(1)
    axis = d.axis(len(shape))
    for at in range(d.integer(1, 3)):
        shape[axis] = d.integer(0, 3)
        d.data(at, shape)
    d.give(axis=axis)


@recipe("Tile")
def tile(d):
    d.give(repeats=d.integers(d.data(0, d.shape(0, 3)).ndim, 0, 3))


@recipe("Trilu")
def trilu(d):
    d.data(0, d.shape(2), edges=True)
    d.maybe(k=d.pick(*range(-5, 6), _INT_MAX, _INT_MIN))
    d.any_of("upper")


@recipe("Slice")
def slicing(d):
    rank = d.data(0, d.shape(1)).ndim
    axes = d.axes(rank, 1)
    d.types["Tind"] = d.pick(np.int32, np.int64)
    info = np.iinfo(d.types["Tind"])
    places = (*range(-6, 7), info.max, info.min, 2**31 - 1, -info.max)
    d.give(starts=[d.pick(*places) for _ in axes], ends=[d.pick(*places) for _ in axes])
    d.maybe(axes=axes, steps=[d.pick(1, 1, -1, -1, 2, -2, 5, -5) for _ in axes])


@recipe("Split")
def split(d):
    shape, d.outputs = d.shape(1), d.integer(1, 3)
    axis, sizes = d.pick(0, d.axis(len(shape))), d.integers(d.outputs, 0, 3)
    if d.chance():
        shape[axis] = sum(sizes)
        d.give(split=sizes)
    else:
        shape[axis] = d.outputs * sizes[0] + (d.integer(0, 2) if d.has("num_outputs") else 0)
        d.give(num_outputs=d.outputs)
    d.data(0, shape)
    d.give(axis=axis)


@recipe("Pad")
def pad(d):
    x = d.data(0, d.shape(1, 3))
    axes = d.axes(x.ndim, 1) if d.has("axes") and d.chance() else None
    d.give(pads=d.integers(2 * len(axes or x.shape), d.pick(0, 0, -1), d.pick(2, 5)))
    d.give(**{"axes": axes} if axes else {})
    d.maybe(mode=d.pick("constant", "edge", "reflect", *["wrap"] * (d.opset >= 19)), constant_value=1, value=1.5)


def _indices(d, position, shape, length):
    return d.data(position, shape, range(-length if d.opset >= 11 else 0, length))


@recipe("Gather")
def gather(d):
    x = d.data(0, d.shape(1, empty=0))
    axis = d.axis(x.ndim)
    _indices(d, 1, d.shape(0, 2), x.shape[axis])
    d.give(axis=axis)


def _reduction(d):
    known = ("none", "add", "mul", *["max", "min"] * (d.opset >= 18), *["mean"] * (d.opset >= 29))
    d.maybe(reduction=d.pick(*known))


@recipe("GatherElements", "ScatterElements", "Scatter")
def by_elements(d):
    x = d.data(0, d.shape(1, 3, empty=0))
    axis = d.axis(x.ndim)
    shape = [d.pick(size, d.integer(1, size)) for size in x.shape]
    shape[axis] = d.integer(0, 4)
    _indices(d, 1, shape, x.shape[axis])
    d.give(axis=axis)
    if d.has("updates"):
        d.data(2, shape)
        _reduction(d)


@recipe("GatherND", "ScatterND")
def by_coordinates(d):
    x = d.data(0, d.shape(1, empty=0))
    batch = d.integer(0, x.ndim - 1) if d.has("batch_dims") else 0
    count = d.integer(1, x.ndim - batch)
    places = [*x.shape[:batch], *d.shape(0, 2)]
    _indices(d, 1, [*places, count], min(x.shape))
    d.give(batch_dims=batch)
    if d.has("updates"):
        d.data(2, [*places, *x.shape[count:]])
        _reduction(d)


@recipe("OneHot")
def one_hot(d):
    if d.chance():  # onnxruntime has few combinations
        d.types = {"T1": d.pick(np.int64, np.float32), "T2": np.int64, "T3": np.float32}
    rank = d.data(0, d.shape(1, 3)).ndim
    d.give(depth=d.pick(d.integer(1, 4), [3], 2.75), values=[0, 1])
    d.maybe(axis=d.axis(rank + 1))


@recipe("TopK")
def top_k(d):
    x = d.data(0, d.shape(1, 3, empty=0), edges=True)
    axis = d.axis(x.ndim)
    count = d.integer(1, x.shape[axis])
    d.give(axis=axis, K=[count], k=count)
    d.any_of("largest", "sorted")


@recipe(*(f"Reduce{kind}" for kind in ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare")))
def reduction(d):
    exact = d.schema.name in ("ReduceMax", "ReduceMin")
    d.maybe(axes=d.axes(d.data(0, d.shape(0, 3), edges=exact).ndim))
    d.any_of("keepdims", "noop_with_empty_axes")


@recipe("ArgMax", "ArgMin")
def arg_extreme(d):
    d.maybe(axis=d.axis(d.data(0, d.shape(1, empty=0), edges=True).ndim))
    d.any_of("keepdims", "select_last_index")


@recipe("CumSum")
def cumsum(d):
    d.give(axis=d.axis(d.data(0, d.shape(1)).ndim))
    d.any_of("exclusive", "reverse")


@recipe("Softmax", "LogSoftmax")
def softmax(d):
    x = d.data(0, d.shape(2), d.pick(None, (0.0, 1.0, -np.inf, -1e4, 90.0)))
    d.maybe(axis=d.axis(x.ndim))


@recipe("MatMul", "com.microsoft.FusedMatMul")
def matmul(d):
    batch, (rows, inner, columns) = d.shape(0, 2), d.shape(3, 3)
    d.any_of(*d.schema.attributes)
    shuffled = any(d.attributes.get(f"transBatch{side}") for side in "AB")
    for at, (side, matrix) in enumerate((("A", [rows, inner]), ("B", [inner, columns]))):
        matrix = matrix[::-1] if d.attributes.get(f"trans{side}") else matrix
        if d.attributes.get(f"transBatch{side}"):
            d.data(at, [matrix[0], *(batch or [2]), matrix[1]])
        elif shuffled:
            d.data(at, [*(batch or [2]), *matrix])
        else:
            d.data(at, [inner] if d.chance(0.15) else [*d.narrowed(batch), *matrix])


_ACTIVATIONS = {"Relu": [], "Tanh": [], "Sigmoid": [], "LeakyRelu": [0.25], "HardSigmoid": [0.25, 0.375]}
_OF_GEMM = {"Elu": [0.5], "Selu": [0.5, None, 2.0], "Softplus": [], "Softsign": []}


@recipe("Gemm", "com.microsoft.FusedGemm")
def gemm(d):
    rows, inner, columns = d.shape(3, 3)
    d.any_of("alpha", "beta", "transA", "transB")
    batch = d.shape(0, 1) if d.opset >= 29 else []
    d.data(0, batch + [rows, inner][:: -1 if d.attributes.get("transA") else 1])
    d.data(1, [inner, columns][:: -1 if d.attributes.get("transB") else 1])
    if not d.schema.inputs[2].optional or d.chance():
        d.data(2, d.narrowed([rows, columns]))
    if d.has("activation"):
        name, values = d.pick(*(_ACTIVATIONS | _OF_GEMM).items())
        named = zip(("activation_alpha", "activation_beta", "activation_gamma"), values, strict=False)
        d.give(activation=name, **{key: value for key, value in named if value is not None})


@recipe("Einsum")
def einsum(d):
    sizes = {label: d.integer(1, 3) for label in "abcD"} | {".": d.shape(0, 2, empty=0)}
    dots = ["."] * d.chance(0.4)
    terms = [d.random.choices("abcD", k=d.integer(0, 3)) + dots for _ in range(d.integer(1, 3))]
    for at, term in enumerate(terms):
        d.random.shuffle(term)
        own = {label: 1 if label != "." and d.chance(0.1) else size for label, size in sizes.items()}
        d.data(at, [size for label in term for size in (own["."] if label == "." else [own[label]])])
    used = sorted({label for term in terms for label in term} - {"."})
    result = "->" + "".join(dots + d.random.sample(used, d.integer(0, len(used)))) if d.chance(0.7) else ""
    d.give(equation=(", ".join(map("".join, terms)) + result).replace(".", "..."))


def _window(d):
    """The kernel, and spatial sizes that hold it."""
    rank = d.pick(1, 1, 2, 2, 3)
    kernel = d.integers(rank, 1, 3)
    d.maybe(strides=d.integers(rank, 1, 4), dilations=d.integers(rank, 1, 2))
    if d.chance():
        d.give(auto_pad=d.pick("VALID", "SAME_UPPER", "SAME_LOWER", "NOTSET"))
    else:
        d.maybe(pads=[d.integer(0, size - 1) for size in kernel * 2])
    spans = [(size - 1) * step + 1 for size, step in zip(kernel, d.attributes.get("dilations", [1] * 3), strict=False)]
    return kernel, [span + d.integer(0, 4) for span in spans]


@recipe("Conv", "com.microsoft.FusedConv")
def conv(d):
    (kernel, places), (group, channels, filters) = _window(d), d.integers(3, 1, 2)
    d.data(0, [d.integer(1, 2), group * channels, *places])
    d.data(1, [group * filters, channels, *kernel])
    if d.chance():
        d.data(2, [group * filters])
    d.give(group=group)
    d.maybe(kernel_shape=kernel)
    if d.has("activation"):
        name, values = d.pick(*_ACTIVATIONS.items(), ("Clip", [-1.0, 2.0]))
        d.give(activation=name, activation_params=values)
        if not d.attributes.keys() & {"strides", "dilations", "pads", "auto_pad"}:
            sizes = [size - taps + 1 for size, taps in zip(places, kernel, strict=True)]
            d.data(3, [len(d.operands[0]), group * filters, *sizes])


@recipe("MaxPool", "AveragePool")
def pool(d):
    kernel, places = _window(d)
    d.data(0, [*d.integers(2, 1, 2), *places], edges=d.schema.name == "MaxPool" and d.chance(0.3))
    d.give(kernel_shape=kernel)
    d.any_of("ceil_mode", "count_include_pad", "storage_order")


@recipe("ConvTranspose")
def conv_transpose(d):
    (kernel, places), (group, channels, filters) = _window(d), d.integers(3, 1, 2)
    d.data(0, [d.integer(1, 2), group * channels, *places])
    d.data(1, [group * channels, filters, *kernel])
    if d.chance():
        d.data(2, [group * filters])
    d.give(group=group)
    strides = d.attributes.get("strides", [1] * len(kernel))
    d.maybe(kernel_shape=kernel, output_padding=[d.integer(0, stride - 1) for stride in strides])
    if d.chance(0.2):
        d.give(output_shape=[(size - 1) * stride + 1 for size, stride in zip(places, strides, strict=True)])


@recipe("Col2Im")
def col2im(d):
    kernel = d.integers(2, 1, 3)
    strides, dilations, pads, places = (
        d.integers(2, 1, 3),
        d.integers(2, 1, 2),
        d.integers(4, 0, 1),
        d.integers(2, 3, 4),
    )
    spans = [(places[at] - 1) * strides[at] + (kernel[at] - 1) * dilations[at] + 1 for at in range(2)]
    d.data(0, [d.integer(1, 2), math.prod(kernel) * d.integer(1, 2), math.prod(places)])
    d.give(image_shape=[spans[at] - pads[at] - pads[2 + at] for at in range(2)], block_shape=kernel)
    d.give(strides=strides, dilations=dilations, pads=pads)


@recipe("MaxUnpool")
def max_unpool(d):
    kernel, strides, pads = d.integers(2, 2, 3), d.integers(2, 1, 3), d.integers(4, 0, d.integer(0, 1))
    x = d.data(0, [*d.integers(2, 1, 2), *d.integers(2, 2, 3)])
    sizes = [(x.shape[2 + at] - 1) * strides[at] + kernel[at] - pads[at] - pads[2 + at] for at in range(2)]
    d.data(1, x.shape, range(math.prod([*x.shape[:2], *sizes])))
    d.give(kernel_shape=kernel, strides=strides, pads=pads)
    d.maybe(output_shape=[*x.shape[:2], *(size + d.integer(0, 1) for size in sizes)])


@recipe("Resize", "Upsample")
def resize(d):
    d.types = {"T": np.float32, "T1": d.pick(np.float32, np.float32, np.float64, np.uint8), "T2": np.float32}
    x = d.data(0, [1, d.integer(1, 2), *d.integers(2, 2, 5)])
    kept = 0 if d.has("axes") and d.chance() else 2
    d.give(axes=[] if kept else [2, 3])
    if d.has("sizes") and d.chance():
        d.give(sizes=[*x.shape[:kept], *d.integers(2, 2, 8)], **{"scales": []} if d.opset < 13 else {})
        d.maybe(keep_aspect_ratio_policy="stretch" if kept else d.pick("not_larger", "not_smaller"))
    else:
        shrinking = (0.5, 0.75) if d.schema.name == "Resize" else ()
        d.give(scales=[1.0] * kept + [d.pick(1.0, 1.5, 2.0, 3.0, *shrinking) for _ in range(2)])
    mode = d.pick("nearest", "linear", *["cubic"] * (d.opset >= 11))
    placing = d.pick("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize")
    d.give(mode=mode, coordinate_transformation_mode=placing)
    if d.has("roi") and (placing == "tf_crop_and_resize" or d.opset < 13):
        d.give(roi=[0] * kept + [0.25, -0.25] + [1] * kept + [0.75, 1])
    d.maybe(nearest_mode=d.pick("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"), cubic_coeff_a=-0.5)
    d.any_of("extrapolation_value")
    if mode != "nearest":
        d.maybe(antialias=d.pick(0, 1), exclude_outside=int(mode == "cubic"))


@recipe("GlobalAveragePool", "GlobalMaxPool")
def global_pool(d):
    d.data(0, d.shape(3, 5, empty=0))


def _statistics(d):
    d.maybe(epsilon=d.pick(0.5, 1e-2), stash_type=d.pick(*[TensorProto.FLOAT] * 8, *_FLOAT_TYPES))


@recipe("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
def layer_norm(d):
    shape = d.shape(1, empty=0)
    axis = d.pick(-1, d.axis(len(shape)))
    d.types["V"] = d.pick(*[d.data(0, shape).dtype] * 4, np.float32)
    for at in range(1, d.integer(2, len(d.schema.inputs))):
        d.data(at, d.pick(shape[axis:], d.narrowed(shape)))
    d.give(axis=axis)
    d.outputs = d.pick(1, d.outputs)
    _statistics(d)


@recipe("BatchNormalization", "InstanceNormalization", "GroupNormalization")
def channel_norm(d):
    shape, groups = d.shape(2, empty=0), d.integer(1, 2)
    shape[1] *= groups
    d.data(0, shape)
    d.give(num_groups=groups)
    d.any_of("momentum", "spatial")
    for at in range(1, len(d.schema.inputs)):
        d.data(at, shape[1:2] if d.attributes.get("spatial", 1) else shape[1:], _POSITIVE if at == 4 else None)
    d.outputs = d.outputs if d.chance(0.1) else 1
    d.maybe(training_mode=int(d.outputs > 1))
    _statistics(d)


@recipe("com.microsoft.SkipLayerNormalization", "com.microsoft.SkipSimplifiedLayerNormalization")
def skip_norm(d):
    shape = d.shape(3, 3, empty=0)
    d.data(0, shape)
    d.data(1, d.pick(shape, shape[1:], [1, *shape[1:]]))
    for at in range(2, len(d.schema.inputs)):
        if at == 2 or d.chance():
            d.data(at, shape[-1:])
    d.outputs = d.pick(1, ["y0", "", "", "y3"])
    _statistics(d)


@recipe("com.microsoft.EmbedLayerNormalization")
def embedding_norm(d):
    batch, length, width = d.shape(3, 3, empty=0)
    d.data(0, [batch, length], range(5))
    for at, shape in {2: [5, width], 3: [5, width], 5: [width], 6: [width]}.items():
        d.data(at, shape)
    if d.chance():
        d.data(1, [batch, length], range(2))
        d.data(4, [2, width])
    if d.chance():
        d.data(7, [batch, length], (0, 1, 1, 2))
    if d.chance():
        d.data(8, [d.pick(1, batch), length], range(5))
    d.any_of("mask_index_type")
    _statistics(d)


def _masking_values(d, position):
    lowest = -65504.0 if d.dtype(position).itemsize == 2 else float(np.finfo(d.dtype(position)).min)
    return d.pick(None, (0.0, -np.inf), (0.0, lowest))


@recipe("Attention")
def attention(d):
    batch, groups, share, queries, keys = d.integers(3, 1, 2) + d.integers(2, 1, 4)
    features, values = d.integers(2, 1, 4)
    if d.chance(0.9):
        d.types["T2"] = d.dtype(0)
    flat = d.chance()
    for at, (heads, length, width) in enumerate(
        [(groups * share, queries, features), (groups, keys, features), (groups, keys, values)]
    ):
        d.data(at, [batch, length, heads * width] if flat else [batch, heads, length, width])
    d.give(**{"q_num_heads": groups * share, "kv_num_heads": groups} if flat else {})
    d.outputs = d.pick(1, ["y0", "", "", "y3"])
    if d.chance(0.3):
        past = d.integer(0, 2)
        d.data(4, [batch, groups, past, features])
        d.data(5, [batch, groups, past, values])
        keys, d.outputs = keys + past, d.pick(3, 4)
    elif d.has("nonpad_kv_seqlen") and d.chance(0.3):
        d.data(6, [batch], range(keys + 1))
    if d.chance():
        d.types["U"] = d.pick(bool, d.dtype(0))
        shape = [*d.narrowed([batch, groups * share]), queries, keys - (keys > 1 and d.chance(0.15))]
        d.data(3, shape, None if d.types["U"] is bool else _masking_values(d, 3))
    d.any_of("is_causal", "softcap")
    d.maybe(scale=d.pick(0.0, 0.25, 1.0, 0.5, 2.0), qk_matmul_output_mode=d.integer(0, 3))
    if d.chance(0.3):
        d.maybe(softmax_precision=d.pick(*_FLOAT_TYPES))
        d.maybe(left_window_size=d.integer(-1, 2), right_window_size=d.integer(-1, 2))


@recipe("com.microsoft.Attention")
def projected_attention(d):
    batch, length, width, heads, features = d.integers(5, 1, 3)
    sizes = [heads * features] * 2 + [heads * d.pick(features, 1)]
    d.data(0, [batch, length, width])
    d.data(1, [width, sum(sizes)], (-0.5, 0.0, 0.25, 0.5))
    d.data(2, [sum(sizes)])
    if d.chance():
        d.data(3, *d.pick(([batch], range(length + 1)), ([batch, length], (0, 1, 1, 2, -1))))
    elif d.chance():
        d.data(5, [d.pick(1, batch), d.pick(1, heads), length, length], _masking_values(d, 5))
    d.give(num_heads=heads, qkv_hidden_sizes=sizes if sizes[2] != sizes[0] or d.chance() else [])
    d.maybe(scale=d.pick(0.0, 0.5), mask_filter_value=d.pick(-1.0, -100.0, -math.inf), unidirectional=0)
    d.outputs = 1


@recipe("com.microsoft.MultiHeadAttention")
def multi_head_attention(d):
    batch, heads, queries, keys, features = d.integers(5, 1, 3)
    d.any_of("unidirectional")
    keys, d.outputs = queries if d.attributes.get("unidirectional") else keys, 1
    for at, length in enumerate((queries, keys, keys)):
        d.data(at, [batch, length, heads * features])
    if d.chance():
        d.data(3, [3 * heads * features])
    if d.chance(0.3):
        past = d.data(6, [batch, heads, d.integer(1, 2), features])
        keys, d.outputs = keys + d.data(7, past.shape).shape[2], 3
    if d.chance():
        d.data(4, *d.pick(([batch], range(1, keys + 1)), ([batch, keys], (0, 1, 1))))
    if d.chance():
        d.data(5, [d.pick(1, batch), d.pick(1, heads), queries, keys], _masking_values(d, 5))
    d.give(num_heads=heads)
    d.maybe(scale=d.pick(0.0, 0.5), mask_filter_value=d.pick(-1.0, -100.0))


@recipe("com.microsoft.GroupQueryAttention")
def group_query_attention(d):
    (groups, share), new, old, features = d.integers(2, 1, 2), d.integer(1, 3), d.integer(0, 2), 16
    d.types = dict.fromkeys(("T", "T_CACHE"), d.pick(np.float32, np.float32, np.float16))
    for at, heads in enumerate((groups * share, groups, groups)):
        d.data(at, [1, new, heads * features], (-0.5, 0.0, 0.25, 0.5))
    for at in (3, 4):
        d.data(at, [1, groups, old, features])
    d.give(seqlens_k=[old + new - 1], total_sequence_length=old + new, num_heads=groups * share, kv_num_heads=groups)
    if d.chance():
        d.give(do_rotary=1, rotary_interleaved=d.pick(0, 1))
        d.data(8, d.data(7, [8, features // 2], (-1.0, 0.0, 0.5)).shape, (-1.0, 0.0, 0.5))
        if d.chance():
            d.data(9, [1, new], range(4))
    optional = {10: [1, groups * share, new, old + new], 11: [groups * share]}
    for at, shape in optional.items():
        if at < len(d.schema.inputs) and d.chance(0.3):
            d.data(at, shape)
    if d.has("q_norm_weight") and d.chance(0.2):
        d.give(q_norm_weight=[0.5] * features, k_norm_weight=[0.25] * features)
        d.maybe(qk_norm_epsilon=0.5, q_norm_epsilon=0.25, k_norm_epsilon=2.0)
    d.maybe(scale=0.5, softcap=2.0, local_window_size=d.integer(1, 3), smooth_softmax=d.pick(0, 1))
    d.maybe(qk_output=d.integer(0, 2), causal=int(d.chance(0.8)))
    d.outputs = 4 if d.attributes.get("qk_output") else 3


@recipe("com.microsoft.RotaryEmbedding")
def rotation_by_position(d):
    batch, heads, length, pairs = d.integers(4, 1, 3)
    turned = d.integer(1, pairs)
    d.data(0, d.pick([batch, length, heads * 2 * pairs], [batch, heads, length, 2 * pairs]))
    d.data(1, d.pick([1], [batch, length]), range(3))
    d.data(3, d.data(2, [6, turned]).shape)
    d.give(**{"num_heads": heads, "rotary_embedding_dim": 2 * turned} if turned < pairs or d.chance() else {})
    d.any_of("interleaved")


@recipe("RotaryEmbedding")
def rotary_embedding(d):
    batch, heads, length, pairs = d.integers(4, 1, 3)
    turned, flat = d.integer(1, pairs), d.chance()
    d.data(0, [batch, length, heads * 2 * pairs] if flat else [batch, heads, length, 2 * pairs])
    looked_up = d.chance()
    for at in (1, 2):
        d.data(at, [5, turned] if looked_up else [batch, length, turned])
    if looked_up:
        d.data(3, [batch, length], range(5))
    d.give(**{"num_heads": heads} if flat or d.chance() else {})
    d.give(rotary_embedding_dim=d.pick(0, 2 * pairs) if turned == pairs else 2 * turned)
    d.any_of("interleaved")


@recipe("AffineGrid")
def affine_grid(d):
    batch, rank = d.integer(1, 2), d.pick(2, 3)
    d.data(0, [batch, rank, rank + 1])
    d.give(size=[batch, 1, *d.integers(rank, 2, 4)])
    d.maybe(align_corners=d.pick(0, 1))


@recipe("GridSample")
def grid_sample(d):
    """No point is halfway between two entries, where runtimes round apart."""
    batch, rank = d.integer(1, 2), d.pick(2, 2, 3) if d.opset >= 20 else 2
    d.types = dict.fromkeys(("T1", "T2"), np.float32)
    d.data(0, [batch, 2, *d.integers(rank, 2, 4)])
    d.data(1, [batch, *d.integers(rank, 1, 3), rank], (-2.3, -1.13, -0.9, -0.21, 0.07, 0.6, 0.97, 1.4, 3.7))
    modes = ("linear", "cubic") if d.opset >= 20 else ("bilinear", "bicubic")
    d.maybe(mode=d.pick("nearest", *modes[: 4 - rank]), padding_mode=d.pick("zeros", "border", "reflection"))
    d.maybe(align_corners=d.pick(0, 1))


@recipe("BitShift")
def bit_shift(d):
    d.data(1, d.data(0, d.shape(1, empty=0), edges=True).shape, range(8))
    d.give(direction=d.pick("LEFT", "RIGHT"))


@recipe("BlackmanWindow", "HammingWindow", "HannWindow")
def window_function(d):
    d.give(size=d.integer(2, 9))
    d.maybe(periodic=d.pick(0, 1), output_datatype=TensorProto.FLOAT16, alpha=0.75, beta=0.25)


@recipe("CausalConvWithState")
def causal_conv(d):
    batch, channels, length, taps = d.integers(4, 1, 3)
    d.data(0, [batch, channels, length])
    d.data(1, [channels, 1, taps])
    d.maybe(dilation=d.integer(1, 2), activation=d.pick("none", "silu", "swish"))
    for at, shape in ((2, [channels]), (3, [batch, channels, (taps - 1) * d.attributes.get("dilation", 1)])):
        if d.chance():
            d.data(at, shape)


@recipe("CenterCropPad")
def center_crop_pad(d):
    rank = d.data(0, d.shape(1, empty=0)).ndim
    d.maybe(axes=d.axes(rank, 1))
    d.give(shape=d.integers(len(d.attributes.get("axes", range(rank))), 1, 6))


@recipe("Compress")
def compress(d):
    x = d.data(0, d.shape(1, empty=0))
    d.maybe(axis=d.axis(x.ndim))
    length = x.shape[d.attributes["axis"]] if "axis" in d.attributes else x.size
    d.give(condition=d.integers(d.integer(1, length), 0, 1))


@recipe("NonZero")
def non_zero(d):
    d.data(0, d.shape(1, empty=0), (0, 0, 1, 2))
    d.fed.clear()


@recipe("Hardmax")
def hardmax(d):
    """The reference does not flatten before opset 13."""
    rank = d.data(0, d.shape(2, 4 if d.opset >= 13 else 2, empty=0)).ndim
    d.maybe(axis=d.axis(rank) if d.opset >= 13 or d.operands[0].shape[0] == 1 else 1)


@recipe("GroupedMatMul")
def grouped_matmul(d):
    tokens, groups, choices, inner, columns = d.integers(5, 1, 3)
    d.maybe(transB=d.pick(0, 1))
    d.data(0, [tokens, inner])
    d.data(1, [groups, *[inner, columns][:: -1 if d.attributes.get("transB") else 1]])
    d.data(2, [tokens, choices], range(groups))
    if d.chance():
        d.data(3, [groups, columns])


@recipe("com.microsoft.MoE")
def mixture_of_experts(d):
    """No two scores are equal, since the choice between such experts is open."""
    tokens, width, inner = d.integers(3, 1, 3)
    d.types = {"T": np.float32}
    name = d.pick("relu", "silu", "identity", "swiglu")
    hidden = inner * (2 if name == "swiglu" else 1)
    d.data(0, [tokens, width])
    d.data(1, [tokens, 3])[:] = [d.random.sample([-1.0, 0.5, 0.75], 3) for _ in range(tokens)]
    for at, shape in ((2, [3, hidden, width]), (4, [3, width, inner])):
        d.data(at, shape)
        if d.chance():
            d.data(at + 1, shape[:2])
    if name != "swiglu" and d.chance(0.2):
        d.data(7, d.data(6, [3, hidden, width]).shape[:2])
    d.give(activation_type=name, k=d.integer(1, 3), normalize_routing_weights=d.pick(0, 1))
    if name == "swiglu":
        d.give(swiglu_fusion=1)
        d.maybe(activation_alpha=0.5, activation_beta=1.0, swiglu_limit=2.0)


@recipe("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
def loss(d):
    shape = d.data(0, d.shape(2, empty=0)).shape
    d.data(1, [shape[0], *shape[2:]], range(shape[1]))
    if d.chance():
        d.data(2, shape[1:2], _POSITIVE)
    d.maybe(reduction=d.pick("none", "sum", "mean"))
    if d.attributes.get("reduction", "mean") != "mean":  # a mean of no terms is 0 / 0
        d.maybe(ignore_index=0)


@recipe("ReverseSequence")
def reverse_sequence(d):
    x, time = d.data(0, d.shape(2, empty=0)), d.pick(0, 1)
    d.data(1, [x.shape[1 - time]], range(1, x.shape[time] + 1))
    d.give(time_axis=time, batch_axis=1 - time)


@recipe("TensorScatter")
def tensor_scatter(d):
    shape = d.shape(3, empty=0)
    d.data(0, shape)
    d.maybe(axis=d.integer(1, len(shape) - 1), mode=d.pick("linear", "circular"))
    axis = d.attributes.get("axis", -2)
    room, shape[axis] = shape[axis], d.integer(1, shape[axis])
    d.data(1, shape)
    if d.chance(0.7):
        d.data(2, shape[:1], range(2 * room if d.attributes.get("mode") == "circular" else room - shape[axis] + 1))


@recipe("LpPool")
def lp_pool(d):
    pool(d)
    d.maybe(p=d.integer(1, 3))


@recipe("ReduceLogSum", "ReduceLogSumExp")
def log_reduction(d):
    d.types = {"T": d.pick(np.float32, np.float64)}
    d.maybe(axes=d.axes(d.data(0, d.shape(1, 3, empty=0), _POSITIVE).ndim))
    d.any_of("keepdims", "noop_with_empty_axes")
