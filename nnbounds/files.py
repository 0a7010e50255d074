"""Reading a user's file whole, as bytes and as text, and writing one whole or not at all."""

import gzip
import io
import json
import os
import secrets
import shutil
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from nnbounds.errors import InputError, NNBoundsError, UsageError

StrPath = str | os.PathLike[str]


LARGEST_FILE = 2**32
GZIP_MAGIC = b"\x1f\x8b"
LFS_MAGIC = b"version https://git-lfs"
_READ_IN_FOLDERS = (".pb", ".npy", ".npz", ".safetensors")


def read_bytes(path: Path, failure: type[NNBoundsError] = InputError, *, largest: float = LARGEST_FILE) -> bytes:
    """A pipe is read to its end. A device may have none, and is refused. `failure` is the error to raise."""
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
    require_fetched(path, data, failure)
    return data


def require_fetched(path: StrPath, start: bytes, failure: type[NNBoundsError]) -> None:
    if start.startswith(LFS_MAGIC):
        raise failure(f"{path} is a Git LFS pointer: fetch the file with `git lfs pull`")


def unzipped(path: Path, data: bytes, most: int, failure: type[NNBoundsError] = InputError) -> bytes:
    """The content of a file that may be compressed with gzip. Only the first `most` bytes are unpacked."""
    if not data.startswith(GZIP_MAGIC):
        return data
    try:
        return gzip.GzipFile(fileobj=io.BytesIO(data)).read(most)
    except (OSError, EOFError, zlib.error) as error:
        raise failure(f"{path} is compressed with gzip, but is truncated or damaged: {error}") from None


def decoded(path: Path, data: bytes, failure: type[NNBoundsError] = InputError, *, errors: str = "strict") -> str:
    """UTF-8, UTF-16 or UTF-32, with every line ending as a line feed."""
    try:
        text = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), errors).read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise failure(f"{path}, line {line}, is not UTF-8 text: save the file as UTF-8") from None
    if "\0" in text:
        raise failure(f"{path} is not UTF-8 text, nor a binary format that is read here")
    return text


def anchored(path: Path) -> Path:
    """Absolute, with folders resolved. A link to a file stays, as its external data lies beside the link."""
    return Path(os.path.realpath(path.parent), path.name)


def require_writable(path: StrPath) -> None:
    """Fail now, rather than after the work, if `path` plainly cannot be written."""
    try:
        obstacle = _obstacle(path)
    except (OSError, ValueError) as error:
        obstacle = str(getattr(error, "strerror", error))
    if obstacle:
        raise UsageError(f"cannot write {path}: {obstacle}")


def require_destination(output: StrPath, *sources: object) -> None:
    """`output` can be written, and will not replace a file that is being read. Only sources that are paths count."""
    require_writable(output)
    if not os.path.isfile(output):
        return
    for source in sources:
        if not (isinstance(source, str | os.PathLike) and os.path.exists(source)):
            continue
        if os.path.samefile(output, source):
            raise UsageError(f"the output {output} would replace {source}, which this command reads")
        if Path(output).suffix in _READ_IN_FOLDERS and _is_read_with(Path(output).resolve(), Path(source).resolve()):
            raise UsageError(f"the output {output} would replace a file in {source}, which this command reads")


def _is_read_with(file: Path, folder: Path) -> bool:
    """Only ONNX's test data has folders inside."""
    return file.is_relative_to(folder) if file.suffix == ".pb" else file.parent == folder


def _obstacle(path: StrPath) -> str | None:
    target = Path(os.path.realpath(path))
    if target.is_dir() or os.fspath(path).endswith(os.sep):
        return "it names a folder"
    if not target.parent.is_dir():
        return f"the folder {target.parent} does not exist"
    if target.exists() and not os.access(target, os.W_OK):
        return "permission denied"
    if Path(path).is_file() or not Path(path).exists():
        draft = _draft_beside(target)  # permissions say nothing of a read-only file system, nor to root
        draft.touch(exist_ok=False)
        draft.unlink()
    return None


def _draft_beside(target: Path) -> Path:
    return target.with_name(f".nnbounds-{secrets.token_hex(6)}.part")


@contextmanager
def replacing(path: StrPath) -> Iterator[BinaryIO]:
    """A stream whose content replaces `path` in one step when the block ends without an error."""
    require_writable(path)
    target = Path(os.path.realpath(path))
    draft = _draft_beside(target)
    try:
        if Path(path).exists() and not Path(path).is_file():  # a device or a pipe must not be replaced
            with open(path, "wb") as stream:
                yield stream
            return
        try:
            with open(draft, "xb") as stream:
                with suppress(OSError):  # the file may be new, or its file system may have no permissions
                    shutil.copymode(target, draft)
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            os.replace(draft, target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror or error}") from None
