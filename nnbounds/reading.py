"""Reading a user's file whole, as bytes and as text. `failure` is the error to raise."""

import codecs
import stat
from pathlib import Path

from nnbounds.errors import InputError, NNBoundsError

LARGEST_FILE = 2**32
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def read_bytes(path: Path, failure: type[NNBoundsError] = InputError, *, largest: float = LARGEST_FILE) -> bytes:
    """A pipe is read to its end. A device may have none, and is refused."""
    try:
        status = path.stat()
        if stat.S_ISCHR(status.st_mode) or stat.S_ISBLK(status.st_mode):
            raise failure(f"cannot read {path}: it is a device")
        if status.st_size > largest:
            raise failure(f"{path} is over the limit of {largest / 2**30:.0f} GiB: split it")
        data = path.read_bytes()
    except (OSError, ValueError) as error:
        raise failure(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    if not data:
        raise failure(f"{path} is empty")
    if data.startswith(b"version https://git-lfs"):
        raise failure(f"{path} is a Git LFS pointer: fetch the file with `git lfs pull`")
    return data


def decoded(path: Path, data: bytes, failure: type[NNBoundsError] = InputError, *, errors: str = "strict") -> str:
    """UTF-8, or what a byte-order mark says, with every line ending as a line feed."""
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS.items() if data.startswith(mark)), "utf-8-sig")
    try:
        text = data.decode(encoding, errors)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise failure(f"{path}, line {line}, is not UTF-8 text: save the file as UTF-8") from None
    if "\0" in text:
        raise failure(f"{path} is not UTF-8 text, nor a binary format that is read here")
    return text.replace("\r\n", "\n").replace("\r", "\n")
