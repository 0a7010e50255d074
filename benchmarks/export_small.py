"""Make the small random-weight exports that the tests certify. Needs torch, transformers, onnxscript, onnxruntime.

python -m benchmarks.export_small tests/exports [FAMILY ...]

The families that onnxruntime's model builder makes need onnxruntime-genai too.
"""

from __future__ import annotations

import argparse
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
import torch
import transformers as hf
from onnxruntime.transformers.optimizer import optimize_model
from transformers.models.whisper.modeling_whisper import WhisperEncoder

from benchmarks.export_models import MODELS, TEXT, ByPosition, build, export

_SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
_WORDS = {"vocab_size": 32, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_CACHE = ("past_key_values.0.key", "past_key_values.0.value")


@dataclass(frozen=True)
class Family:
    build: Callable[[], Any]
    torchscript_opset: int
    dynamo_opset: int
    features: tuple[str, tuple[int, ...]] | None = None
    cache_heads: int = 0
    """The key-value heads of a decoder that takes a cache."""


FAMILIES = {
    "bert": Family(
        lambda: hf.BertModel(hf.BertConfig(intermediate_size=24, max_position_embeddings=16, **_SIZES, **_WORDS)),
        11,
        20,
    ),
    "distilbert": Family(
        lambda: hf.DistilBertModel(hf.DistilBertConfig(hidden_dim=24, max_position_embeddings=16, **_SIZES, **_WORDS)),
        17,
        18,
    ),
    "gpt2": Family(
        lambda: hf.GPT2LMHeadModel(hf.GPT2Config(n_inner=24, n_positions=16, **_SIZES, **_WORDS)), 14, 23, cache_heads=2
    ),
    "t5": Family(
        lambda: hf.T5EncoderModel(
            hf.T5Config(
                d_model=16, d_kv=8, d_ff=24, num_layers=1, num_heads=2, feed_forward_proj="gated-gelu", **_WORDS
            )
        ),
        13,
        21,
    ),
    "llama": Family(
        lambda: hf.LlamaForCausalLM(
            hf.LlamaConfig(
                intermediate_size=24, num_key_value_heads=2, head_dim=8, **_SIZES | {"num_attention_heads": 4}, **_WORDS
            )
        ),
        18,
        23,
        cache_heads=2,
    ),
    "mixtral": Family(
        lambda: hf.MixtralForCausalLM(
            hf.MixtralConfig(
                intermediate_size=12,
                num_key_value_heads=2,
                num_local_experts=4,
                experts_implementation="batched_mm",
                **_SIZES,
                **_WORDS,
            )
        ),
        17,
        18,
        cache_heads=2,
    ),
    "dinov2": Family(
        lambda: hf.Dinov2Model(hf.Dinov2Config(mlp_ratio=2, image_size=20, patch_size=4, **_SIZES)),
        17,
        18,
        ("pixel_values", (3, 12, 12)),
    ),
    "vit": Family(
        lambda: hf.ViTModel(hf.ViTConfig(intermediate_size=24, image_size=8, patch_size=4, **_SIZES)),
        20,
        24,
        ("pixel_values", (3, 8, 8)),
    ),
    "whisper": Family(
        lambda: WhisperEncoder(
            hf.WhisperConfig(
                d_model=16,
                encoder_layers=1,
                encoder_attention_heads=2,
                encoder_ffn_dim=24,
                num_mel_bins=4,
                max_source_positions=6,
            )
        ),
        14,
        18,
        ("input_features", (4, 12)),
    ),
    "cnn": Family(
        lambda: hf.ResNetModel(
            hf.ResNetConfig(embedding_size=4, hidden_sizes=[4, 8], depths=[1, 1], layer_type="basic")
        ),
        11,
        18,
        ("pixel_values", (3, 16, 16)),
    ),
}
_BUILT_SIZES = (
    _SIZES
    | _WORDS
    | {
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 16,
        "intermediate_size": 16,
        "max_position_embeddings": 16,
    }
)
BUILT: dict[str, Callable[[], Any]] = {
    "llama": lambda: hf.LlamaForCausalLM(hf.LlamaConfig(**_BUILT_SIZES)),
    "gpt-oss": lambda: hf.GptOssForCausalLM(
        hf.GptOssConfig(num_local_experts=4, num_experts_per_tok=2, sliding_window=3, **_BUILT_SIZES)
    ),
}
"""For onnxruntime's model builder. gpt-oss has experts, attention sinks and a window."""


class WithCache(torch.nn.Module):
    """A one-layer decoder that takes and gives its keys and values as plain tensors."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: torch.Tensor) -> Any:
        ids, mask, positions, keys, values = inputs
        cache = hf.DynamicCache()
        cache.update(keys, values, 0)
        result = self.model(input_ids=ids, attention_mask=mask, position_ids=positions, past_key_values=cache)
        return result.logits, cache.layers[0].keys, cache.layers[0].values


def seeded(make: Callable[[], Any]) -> Any:
    torch.manual_seed(0)
    model = make()
    for weight in model.parameters():  # by default biases are 0 and scales 1, which would hide their misuse
        weight.data += 0.2 * torch.randn_like(weight)
    return model


def build_small(name: str, folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        saved, built = Path(scratch, "saved"), Path(scratch, "built")
        seeded(BUILT[name]).save_pretrained(saved)
        hf.AutoTokenizer.from_pretrained(MODELS["smollm2"].repository).save_pretrained(saved)  # it must find one
        build(str(saved), "fp32", built)
        onnx.save(without_traces(onnx.load(built / "model.onnx")), folder / f"{name}.builder.onnx")


def export_small(name: str, folder: Path, dynamo: bool) -> None:
    family = FAMILIES[name]
    opset = family.dynamo_opset if dynamo else family.torchscript_opset
    model = seeded(family.build)
    if opset < 14:  # scaled_dot_product_attention has no export before
        model.config._attn_implementation = "eager"
    mask = torch.tensor([[0, 0, 1, 1, 1], [1, 1, 1, 1, 1]])
    feeds, axes, outputs = {"input_ids": mask + 3, "attention_mask": mask}, TEXT, ["last_hidden_state"]
    if family.features:
        key, shape = family.features
        feeds, axes = {key: torch.zeros(2, *shape)}, {key: {0: "batch"}}
    module: torch.nn.Module = ByPosition(model, list(feeds), outputs[0])
    if family.cache_heads:
        feeds |= {"attention_mask": torch.cat([mask, mask[:, 2:]], 1), "position_ids": mask.cumsum(1)}
        feeds |= {key: torch.zeros(2, family.cache_heads, 3, 8) for key in _CACHE}
        axes = TEXT | {"attention_mask": {0: "batch", 1: "total"}, "position_ids": TEXT["input_ids"]}
        axes |= {key: {0: "batch", 2: "past"} for key in _CACHE}
        module, outputs = WithCache(model), ["logits", "present.0.key", "present.0.value"]
    path = folder / f"{name}.{'dynamo' if dynamo else 'torchscript'}.onnx"
    export(module, feeds, axes, outputs, path, dynamo=dynamo, opset=opset)
    onnx.save(without_traces(onnx.load(path)), path)


def optimise(name: str, folder: Path) -> None:
    """The TorchScript export, as onnxruntime's transformer optimiser rewrites it."""
    model = optimize_model(onnx.load(folder / f"{name}.torchscript.onnx"), name, 2, 16, opt_level=0).model
    onnx.save(without_traces(model), folder / f"{name}.optimised.onnx")


def without_traces(model: onnx.ModelProto) -> onnx.ModelProto:
    """Drop the exporter's notes, which name files on this machine. The module paths stay."""
    graph = model.graph
    del graph.value_info[:]
    for entry in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        kept = [note for note in entry.metadata_props if note.key == "pkg.torch.onnx.name_scopes"]
        entry.ClearField("doc_string")
        entry.ClearField("metadata_props")
        entry.metadata_props.extend(kept)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="FAMILY", help=", ".join(FAMILIES | BUILT))
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - {*FAMILIES, *BUILT}:
        parser.error(f"unknown families: {', '.join(sorted(unknown))}")
    for dynamo in (False, True):
        for name in FAMILIES.keys() & (arguments.names or FAMILIES):
            export_small(name, arguments.folder, dynamo)
    for name in BUILT.keys() & (arguments.names or BUILT):
        build_small(name, arguments.folder)
    for name in {"bert", "gpt2", "t5"}.intersection(arguments.names or FAMILIES):
        optimise(name, arguments.folder)


if __name__ == "__main__":
    main()
