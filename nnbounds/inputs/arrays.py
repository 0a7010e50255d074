"""Arrays of other libraries, such as PyTorch's tensors, as NumPy's."""

import sys
from typing import Any

import numpy as np

from nnbounds.errors import InputError


def is_array(value: Any) -> bool:
    return hasattr(value, "__array__")


def as_array(value: Any) -> np.ndarray:
    """With the same values and type. Lists may hold tensors. Raises ValueError or TypeError if it is no array."""
    torch = sys.modules.get("torch")  # whoever has a tensor has imported it
    return np.asarray(value if torch is None else _without_tensors(value, torch))


def _without_tensors(value: Any, torch: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_without_tensors(part, torch) for part in value]
    if not isinstance(value, torch.Tensor):
        return value
    try:
        tensor = value.to_dense()
        if tensor.is_floating_point() and tensor.itemsize < 4:  # ml_dtypes gives NumPy these, under PyTorch's names
            return tensor.float().numpy(force=True).astype(str(tensor.dtype).removeprefix("torch."))
        return tensor.numpy(force=True)
    except RuntimeError as error:
        raise ValueError(str(error)) from None


def native_array(owner: str, value: Any) -> np.ndarray:
    """In this machine's byte order. `owner` names the value in errors."""
    try:
        array = as_array(value)
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"{owner} is not an array of numbers: {error}") from None
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
