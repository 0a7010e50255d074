"""Finding the ONNX file that a path means, and saying what to do with a model in another format."""

import os
from pathlib import Path

from nnbounds.errors import ModelError

_FROM_PYTORCH = "load the module, and export it with torch.onnx.export or nnbounds.from_torch"
_FROM_THE_HUB = "for a Hugging Face model, `optimum-cli export onnx` does that"
_OTHER_FORMATS = {
    (".pt", ".pth", ".pt2", ".ckpt", ".bin"): f"a PyTorch file: {_FROM_PYTORCH}",
    (".safetensors",): f"a safetensors file, which holds weights and no graph: {_FROM_PYTORCH}; {_FROM_THE_HUB}",
    (".gguf",): "a GGUF file, which holds weights and no graph: export the original model to ONNX",
    (".h5", ".keras", ".tflite"): "a TensorFlow or Keras model: convert it with tf2onnx",
    (".engine", ".plan", ".trt"): "a TensorRT engine: give the ONNX model that it was built from",
    (".ort",): "in onnxruntime's own format: give the ONNX model that it was converted from",
}
_NAMES_SHOWN = 5


def model_file(path: Path) -> Path:
    """A folder stands for its one .onnx file. Hugging Face's repositories keep theirs in `onnx`."""
    if not os.path.isdir(path):
        return path
    found = _models_in(path) or _models_in(path / "onnx")
    if not found:
        raise ModelError(f"{path} is a folder with no .onnx file: export the model to ONNX; {_FROM_THE_HUB}")
    if len(found) > 1:
        names = ", ".join(str(one.relative_to(path)) for one in found[:_NAMES_SHOWN])
        raise ModelError(f"{path} is a folder of {len(found)} models: name one, such as {names}")
    return found[0]


def _models_in(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*.onnx"))


def not_onnx(path: Path | None, otherwise: str) -> ModelError:
    """For a file that has failed as ONNX. Its name may tell what it is."""
    for suffixes, advice in _OTHER_FORMATS.items():
        if path and path.suffix.lower() in suffixes:
            return ModelError(f"{path} is not an ONNX model. By its name it is {advice}")
    return ModelError(otherwise)
