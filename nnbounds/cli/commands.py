"""What `--help` says of each command before its flags."""

from argparse import HelpFormatter
from dataclasses import dataclass


@dataclass(frozen=True)
class Command:
    purpose: str
    needs: str
    examples: dict[str, str]
    """The arguments of each, by what it is for."""

    def description(self, name: str) -> str:
        lines = (f"  # {purpose}\n  nnbounds {name} {arguments}" for purpose, arguments in self.examples.items())
        return "\n".join([f"{self.purpose[0].upper()}{self.purpose[1:]}.", "", "examples:", *lines])


class Help(HelpFormatter):
    """Wraps each line by itself, and never an indented one, so that an example can be copied."""

    def _fill_text(self, text: str, width: int, indent: str) -> str:
        fill = super()._fill_text
        return "\n".join(line if line.startswith(" ") else fill(line, width, indent) for line in text.splitlines())


COMMANDS = {
    "certify": Command(
        "prove that a model meets no NaN or overflow, and bound its round-off error",
        "MODEL [INPUTS]",
        {
            "Does it survive float16?": "model.onnx inputs.npz --format float16 --report report.html",
            "How far is onnxruntime from the exact result?": "model.onnx inputs.npz --kernels onnxruntime",
            "What did converting it cost, and where?": "mixed.onnx inputs.npz --reference model.onnx --explain",
            "Can any input in a range cause a NaN?": "model.onnx --range x=-1:1 --budget 1",
        },
    ),
    "fix": Command(
        "write a mixed-precision model that is proved free of NaN and overflow",
        "MODEL [INPUTS] -o MIXED.onnx",
        {"Convert to float16 all that can take it": "model.onnx inputs.npz --atol 1e-2 -o mixed.onnx"},
    ),
    "compare": Command(
        "tell whether round-off explains another runtime's outputs",
        "MODEL INPUTS",
        {
            "Run onnxruntime, and judge every tensor": "model.onnx inputs.npz --with onnxruntime",
            "Judge outputs that a GPU gave": "model.onnx inputs.npz --outputs outputs.npz --profile gpu",
        },
    ),
    "generate": Command(
        "decode with a causal model, and prove that exact arithmetic picks the same tokens",
        "MODEL INPUTS --max-new-tokens N",
        {
            "Does bfloat16 change the text?": (
                "decoder.onnx prompts.txt --tokenizer tokenizer.json --max-new-tokens 8 --format bfloat16"
            )
        },
    ),
    "verify": Command(
        "prove or refute a property of the outputs, for every input in some ranges",
        "MODEL [PROPERTY]",
        {
            "A VNN-LIB property, for any order of summation": "model.onnx property.vnnlib --profile portable",
            "Does each input keep its class under small changes?": "model.onnx --around inputs.npz --epsilon 0.01",
        },
    ),
    "ranges": Command(
        "bound each element of any tensor, for every input in some ranges",
        "MODEL --range NAME=LO:HI",
        {"How large can the outputs be?": "model.onnx --range x=-1:1 -o ranges.npz"},
    ),
    "show": Command(
        "say in plain words what a certificate claims", "CERT", {"Read it, and check nothing": "model.cert.json"}
    ),
    "check": Command(
        "have an independent checker verify a certificate",
        "CERT",
        {"Check it with Arb, and list what is trusted": "model.cert.json --with arb --verbose"},
    ),
    "export": Command(
        "write a certificate's proof obligations for another tool",
        "CERT --to LANGUAGE -o DIR",
        {"Write a Coq project, which `make -C proof` builds": "model.cert.json --to coq -o proof"},
    ),
    "inspect": Command(
        "print a model's steps with their shapes",
        "MODEL",
        {"Show every rounding, and the constants that float16 loses": "model.onnx --format float16"},
    ),
    "run": Command(
        "run a model, with the same bits on every machine by default",
        "MODEL INPUTS -o OUT.npz",
        {"Save its float16 outputs": "model.onnx inputs.npz --format float16 -o half.npz"},
    ),
    "probe": Command(
        "test whether the installed onnxruntime or PyTorch keeps to a profile",
        "--with RUNTIME",
        {"Do the portable profile's bounds cover this onnxruntime?": "--with onnxruntime --profile portable"},
    ),
}
"""Each is a module here, with `declare(parser)` and `execute(options)`. `declare` gives the common flags to the
parser itself, which lists them first, and puts the others in groups."""
