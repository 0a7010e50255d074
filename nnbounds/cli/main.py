"""Parsing the command line, and turning errors into messages. Commands import what they need when they run."""

import argparse
import gc
import os
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from nnbounds import __version__
from nnbounds.cli.commands import COMMANDS, Help
from nnbounds.combinations import require_combinable
from nnbounds.environment import standard_environment
from nnbounds.errors import NNBoundsError
from nnbounds.wording import printable

EXIT_STATUS = {"proved": 0, "refuted": 1, "unknown": 3}
BAD_USAGE = 2
INTERNAL_ERROR = 70
INTERRUPTED = 130
BROKEN_PIPE = 141


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(BAD_USAGE, f"nnbounds: error: {printable(message)} (see `{self.prog} --help`)\n")


def _parsed(argv: Sequence[str]) -> argparse.Namespace:
    """Only the command that is named is imported, since the others would take time."""
    root = _Parser(
        prog="nnbounds",
        description="Certified round-off bounds, and proofs of no NaN or overflow, for ONNX models.",
        epilog="`nnbounds COMMAND --help` has examples. "
        "Exit status: 0 proved, 1 refuted, 2 bad usage or input, 3 unknown.",
        allow_abbrev=False,
    )
    root.add_argument("--version", action="version", version=f"nnbounds {__version__}")
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")
    parsers = {
        name: commands.add_parser(
            name,
            help=command.purpose,
            usage=f"%(prog)s {command.needs} [options]",
            description=command.description(name),
            formatter_class=Help,
            allow_abbrev=False,
        )
        for name, command in COMMANDS.items()
    }
    chosen = root.parse_args(argv[:1])
    parser = parsers[chosen.command]
    import_module(f"nnbounds.cli.{chosen.command}").declare(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object in place of the text")
    options, unknown = parser.parse_known_intermixed_args(argv[1:], chosen)
    if unknown:  # another command's flag may have a reason to be missing here
        require_combinable(chosen.command, *(word.partition("=")[0] for word in unknown))
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    return options


@standard_environment()
def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:  # the process is ours. Programs are many small objects with no cycles, so collect less often
        argv = sys.argv[1:]
        gc.set_threshold(100_000)
    try:
        options = _parsed(argv)
        status: int = import_module(f"nnbounds.cli.{options.command}").execute(options)
        sys.stdout.flush()
    except NNBoundsError as error:
        return _fail(str(error), BAD_USAGE, error)
    except MemoryError:
        return _fail("out of memory", BAD_USAGE)
    except KeyboardInterrupt as error:
        return _fail("interrupted", INTERRUPTED, error)
    except BrokenPipeError:  # the reader has all that it wants, as `head` does
        _discard_output()
        return BROKEN_PIPE
    except OSError as error:  # such as a full disk behind standard output
        _discard_output()
        return _fail(str(error), BAD_USAGE)
    except Exception:  # Python's own status, 1, would say "refuted"
        traceback.print_exc()
        return _fail("this is a bug in nnbounds, and says nothing about the model", INTERNAL_ERROR)
    return status


def _discard_output() -> None:
    """Python flushes standard output as it exits, which must not fail again."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def remark(message: str) -> None:
    """A line on standard error."""
    print(f"nnbounds: {printable(message)}", file=sys.stderr)


def _fail(message: str, status: int, cause: BaseException | None = None) -> int:
    remark("error: " + ". ".join([message, *getattr(cause, "__notes__", ())]))
    return status
