"""nnbounds generate"""

from argparse import ArgumentParser, ArgumentTypeError, Namespace

from nnbounds.api.generating import generate
from nnbounds.cli import arguments
from nnbounds.cli.terminal import progress_bar, show_result
from nnbounds.report.generated import generation_summary


def declare(parser: ArgumentParser) -> None:
    parser.epilog = (
        "Exit status: 0 every token is proved; 1 a text diverges, or meets a fault; 2 bad usage or input; 3 unknown."
    )
    arguments.add_model(parser)
    arguments.add_inputs(parser)
    parser.add_argument("--max-new-tokens", type=int, required=True, metavar="N", help="the most to add to a prompt")
    arguments.add_arithmetic(parser)
    parser.add_argument("--reference", metavar="MODEL", help="take the exact logits from this model")
    parser.add_argument(
        "--stop-tokens",
        type=_tokens,
        metavar="IDS",
        help="the tokens that end a text, as in 0,2, or none (default: those of the model's config or the tokenizer)",
    )
    parser.add_argument("-o", "--output", metavar="CERT", help="write the certificate")
    resources = arguments.add_resources(parser)
    arguments.add_limits(resources)
    arguments.add_backend(resources)


def _tokens(text: str) -> list[int]:
    try:
        return [] if text.lower() == "none" else [int(part) for part in text.split(",")]
    except ValueError:
        raise ArgumentTypeError(f"expected the numbers of tokens, as in 0,2, or none, not {text!r}") from None


def execute(options: Namespace) -> int:
    with progress_bar("Generating") as progress:
        result = generate(options.model, options.inputs, **arguments.keywords(generate, options, progress=progress))
    return show_result(result, generation_summary, options.json)
