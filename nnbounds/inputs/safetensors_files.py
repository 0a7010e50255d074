"""Reading .safetensors files."""

from pathlib import Path

import numpy as np
from safetensors import SafetensorError, deserialize

from nnbounds.errors import InputError
from nnbounds.frontend.limits import require_size

_TYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


def parse_safetensors(path: Path, data: bytes) -> dict[str, np.ndarray]:
    """In order of name. The library's own reader for NumPy lacks bfloat16."""
    try:
        tensors = dict(deserialize(data))
    except SafetensorError as error:
        raise InputError(f"{path} is not a safetensors file, or is truncated or damaged: {str(error)[:200]}") from None
    arrays = {}
    for name, tensor in sorted(tensors.items()):
        if tensor["dtype"] not in _TYPES:
            raise InputError(f"{name!r} in {path} has the type {tensor['dtype']}, which is not read")
        require_size(f"{name!r} in {path}", tuple(tensor["shape"]))
        values = np.frombuffer(tensor["data"], _TYPES[tensor["dtype"]]).reshape(tensor["shape"])
        arrays[name] = values.view(np.uint8) != 0 if values.dtype == bool else values  # NumPy's true is exactly 1
    return arrays
