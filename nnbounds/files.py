"""Writing a file whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from nnbounds.errors import UsageError

StrPath = str | os.PathLike[str]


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
        if os.fspath(output).endswith(".pb") and Path(output).resolve().is_relative_to(Path(source).resolve()):
            raise UsageError(f"the output {output} would replace a file in {source}, which this command reads")


def _obstacle(path: StrPath) -> str | None:
    target = Path(os.path.realpath(path))
    if target.is_dir() or os.fspath(path).endswith(os.sep):
        return "it names a folder"
    if not target.parent.is_dir():
        return f"the folder {target.parent} does not exist"
    return None if os.access(target if target.exists() else target.parent, os.W_OK) else "permission denied"


@contextmanager
def replacing(path: StrPath) -> Iterator[BinaryIO]:
    """A stream whose content replaces `path` in one step when the block ends without an error."""
    require_writable(path)
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".nnbounds-{secrets.token_hex(6)}.part")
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
