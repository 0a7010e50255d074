"""Running Coq, and compiling the library and each large matrix once for each version of them and of Coq."""

import fcntl
import hashlib
import math
import os
import shutil
import subprocess
import tempfile
import threading
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

from nnbounds import memory
from nnbounds.errors import UsageError
from nnbounds.proof.common.deadline import Deadline
from nnbounds.proof.common.findings import Obligation
from nnbounds.proof.coq.matrices import Matrix
from nnbounds.proof.coq.notation import PREAMBLE

MODULES = (
    *("Packed", "Spec", "Lifting", "Double", "Pairs", "Rounding", "Series", "Intervals", "Numbers", "Functions"),
    *("Arithmetic", "Limbs", "Fixed", "Products", "Tables", "Efforts", "Results", "Judging", "Checker", "Faults"),
    *("Segments", "Tactics", "Ieee", "Family", "Outcomes", "Pinned", "Ends", "Slack", "Spans", "Cells", "Norms"),
    *("Facts", "Ranges", "Members", "Regions", "FamilyTactics"),
)
"""Each needs only those before it."""

TRUSTED = "Coq's kernel and virtual machine, and its standard library's axioms for reals, floats and integers"

_SETTINGS = """From NNBounds Require Import Efforts Checker Faults.
Set Printing Width 1000000.
Set Printing Depth 1000000.
Unset Printing Records.
"""
COLLECTOR = "s=1M,o=200,a=2"
"""For OCAMLRUNPARAM. Each float is allocated, and a young heap that fits the cache runs the checker a third faster.

Coq's own setting is the better one for reading and for proofs.
"""
_BYTES_FOR_A_JOB = 2e9
"""Fewer files are compiled at once if the machine has not so much for each."""
_INSTALL = "install Coq with Flocq and Interval (on Debian: apt-get install coq libcoq-flocq libcoq-interval)"
_NEEDED = "From Flocq Require Core. From Coquelicot Require RInt. From Interval Require Float_full.\n"


class CoqFailed(UsageError):
    """The message ends with what Coq printed."""


def source(module: str) -> str:
    return (files("nnbounds.proof.coq") / "theory" / f"{module}.v").read_text("utf-8")


def output_of(
    file: Path, library: Path, deadline: Deadline, matrices: Path | None = None, computing: bool = False
) -> Generator[str, None, None]:
    """Compile a file, and yield the lines that Coq prints as they come. Closing the generator ends Coq."""
    compiler = ["coqc"] if shutil.which("coqc") else ["rocq", "compile"]  # Rocq 9 may have only the new name
    if not shutil.which(compiler[0]):
        raise UsageError(f"cannot find coqc: {_INSTALL}")
    deadline.require_time()
    paths = ["-Q", str(library), "NNBounds", *(["-Q", str(matrices), "Matrices"] if matrices else [])]
    paths += ["-Q", ".", "Certificate"] if computing else []
    command = [*compiler, "-q", "-noglob", *paths, file.name]
    last: deque[str] = deque(maxlen=6)
    pipes: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    environment = {"OCAMLRUNPARAM": COLLECTOR, **os.environ} if computing else None
    with subprocess.Popen(command, cwd=file.parent, env=environment, text=True, **pipes) as process:
        assert process.stdout
        alarm = threading.Timer(min(deadline.remaining(), threading.TIMEOUT_MAX), process.kill)
        if deadline.at < math.inf:
            alarm.start()
        try:
            for line in process.stdout:
                last.append(line.strip()[:200])
                yield line
            process.wait()
        finally:
            alarm.cancel()
            process.kill()
    if process.returncode:
        deadline.require_time()
        cause = "it was ended, perhaps for want of memory" if process.returncode < 0 else " ".join(last).strip()
        raise CoqFailed(f"Coq failed on {file.name}: {cause}")


def answers(
    texts: Iterable[str],
    library: Path,
    deadline: Deadline,
    matrices: Sequence[Matrix] = (),
    stages: Sequence[Sequence[Obligation]] = (),
    jobs: int = 1,
) -> Generator[str, None, None]:
    """As `output_of`, for a file made of these texts. Each answer is on one line.

    The texts may need the matrices, and the files of the stages. Those of one stage are compiled side by side.
    """
    jobs = max(int(min(jobs, memory.limit() / _BYTES_FOR_A_JOB)), 1)
    folder = _compiled_matrices(matrices, library, deadline, jobs) if matrices else None
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(jobs) as pool:

        def compiling(name: str, text: str) -> Generator[str, None, None]:
            Path(scratch, name).write_text(text, "utf-8")
            return output_of(Path(scratch, name), library, deadline, folder, computing=True)

        for stage in stages:
            list(pool.map(lambda own: list(compiling(own.file, own.text)), stage))
        yield from compiling("Check.v", "\n".join([PREAMBLE + _SETTINGS, *texts]))


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        reason = f"{error.strerror or error}. Set XDG_CACHE_HOME to another folder"
        raise UsageError(f"cannot keep Coq's compiled files in {folder}: {reason}") from None


def _compiled_matrices(matrices: Sequence[Matrix], library: Path, deadline: Deadline, jobs: int) -> Path:
    """Several callers share the work: each passes over a matrix that another is compiling, and waits for it later.

    A file is moved into the cache only once it is whole.
    """
    version = hashlib.sha256((library / "Packed.vo").read_bytes()).hexdigest()
    folder = library.parent / f"coq-matrices-{version[:16]}"

    def keep(mode: int, matrix: Matrix) -> None:
        target = folder / f"{matrix.module}.vo"
        if target.exists():
            return
        with open(target.with_suffix(".lock"), "wb") as lock, suppress(BlockingIOError):
            fcntl.flock(lock, mode)
            if not target.exists():
                with tempfile.TemporaryDirectory(prefix=".", dir=library.parent) as scratch:
                    file = Path(scratch, f"{matrix.module}.v")
                    file.write_text(matrix.text, "utf-8")
                    list(output_of(file, library, deadline, file.parent))
                    file.with_suffix(".vo").replace(target)

    with _writing(folder), ThreadPoolExecutor(jobs) as pool:
        for mode in (fcntl.LOCK_EX | fcntl.LOCK_NB, fcntl.LOCK_EX):
            list(pool.map(partial(keep, mode), matrices))
    return folder


def _installed(deadline: Deadline) -> bytes:
    """A compiled file names the exact versions of Coq and of the libraries that it needs."""
    with tempfile.TemporaryDirectory() as scratch:
        probe = Path(scratch, "Needed.v")
        probe.write_text(_NEEDED)
        try:
            list(output_of(probe, probe.parent, deadline))
        except CoqFailed as error:
            raise UsageError(f"{error} To put this right, {_INSTALL}") from None
        return probe.with_suffix(".vo").read_bytes()


def compiled(deadline: Deadline) -> Path:
    """The folder of the compiled library, in the user's cache. Of several callers, one compiles and the rest wait."""
    digest = hashlib.sha256(_installed(deadline) + "".join(map(source, MODULES)).encode()).hexdigest()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
    folder = cache / "nnbounds" / f"coq-{digest[:16]}"
    finished = folder / "finished"

    def is_whole() -> bool:
        return finished.exists() and all((folder / f"{module}.vo").exists() for module in MODULES)

    if is_whole():
        return folder
    with _writing(folder), open(folder / "lock", "wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for module in () if is_whole() else MODULES:
            finished.unlink(missing_ok=True)
            file = folder / f"{module}.v"
            file.write_text(source(module), "utf-8")
            list(output_of(file, folder, deadline))
        finished.touch()
    return folder
