"""Export trained models from Hugging Face to ONNX. Needs torch, transformers and onnxscript.

python benchmarks/export_models.py FOLDER [NAME ...]

Each model gives NAME.onnx, and a text model NAME.tokenizer.json too. One that is already there is kept.
`mixtral` is Mixtral's architecture, made small, with seeded random weights and SmolLM2's tokenizer.
`smollm2-builder` is the folder that onnxruntime's model builder writes, which needs onnxruntime-genai.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers

TEXT = {"input_ids": {0: "batch", 1: "sequence"}, "attention_mask": {0: "batch", 1: "sequence"}}


@dataclass(frozen=True)
class Trained:
    repository: str
    architecture: str
    output: str
    dynamo: bool
    """Whether to use the torch.export-based exporter, or the TorchScript one."""
    features: tuple[str, tuple[int, ...]] | None = None
    """The name and shape of the input, for a model that does not take text."""
    untrained: transformers.PretrainedConfig | None = None
    """A configuration to fill with random weights. Then only the tokenizer comes from the repository."""


MODELS = {
    "distilbert": Trained(
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "AutoModelForSequenceClassification",
        "logits",
        False,
    ),
    "flan-t5-small-encoder": Trained("google/flan-t5-small", "T5EncoderModel", "last_hidden_state", False),
    "distilgpt2": Trained("distilbert/distilgpt2", "AutoModelForCausalLM", "logits", False),
    "smollm2": Trained("HuggingFaceTB/SmolLM2-135M-Instruct", "AutoModelForCausalLM", "logits", True),
    "mixtral": Trained(
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "AutoModelForCausalLM",
        "logits",
        True,
        untrained=transformers.MixtralConfig(
            vocab_size=49152,
            hidden_size=64,
            intermediate_size=128,
            num_hidden_layers=4,
            num_attention_heads=4,
            num_key_value_heads=2,
            initializer_range=0.1,
            experts_implementation="batched_mm",  # the default has no ONNX form
        ),
    ),
    "dinov2": Trained("facebook/dinov2-small", "AutoModel", "last_hidden_state", True, ("pixel_values", (3, 224, 224))),
    "vit": Trained(
        "google/vit-base-patch16-224",
        "AutoModelForImageClassification",
        "logits",
        True,
        ("pixel_values", (3, 224, 224)),
    ),
    "whisper-tiny-encoder": Trained(
        "openai/whisper-tiny", "WhisperModel", "last_hidden_state", False, ("input_features", (80, 3000))
    ),
}
BUILT = {"smollm2-builder": ("HuggingFaceTB/SmolLM2-135M-Instruct", "fp32")}
"""The repository and the precision of each model that onnxruntime's builder makes."""


class ByPosition(torch.nn.Module):
    """A model that takes its inputs in order and gives one tensor, as the exporters like."""

    def __init__(self, model: torch.nn.Module, names: list[str], output: str) -> None:
        super().__init__()
        self.model, self.names, self.output = model, names, output

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.model(**dict(zip(self.names, inputs, strict=True)))[self.output]


def export(
    module: torch.nn.Module,
    feeds: Mapping[str, torch.Tensor],
    axes: Mapping[str, Mapping[int, str]],
    outputs: list[str],
    path: Path,
    *,
    dynamo: bool,
    opset: int,
) -> None:
    """Export a module whose `forward` takes `*inputs`. `axes` names the dimensions that may vary."""
    shapes = (tuple(dict(axes[name]) for name in feeds),)
    varying: dict[str, Any] = {"dynamic_shapes": shapes} if dynamo else {"dynamic_axes": axes}
    with torch.no_grad():
        torch.onnx.export(
            module.eval(),
            tuple(feeds.values()),
            str(path),
            input_names=list(feeds),
            output_names=outputs,
            opset_version=opset,
            dynamo=dynamo,
            external_data=False,
            **varying,
        )


def export_trained(name: str, folder: Path) -> None:
    trained = MODELS[name]
    architecture = getattr(transformers, trained.architecture)
    if trained.untrained:
        torch.manual_seed(0)
        model = architecture.from_config(trained.untrained)
    else:
        model = architecture.from_pretrained(trained.repository, dtype=torch.float32)
    model = model.encoder if trained.architecture == "WhisperModel" else model
    model.config.use_cache = False
    if trained.features:
        key, shape = trained.features
        feeds, axes = {key: torch.zeros(2, *shape)}, {key: {0: "batch"}}
    else:
        tokenizer = transformers.AutoTokenizer.from_pretrained(trained.repository)
        tokenizer.backend_tokenizer.save(str(folder / f"{name}.tokenizer.json"))
        mask = torch.ones(2, 7, dtype=torch.int64)
        mask[0, -2:] = 0  # without padding, a trace may leave the mask out
        feeds, axes = {"input_ids": torch.full((2, 7), 100), "attention_mask": mask}, TEXT
    module = ByPosition(model, list(feeds), trained.output)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        draft = Path(scratch, f"{name}.onnx")
        export(module, feeds, axes, [trained.output], draft, dynamo=trained.dynamo, opset=18 if trained.dynamo else 17)
        draft.replace(folder / draft.name)


def build(source: str, precision: str, target: Path) -> None:
    """Run onnxruntime's model builder on a repository, or on a folder that transformers saved."""
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        draft = Path(scratch, "model")
        places = ["-o", str(draft), "-c", str(Path(scratch, "cache"))]
        options = ["-i" if Path(source).is_dir() else "-m", source, "-e", "cpu", "-p", precision, *places]
        subprocess.run(
            [sys.executable, "-m", "onnxruntime_genai.models.builder", *options, "--extra_options", "hf_token=false"],
            check=True,
        )
        draft.replace(target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join([*MODELS, *BUILT]))
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - {*MODELS, *BUILT}:
        parser.error(f"unknown models: {', '.join(sorted(unknown))}")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.names or [*MODELS, *BUILT]:
        if name in BUILT and not (arguments.folder / name).exists():
            build(*BUILT[name], arguments.folder / name)
        elif name in MODELS and not (arguments.folder / f"{name}.onnx").exists():
            export_trained(name, arguments.folder)


if __name__ == "__main__":
    main()
