"""Results go to standard output, and progress to standard error."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from time import monotonic
from typing import Any

from rich.console import Console

from nnbounds.cli.main import EXIT_STATUS, remark
from nnbounds.report.summary import Summary
from nnbounds.report.terminal import Showable, progress_line, rendered
from nnbounds.strict_json import dumps

_SECONDS_BETWEEN_LINES = 15.0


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


def show_result(result: Any, summary: Callable[[Any], Summary], as_json: bool) -> int:
    """Gives the exit status."""
    if as_json:
        show_json(result.to_json())
    else:
        show(summary(result))
    return EXIT_STATUS[result.status]


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int | None], None]]:
    """Gives a function to call with how much is done, and of how much."""
    if not sys.stderr.isatty():
        yield _logged(title)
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


def _logged(title: str) -> Callable[[int, int | None], None]:
    """A log cannot be drawn over, so it gets a line now and then. Quick work gets none."""
    start = last = monotonic()

    def note(done: int, total: int | None) -> None:
        nonlocal last
        if (now := monotonic()) - last >= _SECONDS_BETWEEN_LINES:
            last = now
            remark(progress_line(title, done, total, now - start))

    return note
