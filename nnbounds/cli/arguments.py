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


def add_model(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an ONNX file")


def add_certificate(parser: ArgumentParser) -> None:
    parser.add_argument("certificate", metavar="CERT", help="a certificate, as another command wrote it with -o")


def add_inputs(parser: ArgumentParser, required: bool = True) -> None:
    parser.add_argument(
        "inputs",
        metavar="INPUTS",
        nargs=None if required else "?",
        help="npz, npy, safetensors, JSON, JSON Lines, CSV, a folder of them, or lines of text",
    )
    parser.add_argument("--tokenizer", metavar="FILE", help="a tokenizer.json, to read INPUTS as one text a line")


def add_tolerance(group: _ActionsContainer, verb: str) -> None:
    group.add_argument(
        "--atol", type=float, metavar="A", help=f"{verb} |float - real| <= A + R |real| for each element"
    )
    group.add_argument("--rtol", type=float, metavar="R", help="see --atol; either is 0 if only the other is given")


def add_gates(group: _ActionsContainer) -> None:
    add = group.add_argument
    add("--require", action=_Joined, metavar="argmax,top-k", help="fail unless these are as in exact arithmetic")
    add("--top-k", type=int, metavar="K", help="the K for --require top-k; without that, it is only reported")
    add("--min-cosine", type=float, metavar="C", help="fail unless each output row has this cosine with the exact one")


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


def add_arithmetic(parser: ArgumentParser) -> None:
    """The format and the kernels join the common options, and the rest get a group of their own."""
    parser.add_argument("--format", metavar="F", help="float64, float32, float16 or bfloat16 (default: as stored)")
    whose = f"whose arithmetic to run: {', '.join(NAMED_KERNELS)} (default: pinned, which is nnbounds' own)"
    parser.add_argument("--kernels", default="pinned", metavar="K", help=whose)
    group = parser.add_argument_group("details of the arithmetic")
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
        help="clamp stops constants from rounding to infinity or to 0 (default: cast)",
    )


def arithmetic(options: Namespace) -> Arithmetic:
    return Arithmetic.named(options.format, options.accumulate, options.keep_float32, options.constants)


def add_resources(parser: ArgumentParser) -> _ActionsContainer:
    """Gives the group, for a command that has more of these."""
    group = parser.add_argument_group("resources")
    group.add_argument("--jobs", type=int, metavar="N", help="how many cores to use (default: all)")
    return group


def add_backend(group: _ActionsContainer) -> None:
    group.add_argument(
        "--backend",
        choices=("native", "rational"),
        default="native",
        help="rational computes in Python's fractions: slow, and a second opinion (default: native)",
    )


def add_limits(group: _ActionsContainer) -> None:
    add = group.add_argument
    add("--max-memory", metavar="SIZE", help="cut the work to fit, as in 4GB (default: what the system allows)")
    add("--max-bits", type=int, default=4096, metavar="N", help="the precision limit (default: 4096)")


def add_scheduler(group: _ActionsContainer) -> None:
    group.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster, which must be trusted")
