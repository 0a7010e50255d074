"""Running one case through the command line, and judging what it does."""

import io
import json
import random
import re
import warnings
from contextlib import redirect_stderr, redirect_stdout

from nnbounds.cli.main import BAD_USAGE, EXIT_STATUS, main
from tests.thorough.fuzz.cases import KINDS

RESULT, REFUSED = "result", "refused"
_PROGRESS = re.compile(r"^(damaged-\S+: (\|output - real\| <= |no bound: )|nnbounds: .* done after ).*\n", re.MULTILINE)
"""`compare` shows its bound early, and any command that is slow says how far it is."""
_NO_CAUSE = re.compile(r"nnbounds: error: (\[Errno .*|out of memory|.*: |cannot .*: None|)\n")


def outcome(kind, seed):
    """RESULT, REFUSED, or else what is wrong. A refusal ends the case."""
    for command in KINDS[kind](random.Random(f"{kind} {seed}")):
        found = _outcome_of(command)
        if found == REFUSED and command[0] != "inspect":
            return found
        if found not in (RESULT, REFUSED):
            return f"nnbounds {' '.join(command)[:300]}\n{found}"
    return RESULT


def _outcome_of(command):
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", errors) for errors in ("strict", "backslashreplace"))
    with redirect_stdout(out), redirect_stderr(err), warnings.catch_warnings(action="error", category=RuntimeWarning):
        try:
            status = main(command)
        except SystemExit as stop:
            status = stop.code
    printed, message = _written(out), _PROGRESS.sub("", _written(err))
    if status == BAD_USAGE and re.fullmatch(r"nnbounds: error: .*\n", message) and not _NO_CAUSE.fullmatch(message):
        return REFUSED
    if status not in EXIT_STATUS.values() or message or not printed:
        return f"exit status {status}\n{message}"
    if "--json" in command:
        json.loads(printed)
    return RESULT


def _written(stream):
    stream.seek(0)
    return stream.read()
