"""Results go to standard output, and progress to standard error if that is a terminal."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.console import Console

from nnbounds.errors import UsageError
from nnbounds.files import require_writable
from nnbounds.report.terminal import Showable, rendered
from nnbounds.strict_json import dumps


def show(*parts: Showable) -> None:
    console = Console(highlight=False, width=None if sys.stdout.isatty() else 160)
    with console.capture() as captured:
        for part in parts:
            console.print(rendered(part))
    show_lines(line.rstrip() for line in captured.get().splitlines())


def show_lines(lines: Iterator[str]) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    for line in lines:
        print(line.encode(encoding, "backslashreplace").decode(encoding))


def show_json(data: Mapping[str, Any]) -> None:
    sys.stdout.write(dumps(data))


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int | None], None]]:
    """Gives a function to call with how much is done, and of how much."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich import progress

    columns = (
        progress.SpinnerColumn(),
        progress.TextColumn(title),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def beside(model: str, names: Iterable[str]) -> list[str]:
    """The paths of a model's external data files."""
    return [os.path.join(os.path.dirname(model), name) for name in names]


def require_destination(output: str, *sources: str | None) -> None:
    """The result can be written, and will not replace a file that is being read."""
    require_writable(output)
    for source in sources:
        inside = source and os.path.isdir(source) and Path(output).resolve().is_relative_to(Path(source).resolve())
        if inside and os.path.isfile(output) and output.endswith(".pb"):
            raise UsageError(f"the output {output} would replace a file in {source}, which this command reads")
        if source and os.path.isfile(output) and os.path.exists(source) and os.path.samefile(output, source):
            raise UsageError(f"the output {output} would replace {source}, which this command reads")
