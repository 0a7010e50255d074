"""The message for operators that are not supported, with what the user can do about each."""

from collections.abc import Mapping

from nnbounds.frontend.operators.table import OPERATORS
from nnbounds.wording import counted

_CUT = "cut the model there with onnx.utils.extract_model, and certify the rest"

_NEXT_STEPS = {
    "RNN GRU LSTM Loop Scan LinearAttention GatedDeltaNet DynamicQuantizeLSTM": (
        "A program has no loops: export one step, or a fixed number of them, with the state as inputs and outputs"
    ),
    "BeamSearch GreedySearch Sampling WhisperBeamSearch": "Certify the decoder inside the search as a model of its own",
    "Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike": (
        "A random value has no one meaning: export after model.eval(), or make the noise an input"
    ),
    "NonMaxSuppression Unique RoiAlign MaxRoiPool": f"Its shapes or its number of steps depend on the data: {_CUT}",
    "SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength SequenceMap "
    "SplitToSequence ConcatFromSequence Optional OptionalGetElement OptionalHasElement": (
        "Only tensors are supported: export with fixed sizes, or fold the sequences with onnxscript.optimizer"
    ),
    "DFT STFT MelWeightMatrix": "Store the Fourier basis or the filters as the weights of a Conv or a MatMul",
    "PagedAttention SparseAttention PackedAttention PackedMultiHeadAttention DecoderMaskedMultiHeadAttention "
    "DecoderMaskedSelfAttention": "Export the model for the CPU, where it has GroupQueryAttention",
    "QMoE": "Certify the model with its experts in floats",
}
_BY_OPERATOR = {name: step for names, step in _NEXT_STEPS.items() for name in names.split()}
_OTHERWISE = f"Define it from primitives with nnbounds.register_operator, or {_CUT}"


def unsupported_operators(counts: Mapping[str, int], opset: int) -> str:
    """`counts` are by name, with the domain if that is not the standard one."""
    listed = ", ".join(f"{name} ({counted(counts[name], 'node')})" for name in sorted(counts))
    steps: dict[str, list[str]] = {}
    for name in sorted(counts):
        step = _BY_OPERATOR.get(name.removeprefix("com.microsoft."), _OTHERWISE)
        if name in OPERATORS:
            step = "It is supported at other opsets: convert the model with onnx.version_converter"
        steps.setdefault(step, []).append(name)
    advice = [
        step if len(counts) == 1 else f"{', '.join(names)}: {step[0].lower()}{step[1:]}"
        for step, names in steps.items()
    ]
    return ". ".join([f"unsupported operator{'s' * (len(counts) > 1)} at opset {opset}: {listed}", *advice])
