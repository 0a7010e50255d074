"""Each command's arguments. The command itself is the `execute` of the module with its name."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import Any


def _model(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an ONNX file")
    parser.add_argument("--json", action="store_true", help="print one JSON object in place of the text")


def _inputs(parser: ArgumentParser) -> None:
    parser.add_argument(
        "inputs", metavar="INPUTS", help="an .npz with an array for each input name; axis 0 counts the inputs"
    )


def _arithmetic(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("arithmetic")
    group.add_argument("--format", metavar="F", help="float64, float32, float16 or bfloat16 (default: as stored)")
    group.add_argument(
        "--accumulate",
        metavar="F",
        help="the format of sums and of the inside of composite nodes (default: float32, or float64 for float64 nodes)",
    )
    group.add_argument(
        "--keep-float32",
        metavar="REGEX",
        help="keep in float32 the nodes whose name, module path or operator matches",
    )
    group.add_argument(
        "--constants",
        choices=("cast", "clamp"),
        default="cast",
        help="clamp keeps constants that are finite and not 0 so (default: cast)",
    )


def arithmetic_options(options: Namespace) -> dict[str, Any]:
    return {key: getattr(options, key) for key in ("format", "accumulate", "keep_float32", "constants")}


def _effort(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--backend",
        choices=("native", "rational"),
        default="native",
        help="rational is the slow, obvious twin of the native kernels",
    )
    parser.add_argument("--jobs", type=int, metavar="N", help="how many cores to use (default: all)")


def _inspect(parser: ArgumentParser) -> None:
    _model(parser)
    parser.add_argument("--dim", action="append", default=[], metavar="NAME=SIZE", help="give a named dimension a size")
    _arithmetic(parser)


def _run(parser: ArgumentParser) -> None:
    _model(parser)
    _inputs(parser)
    parser.add_argument("-o", "--output", required=True, metavar="OUT.npz", help="where to write the outputs")
    _arithmetic(parser)
    _effort(parser)


def _certify(parser: ArgumentParser) -> None:
    _model(parser)
    _inputs(parser)
    parser.add_argument("-o", "--output", metavar="CERT", help="where to write the certificate")
    parser.add_argument("--atol", type=float, metavar="A", help="claim |float - real| <= A + R |real| for each element")
    parser.add_argument("--rtol", type=float, metavar="R", help="see --atol; either is 0 if only the other is given")
    parser.add_argument("--labels", metavar="FILE", help="a class for each input, to certify the accuracy")
    parser.add_argument(
        "--profile",
        default="pinned",
        metavar="P",
        help="the runtimes that the claims are about (default: pinned)",
    )
    _arithmetic(parser)
    _effort(parser)
    parser.add_argument("--max-bits", type=int, default=4096, metavar="N", help="the precision limit (default: 4096)")


COMMANDS: dict[str, tuple[str, Callable[[ArgumentParser], None]]] = {
    "inspect": ("print a model's program with its shapes", _inspect),
    "run": ("run a model on the pinned kernels", _run),
    "certify": ("prove that inputs meet no fault, and bound their round-off error", _certify),
}
