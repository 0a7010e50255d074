"""Arguments that several commands share. A flag has the name of the keyword that it sets in the Python interface."""

from argparse import Action, ArgumentParser, Namespace, _ActionsContainer
from collections.abc import Callable
from inspect import Parameter, signature
from typing import Any

from nnbounds.semantics.formats import Arithmetic
from nnbounds.semantics.kernels import NAMED_KERNELS


def keywords(function: Callable[..., object], options: Namespace, **replaced: Any) -> dict[str, Any]:
    """The options that `function` takes as keywords, with those that the command works out itself."""
    names = {name for name, own in signature(function).parameters.items() if own.kind is Parameter.KEYWORD_ONLY}
    return {name: value for name, value in vars(options).items() if name in names} | replaced


def add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object in place of the text")


def add_model(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an ONNX file")
    add_json(parser)


def add_certificate(parser: ArgumentParser) -> None:
    parser.add_argument("certificate", metavar="CERT", help="a certificate that `nnbounds certify -o` wrote")
    add_json(parser)


def add_inputs(parser: ArgumentParser, required: bool = True) -> None:
    parser.add_argument(
        "inputs",
        metavar="INPUTS",
        nargs=None if required else "?",
        help="npz, npy, JSON, JSON Lines, CSV, a test_data_set folder, or lines of text",
    )
    parser.add_argument("--tokenizer", metavar="FILE", help="a tokenizer.json, to read INPUTS as one text a line")


def add_tolerance(group: _ActionsContainer, verb: str) -> None:
    group.add_argument(
        "--atol", type=float, metavar="A", help=f"{verb} |float - real| <= A + R |real| for each element"
    )
    group.add_argument("--rtol", type=float, metavar="R", help="see --atol; either is 0 if only the other is given")


def add_gates(group: _ActionsContainer) -> None:
    add = group.add_argument
    add("--top-k", type=int, metavar="K", help="decide whether the K largest outputs are those of the reals")
    add("--require", action=_Joined, metavar="argmax,top-k", help="fail unless these are the same as in the reals")
    add("--min-cosine", type=float, metavar="C", help="fail unless each output row has this cosine with the real one")


class _Joined(Action):
    """A list with commas. Giving the flag again adds to it."""

    def __call__(self, _: ArgumentParser, options: Namespace, names: Any, flag: str | None = None) -> None:
        earlier = getattr(options, self.dest)
        setattr(options, self.dest, names if earlier is None else f"{earlier},{names}")


def add_absorbed(group: _ActionsContainer) -> None:
    group.add_argument(
        "--allow-absorbed", action="store_true", help="accept a fault that is proved harmless to the outputs"
    )


def add_report(group: _ActionsContainer) -> None:
    kinds = "write a .html, .md, .xml (JUnit) or .csv report"
    group.add_argument("--report", action="append", default=[], metavar="FILE", help=kinds)


def add_padding(group: _ActionsContainer) -> None:
    group.add_argument(
        "--ignore-padding", action="store_true", help="leave out the output positions where attention_mask is 0"
    )


def add_arithmetic(parser: ArgumentParser, kernels: bool = False) -> None:
    group = parser.add_argument_group("arithmetic")
    if kernels:
        names = ", ".join(NAMED_KERNELS)
        group.add_argument(
            "--kernels", default="pinned", metavar="K", help=f"whose arithmetic: {names} (default: pinned)"
        )
    group.add_argument("--format", metavar="F", help="float64, float32, float16 or bfloat16 (default: as stored)")
    group.add_argument(
        "--accumulate",
        metavar="F",
        help="the format of sums and of the inside of composite nodes (default: float32, or float64 for float64 "
        "nodes); with F+, a wider node uses its own",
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


def arithmetic(options: Namespace) -> Arithmetic:
    return Arithmetic.named(options.format, options.accumulate, options.keep_float32, options.constants)


def add_effort(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--backend",
        choices=("native", "rational"),
        default="native",
        help="rational is the slow, obvious twin of the native kernels",
    )
    add_jobs(parser)


def add_limits(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--max-bits", type=int, default=4096, metavar="N", help="the precision limit (default: 4096)")
    add("--max-memory", metavar="SIZE", help="cut the work to fit, as in 4GB (default: what the system allows)")


def add_jobs(parser: ArgumentParser) -> None:
    parser.add_argument("--jobs", type=int, metavar="N", help="how many cores to use (default: all)")


def add_scheduler(parser: ArgumentParser) -> None:
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster, which must be trusted")
