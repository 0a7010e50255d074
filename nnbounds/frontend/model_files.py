"""Writing an ONNX model: first as a draft that can be examined, then in its place, whole or not at all."""

import hashlib
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from nnbounds.errors import UsageError
from nnbounds.files import replacing
from nnbounds.mappings import files_behind, require_unchanged

MOST_INLINE_BYTES = 2**31 - 2**24
"""Protobuf stops at 2 GB."""
_LEAST_EXTERNAL_BYTES = 1024
"""Shape inference reads small tensors, and only from the model itself."""
_ALIGNMENT = 64
_MODEL = "model"


@contextmanager
def drafted(model: ModelProto, weights: Mapping[str, np.ndarray], destination: Path) -> Iterator[Path]:
    """The path of a temporary file that holds `model`, to which the weights are added."""
    try:
        folder = TemporaryDirectory(prefix="nnbounds-")
    except OSError as error:
        raise UsageError(f"cannot make a temporary folder: {error.strerror}") from None
    with folder:
        draft = Path(folder.name, _MODEL)
        fits = model.ByteSize() + sum(value.nbytes for value in weights.values()) <= MOST_INLINE_BYTES
        outside = {name: x for name, x in weights.items() if not fits and x.nbytes >= _LEAST_EXTERNAL_BYTES}
        model.graph.initializer.extend(
            numpy_helper.from_array(value, name) for name, value in weights.items() if name not in outside
        )
        if outside:
            model.graph.initializer.extend(_external(outside, draft.parent, destination))
        with replacing(draft) as stream:
            stream.write(model.SerializeToString(deterministic=True))
        require_unchanged(files_behind(weights.values()))
        yield draft


def publish(draft: Path, destination: Path) -> None:
    """Copy the draft. Its data file goes first, so that the model is never there without it."""
    copies = {path: destination.with_name(path.name) for path in draft.parent.iterdir() if path != draft}
    for source, target in (*copies.items(), (draft, destination)):
        with replacing(target) as stream, source.open("rb") as original:
            shutil.copyfileobj(original, stream)


def _external(weights: Mapping[str, np.ndarray], folder: Path, destination: Path) -> list[TensorProto]:
    """The data file is named for its content, so it never replaces one that another model needs."""
    digest, offsets = hashlib.sha256(), {}
    with replacing(folder / "data") as stream:
        for name, value in weights.items():
            offsets[name] = stream.tell()
            data = value.tobytes() + bytes(-value.nbytes % _ALIGNMENT)
            digest.update(data)
            stream.write(data)
    location = f"{destination.name}.{digest.hexdigest()[:16]}.data"
    (folder / "data").rename(folder / location)
    tensors = []
    for name, value in weights.items():
        tensor = TensorProto(name=name, dims=value.shape, data_type=helper.np_dtype_to_tensor_dtype(value.dtype))
        tensor.data_location = TensorProto.EXTERNAL
        for key, entry in (("location", location), ("offset", offsets[name]), ("length", value.nbytes)):
            tensor.external_data.add(key=key, value=str(entry))
        tensors.append(tensor)
    return tensors
