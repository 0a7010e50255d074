"""Arguments that several commands share."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import Any


def add_model(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an ONNX file")
    parser.add_argument("--json", action="store_true", help="print one JSON object in place of the text")


def add_inputs(parser: ArgumentParser, required: bool = True) -> None:
    parser.add_argument(
        "inputs",
        metavar="INPUTS",
        nargs=None if required else "?",
        help="npz, npy, JSON, JSON Lines, CSV, a test_data_set folder, or lines of text",
    )
    parser.add_argument("--tokenizer", metavar="FILE", help="a tokenizer.json, to read INPUTS as one text a line")


def add_arithmetic(parser: ArgumentParser) -> None:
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


def add_effort(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--backend",
        choices=("native", "rational"),
        default="native",
        help="rational is the slow, obvious twin of the native kernels",
    )
    parser.add_argument("--jobs", type=int, metavar="N", help="how many cores to use (default: all)")
