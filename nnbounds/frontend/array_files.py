"""Reading NumPy's files. Nothing is ever unpickled."""

from __future__ import annotations

import hashlib
import io
import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError

import numpy as np

from nnbounds.errors import InputError


def read_file(path: Path) -> tuple[bytes, str]:
    """The content and its SHA-256."""
    try:
        data = path.read_bytes()
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    if not data:
        raise InputError(f"{path} is empty")
    return data, hashlib.sha256(data).hexdigest()


def parse_numpy(path: Path, data: bytes) -> dict[str, np.ndarray] | np.ndarray:
    """The arrays of an .npz by name, or the array of an .npy."""
    if not data.startswith((b"PK", b"\x93NUMPY")):
        raise InputError(f"{path} is not a NumPy .npz or .npy file")
    try:
        loaded = np.load(io.BytesIO(data), allow_pickle=False)
        return loaded if isinstance(loaded, np.ndarray) else {name: loaded[name] for name in loaded.files}
    except (
        ValueError,
        OSError,
        EOFError,
        RuntimeError,
        SyntaxError,
        TokenError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        if "allow_pickle" in str(error):
            raise InputError(f"{path} holds Python objects, not arrays of numbers") from None
        raise InputError(f"{path} is truncated or damaged: {error}") from None
    except MemoryError:
        raise InputError(f"{path} declares an array that does not fit in memory") from None
