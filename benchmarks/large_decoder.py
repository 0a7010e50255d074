"""A Llama-style decoder from onnxruntime's builder in float32: the cost of its certificate, and two second opinions.

python -m onnxruntime_genai.models.builder -m HuggingFaceTB/SmolLM2-1.7B-Instruct -e cpu -p fp32 -o FOLDER \\
    --extra_options hf_token=false
python -m benchmarks.large_decoder FOLDER --torch HuggingFaceTB/SmolLM2-1.7B-Instruct
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download

import nnbounds
from benchmarks.measuring import measure

TOKENS = (504, 1573, 33059, 40061, 30324, 260, 24224, 971, 9053, 28, 284, 17288, 897, 582, 282, 601)
"""In SmolLM2's vocabulary: The old lighthouse keeper climbed the stairs each evening, and counted every one of them"""
FLOAT64_SLACK = 1e-9
"""PyTorch's float64 rounds too, so it may lie this far outside an enclosure. float32 errs 10^5 times as much."""


def rotary_tables(folder: Path, tokens: int) -> list[np.ndarray]:
    """The builder stores cosines and sines in float32, which makes those values part of the model."""
    graph = onnx.load(folder / "model.onnx", load_external_data=False).graph
    names = next(node for node in graph.node if node.op_type == "GroupQueryAttention").input[7:9]
    stored = {tensor.name: tensor for tensor in graph.initializer}
    return [np.tile(onnx.numpy_helper.to_array(stored[name], str(folder))[:tokens], 2) for name in names]


def logits_in_float64(repository: str, ids: np.ndarray, tables: list[np.ndarray]) -> np.ndarray:
    """From the published weights, one matrix in memory at a time. transformers' own norms would round to float32."""
    import torch
    from safetensors import safe_open
    from torch.nn import functional

    config = json.loads(Path(hf_hub_download(repository, "config.json")).read_text())
    weights = safe_open(hf_hub_download(repository, "model.safetensors"), "pt")
    cos, sin = (torch.from_numpy(table).double() for table in tables)

    def weight(name: str) -> torch.Tensor:
        return weights.get_tensor(f"model.{name}.weight").double()

    def linear(x: torch.Tensor, name: str) -> torch.Tensor:
        return functional.linear(x, weight(name))

    def norm(x: torch.Tensor, name: str) -> torch.Tensor:
        return functional.rms_norm(x, x.shape[-1:], weight(name), float(np.float32(config["rms_norm_eps"])))

    def rotated(x: torch.Tensor) -> torch.Tensor:
        first, second = x.chunk(2, -1)
        return x * cos + torch.cat([-second, first], -1) * sin

    x = weight("embed_tokens")[torch.from_numpy(ids)]
    for layer in (f"layers.{number}" for number in range(config["num_hidden_layers"])):
        h = norm(x, f"{layer}.input_layernorm")
        q, k, v = (
            linear(h, f"{layer}.self_attn.{own}_proj").unflatten(-1, (-1, cos.shape[-1])).transpose(1, 2)
            for own in "qkv"
        )
        mixed = functional.scaled_dot_product_attention(rotated(q), rotated(k), v, is_causal=True, enable_gqa=True)
        x = x + linear(mixed.transpose(1, 2).flatten(2), f"{layer}.self_attn.o_proj")
        h = norm(x, f"{layer}.post_attention_layernorm")
        gated = functional.silu(linear(h, f"{layer}.mlp.gate_proj")) * linear(h, f"{layer}.mlp.up_proj")
        x = x + linear(gated, f"{layer}.mlp.down_proj")
    assert config["tie_word_embeddings"]
    return linear(norm(x, "norm"), "embed_tokens").numpy()


def against_torch(folder: Path, repository: str, ids: np.ndarray, bound: float | None) -> None:
    theirs = logits_in_float64(repository, ids, rotary_tables(folder, ids.shape[1]))
    model, feeds = nnbounds.load(folder / "model.onnx"), {"input_ids": ids}
    real = model.enclose(feeds, tensors=["logits"])["logits"]
    outside = max((real.lower - theirs).max(), (theirs - real.upper).max(), 0)
    error = np.abs(model.run(feeds, tensors=["logits"])["logits"] - theirs).max()
    print(f"\n{theirs.size:,} logits up to {np.abs(theirs).max():.3g} in size")
    print(f"Enclosures are at most {(real.upper - real.lower).max():.2g} wide, and PyTorch is within {outside:.2g}")
    print(f"The pinned run is {error:.4g} from PyTorch" + (f", and the certificate says {bound}" if bound else ""))
    if not (real.tight and outside <= FLOAT64_SLACK and (bound is None or error <= bound <= 1.02 * error)):
        raise SystemExit("nnbounds and PyTorch disagree")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tokens", type=int, default=16, choices=range(1, 17), metavar="N")
    parser.add_argument("--arb", action="store_true", help="have the Arb checker confirm the certificate")
    parser.add_argument("--torch", metavar="REPOSITORY", help="hold the enclosure against these weights in float64")
    options = parser.parse_args()
    ids = np.array([TOKENS[: options.tokens]])
    print("| Command | Time | CPU time | Peak memory |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        inputs, path = Path(scratch, "x.npz"), Path(scratch, "c.json")
        np.savez(inputs, input_ids=ids)
        measure(f"certify, {ids.size} tokens", "certify", options.folder / "model.onnx", inputs, "-o", path)
        certificate = nnbounds.Certificate.load(path)
        if not certificate.tight:
            raise SystemExit("the bound is not tight")
        if options.arb:
            measure("check --with arb", "check", path, "--with", "arb")
    if options.torch:
        against_torch(options.folder, options.torch, ids, certificate.inputs[0].output_errors["logits"])


if __name__ == "__main__":
    main()
