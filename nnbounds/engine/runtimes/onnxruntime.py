"""The installed onnxruntime, on its CPU provider with its default optimisations."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from nnbounds.errors import ModelError, UsageError
from nnbounds.files import GZIP_MAGIC
from nnbounds.frontend.graph import unpacked

_FATAL_ONLY = 4
_NOT_IN_NUMPY = re.compile(r"bfloat16|float[48]|int[24]")


def installed() -> Any:
    try:
        import onnxruntime
    except ImportError as error:
        raise UsageError(
            f"onnxruntime cannot be imported ({error}): install it with `pip install 'nnbounds[onnxruntime]'`"
        ) from None
    return onnxruntime


def title() -> str:
    return f"onnxruntime {installed().__version__}"


class Session:
    """With `extra`, those tensors are outputs too. That keeps onnxruntime from fusing the nodes around them.

    With `save_to`, it writes the graph that it runs to that file, and the weights beside it. `without` names
    optimisers to leave out.
    """

    def __init__(
        self,
        model: Path | onnx.ModelProto,
        jobs: int,
        extra: Sequence[str] = (),
        save_to: Path | None = None,
        optimise: bool = True,
        without: Sequence[str] = (),
    ) -> None:
        runtime = installed()
        options = runtime.SessionOptions()
        options.intra_op_num_threads = jobs
        options.log_severity_level = _FATAL_ONLY
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if not optimise:
            options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        if save_to:
            options.optimized_model_filepath = str(save_to)
            options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
        options.add_session_config_entry("session.load_model_format", "ONNX")  # whatever the file is called
        content, folder = _as_it_reads(model, extra)
        if folder:
            options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(folder))
        with _explained("load"):
            self._session = runtime.InferenceSession(
                content, options, ["CPUExecutionProvider"], disabled_optimizers=set(without)
            )
        self._unreadable = {x.name: x.type for x in self._session.get_outputs() if _NOT_IN_NUMPY.search(x.type)}

    def readable(self, names: Sequence[str]) -> list[str]:
        """For a type that NumPy lacks, onnxruntime fails, or gives the raw bytes as if they were the values."""
        return [name for name in names if name not in self._unreadable]

    def run(self, names: Sequence[str], feeds: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        for name in names:
            if name in self._unreadable:
                raise ModelError(f"onnxruntime cannot hand {name!r} to NumPy, as it is a {self._unreadable[name]}")
        with _explained("run"):
            return dict(zip(names, self._session.run(list(names), dict(feeds)), strict=True))


def _as_it_reads(model: Path | onnx.ModelProto, extra: Sequence[str]) -> tuple[str | bytes, Path | None]:
    """The model, and the folder of its external data. A plain file goes by its name, which saves two copies."""
    if isinstance(model, Path):
        with model.open("rb") as stream:
            if not (extra or model.is_symlink() or stream.peek().startswith(GZIP_MAGIC)):
                return str(model), None
            proto = onnx.ModelProto.FromString(unpacked(model, stream.read()))
    else:
        proto = onnx.ModelProto.FromString(model.SerializeToString()) if extra else model
    folder = _data_folder(proto, model) if isinstance(model, Path) else None
    declared = {output.name for output in proto.graph.output}
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in extra if name not in declared)
    return proto.SerializeToString(), folder


def _data_folder(proto: onnx.ModelProto, path: Path) -> Path:
    """In the Hugging Face cache, a model and its data are links into one folder of blobs. onnxruntime follows no link
    out of the folder that it is given, so the proto is changed to name the blobs themselves."""
    own, blobs = path.absolute().parent, path.resolve().parent
    entries = [entry for tensor in _tensors(proto) for entry in tensor.external_data if entry.key == "location"]
    targets = [(own / entry.value).resolve() for entry in entries]
    if any(target.parent != blobs for target in targets):
        return own
    for entry, target in zip(entries, targets, strict=True):
        entry.value = target.name
    return blobs


def _tensors(message: Any) -> Iterator[onnx.TensorProto]:
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        for inner in ([value] if hasattr(value, "ListFields") else value) if field.message_type else ():
            yield from _tensors(inner)


@contextmanager
def _explained(action: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # its exceptions have no common base
        raise ModelError(f"onnxruntime cannot {action} the model: {' '.join(str(error).split())[:400]}") from None
