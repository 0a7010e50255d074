"""What a program sees of nnbounds, as plain data. `record` stores it for the release, and the tests compare."""

import argparse
import inspect
import io
import json
import pkgutil
from collections.abc import Mapping
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from unittest import mock

from nnbounds.cli.main import main

FOLDER = Path(__file__).parent
FILES = FOLDER / "files"
RECORDED = FOLDER / "recorded"

_ANSWERS = {
    "kind", "status", "certificate_status", "verdict", "first_fault", "finding", "profile", "format", "accumulate",
    "constants", "outputs_finite", "within_tolerance", "index", "count", "total", "correct", "confirmed", "enumerated",
    "sha256", "values_sha256", "atol", "rtol", "top_k", "confidence", "to",
}  # fmt: skip
"""Keys whose values must stay. Bounds may get tighter, and sentences may be reworded."""


def recorded(name):
    return json.loads((RECORDED / f"{name}.json").read_text())


def parameters(name):
    """Of a function such as `nnbounds.Model.run`: how each is passed, and its default if it has one."""
    return {
        parameter.name: parameter.kind.name
        + ("" if parameter.default is parameter.empty else f"={parameter.default!r}")
        for parameter in inspect.signature(pkgutil.resolve_name(name)).parameters.values()
    }


def command(line):
    """The exit status of a command line, and what it prints."""
    with redirect_stdout(io.StringIO()) as output, redirect_stderr(io.StringIO()):
        try:
            status = main(line.split())
        except SystemExit as stop:
            status = stop.code
    return status, output.getvalue()


def flags(name):
    """What a command takes, by flag, or by position for an argument without one."""
    with mock.patch.object(argparse.ArgumentParser, "print_help", autospec=True) as print_help:
        command(f"{name} --help")
    actions = print_help.call_args.args[0]._actions
    positional = [action for action in actions if not action.option_strings]
    return {
        flag: {
            "takes": "nothing" if action.nargs == 0 else getattr(action.type, "__name__", "str"),
            "required": action.required,
            "repeats": isinstance(action, argparse._AppendAction),
            "choices": action.choices and list(action.choices),
        }
        for action in actions
        for flag in action.option_strings or [f"argument {positional.index(action)}"]
    }


def outline(data, path=""):
    """A set of lines: each key of a JSON value, its type unless that is null, and its value if it is an answer."""
    lines = {path}
    if isinstance(data, Mapping):
        return lines.union(*(outline(value, f"{path}.{key}") for key, value in data.items()))
    if isinstance(data, list):
        return lines.union([f"{path}: list"], *(outline(value, f"{path}[]") for value in data))
    if data is None:
        return lines
    if path.rpartition(".")[2] in _ANSWERS and ".obligations[]" not in path:
        return lines | {f"{path} = {data}"}
    return lines | {f"{path}: {'boolean' if isinstance(data, bool) else 'text' if isinstance(data, str) else 'number'}"}


def as_attributes(result, data):
    """The part of `data`, a result's JSON, that the result also has as attributes, with the values that they have."""
    if isinstance(data, dict):
        found = {}
        for key, value in data.items():
            with suppress(AttributeError, KeyError):
                found[key] = as_attributes(result[key] if isinstance(result, Mapping) else getattr(result, key), value)
        return found
    if isinstance(data, list) and isinstance(result, list | tuple):
        return [as_attributes(*pair) for pair in zip(result, data, strict=True)]
    return result if isinstance(result, str | int | float) else None


def differences(old, new, path=""):
    """Where a JSON value has lost or changed something. It may gain keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            yield from differences(value, new[key], f"{path}.{key}") if key in new else [f"{path}.{key} is missing"]
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for position, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, f"{path}[{position}]")
    elif old != new or isinstance(old, bool) != isinstance(new, bool):
        yield f"{path} was {old!r}, and is {new!r}"
