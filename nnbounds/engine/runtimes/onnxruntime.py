"""The installed onnxruntime, on its CPU provider with its default optimisations."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from nnbounds.errors import ModelError, UsageError

_FATAL_ONLY = 4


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
    """With `extra`, those tensors are outputs too. That keeps onnxruntime from fusing the nodes around them."""

    def __init__(self, model: Path | onnx.ModelProto, jobs: int, extra: Sequence[str] = ()) -> None:
        runtime = installed()
        options = runtime.SessionOptions()
        options.intra_op_num_threads = jobs
        options.log_severity_level = _FATAL_ONLY
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        proto = onnx.ModelProto()
        if isinstance(model, Path):
            proto.ParseFromString(model.read_bytes())
            folder = str(model.resolve().parent)
            options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
        else:
            proto.CopyFrom(model)
        declared = {output.name for output in proto.graph.output}
        proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in extra if name not in declared)
        with _explained("load"):
            self._session = runtime.InferenceSession(proto.SerializeToString(), options, ["CPUExecutionProvider"])

    def run(self, names: Sequence[str], feeds: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        with _explained("run"):
            return dict(zip(names, self._session.run(list(names), dict(feeds)), strict=True))


@contextmanager
def _explained(action: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # its exceptions have no common base
        raise ModelError(f"onnxruntime cannot {action} the model: {' '.join(str(error).split())[:400]}") from None
