"""The stated limits, and the places where another opinion alone departs from the spec's words.

onnxruntime is never excused: where it differs, the importer warns. Here each entry has the operators, when it applies,
and what goes wrong.
"""

import ml_dtypes

REFUSALS = (
    r"\(LayerNormalization\): operands have different types",
    r"cannot hold the extrapolation_value",
    r"training mode is not supported",
    r"stash_type \w+ is not supported",
    r"\((ReduceL2|Erf)\): expected floats",
    r"an integer is divided by zero",
    r"a fractional alpha or beta is not supported for integers",
    r"\(SimplifiedLayerNormalization\) has 2 outputs",
    r"ONNX does not say how \w+ integers round",
)

AGAINST_ALL = {
    "Cast": "the spec leaves a cast out of range open, and it is a fault or a warning",
    "CastLike": "the same",
    "Resize": "only the spec shrinks the result to the region of interest",
}
"""Elsewhere, no warning and no fault makes up for differing from what all the others agree on."""

TO_ONE_STEP = {
    f"com.microsoft.QLinear{name}"
    for name in ["Add", "AveragePool", "Concat", "GlobalAveragePool", "LeakyRelu", "Mul", "Sigmoid", "Softmax", "Where"]
}
"""onnxruntime has other formulas for these, so a value near a tie may go to either side."""


def _always(d):
    return True


def _scale_is_not_one_row(d):
    rows = d.operands[0].shape[d.attributes.get("axis", -1) :]
    return any(x.shape != rows for at, x in d.operands.items() if at)


_OF_THE_REFERENCE = [
    (
        "Attention",
        lambda d: d.attributes.get("softcap") and not d.attributes.get("qk_matmul_output_mode"),
        "it caps the scores of mode 0",
    ),
    ("BatchNormalization", lambda d: d.opset < 14, "it takes a momentum for training mode"),
    ("AveragePool", lambda d: d.attributes.get("ceil_mode"), "it shifts the windows by the overhang"),
    ("ConvTranspose", lambda d: d.attributes["group"] > 1, "it mixes up the groups"),
    ("ConvTranspose", lambda d: "output_shape" in d.attributes, "it reads pads that the output shape overrides"),
    ("Cast CastLike", lambda d: d.operands[0].dtype == ml_dtypes.bfloat16, "it takes a huge negative number to 0"),
    ("OneHot", lambda d: d.operands[1].dtype.kind == "f", "it rounds the depth up"),
    ("Dropout", lambda d: d.opset < 10, "its mask is boolean"),
    ("Softmax LogSoftmax", lambda d: d.opset < 13, "it does not flatten"),
    ("MaxPool", _always, "it mishandles padding, and its indices leave out the batch and the channel"),
    ("OneHot", lambda d: d.opset < 11 or d.operands[0].dtype.kind == "f", "it wraps, and does not cast, the indices"),
    ("ReduceSumSquare", lambda d: d.operands[0].dtype.kind in "iu", "it widens integers"),
    ("Slice", lambda d: 4 in d.operands and min(d.operands[4]) < 0, "it clamps a start as NumPy does"),
    ("Unsqueeze", lambda d: d.opset < 13, "it adds the axes one by one, unsorted"),
]
_OF_THE_BODY = [
    ("Celu", lambda d: not d.operands[0].ndim, "it gives a scalar an axis"),
    ("LayerNormalization", _scale_is_not_one_row, "it flattens a scale or bias that should broadcast"),
    ("Range", _always, "it counts in float32, and may add an axis"),
]
_OF_SHAPE_INFERENCE = [
    ("Attention", lambda d: d.symbolic, "it takes a symbolic size for 0"),
    ("AveragePool MaxPool", lambda d: d.opset < 22 and d.attributes.get("ceil_mode"), "a window may start in padding"),
    ("ConvTranspose", lambda d: "SAME" in d.attributes.get("auto_pad", ""), "it adds the output padding"),
    ("Einsum", lambda d: any(1 in x.shape for x in d.operands.values()), "it does not broadcast a named axis"),
]
_EXCUSES = {"reference": _OF_THE_REFERENCE, "body": _OF_THE_BODY, "inference": _OF_SHAPE_INFERENCE}


def excuse(opinion, draw):
    entries = _EXCUSES.get(opinion, ())
    return next((why for names, applies, why in entries if draw.schema.name in names.split() and applies(draw)), None)
