"""Train a one-layer transformer to pick the larger of two tokens, and export it to ONNX.

Writes max_of_two.onnx, all 4,096 inputs and their labels beside this script. Those files are committed, so
this is needed only to make them again. Another PyTorch version or processor may give slightly other weights.

    pip install torch onnx onnxscript
    python examples/train_max_of_two.py
"""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn

TOKENS = 64
LENGTH = 2
WIDTH = 32
STEPS = 1500
BATCH = 256
FOLDER = Path(__file__).parent


class CausalAttention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query = nn.Linear(WIDTH, WIDTH)
        self.key = nn.Linear(WIDTH, WIDTH)
        self.value = nn.Linear(WIDTH, WIDTH)
        self.output = nn.Linear(WIDTH, WIDTH)
        self.register_buffer("future", torch.ones(LENGTH, LENGTH, dtype=torch.bool).triu(1))

    def forward(self, x: Tensor) -> Tensor:
        scores = self.query(x) @ self.key(x).transpose(1, 2) / math.sqrt(WIDTH)
        weights = scores.masked_fill(self.future, -math.inf).softmax(-1)
        return self.output(weights @ self.value(x))


class MaxOfTwo(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(TOKENS, WIDTH)
        self.positions = nn.Parameter(0.1 * torch.randn(LENGTH, WIDTH))
        self.attention_norm = nn.LayerNorm(WIDTH)
        self.attention = CausalAttention()
        self.final_norm = nn.LayerNorm(WIDTH)
        self.unembedding = nn.Linear(WIDTH, TOKENS)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embedding(tokens) + self.positions
        x = x + self.attention(self.attention_norm(x))
        return self.unembedding(self.final_norm(x[:, -1]))


def train(tokens: Tensor, labels: Tensor) -> MaxOfTwo:
    model = MaxOfTwo()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    for _ in range(STEPS):
        rows = torch.randint(len(tokens), (BATCH,))
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(tokens[rows]), labels[rows]).backward()
        optimizer.step()
        schedule.step()
    return model.eval()


def export(model: MaxOfTwo, sample: Tensor) -> onnx.ModelProto:
    program = torch.onnx.export(
        model,
        (sample,),
        input_names=["tokens"],
        output_names=["logits"],
        dynamic_shapes=({0: "batch"},),
        opset_version=18,
        dynamo=True,
        verbose=False,
    )
    assert program is not None
    return without_paths(program.model_proto)


def without_paths(proto: onnx.ModelProto) -> onnx.ModelProto:
    """The exporter records stack traces with this machine's paths. Only the module paths are worth keeping."""
    graph = proto.graph
    del graph.value_info[:]
    for part in (proto, graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        scopes = [entry.value for entry in part.metadata_props if entry.key == "pkg.torch.onnx.name_scopes"]
        del part.metadata_props[:]
        for value in scopes:
            part.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=value)
    onnx.checker.check_model(proto, full_check=True)
    return proto


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    tokens = torch.cartesian_prod(torch.arange(TOKENS), torch.arange(TOKENS))
    labels = tokens.amax(1)
    model = train(tokens, labels)
    print(f"{int((model(tokens).argmax(1) == labels).sum())} of {len(tokens)} correct")
    onnx.save(export(model, tokens[:3]), FOLDER / "max_of_two.onnx")
    np.savez_compressed(FOLDER / "max_of_two_inputs.npz", tokens=tokens.numpy())
    np.save(FOLDER / "max_of_two_labels.npy", labels.numpy())


if __name__ == "__main__":
    main()
