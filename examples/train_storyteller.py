"""Train a one-layer language model on stories of one sentence, and export it to ONNX.

Writes storyteller.onnx and storyteller.tokenizer.json beside this script. Those files are committed, so this is needed
only to make them again. Another PyTorch version or processor may give other weights, and so other text.

    pip install torch onnx onnxscript
    python examples/train_storyteller.py
"""

from __future__ import annotations

import json
import random
from pathlib import Path

import onnx
import torch
from torch import Tensor, nn
from train_max_of_two import without_paths

STORY = (
    "the cat|dog|fox|owl found|lost|wanted a red|blue|tiny|shiny ball|key|hat|shell "
    "and went|ran|crept to the river|garden|market|hill <|endoftext|>"
)
CHOICES = [[word] if word.startswith("<") else word.split("|") for word in STORY.split()]
WORDS = ["<unk>", *dict.fromkeys(word for choice in CHOICES for word in choice)]
WIDTH = 16
STEPS = 400
BATCH = 128
FOLDER = Path(__file__).parent


class Storyteller(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(len(WORDS), WIDTH)
        self.positions = nn.Embedding(64, WIDTH)
        self.attention = nn.Linear(WIDTH, 3 * WIDTH)
        self.norm = nn.LayerNorm(WIDTH)
        self.unembedding = nn.Linear(WIDTH, len(WORDS))

    def forward(self, input_ids: Tensor) -> Tensor:
        places = torch.arange(input_ids.shape[1])
        x = self.embedding(input_ids) + self.positions(places)
        query, key, value = self.attention(x).chunk(3, -1)
        scores = (query @ key.transpose(1, 2) / WIDTH**0.5).masked_fill(places > places[:, None], -torch.inf)
        return self.unembedding(self.norm(x + scores.softmax(-1) @ value))


def stories(count: int) -> Tensor:
    return torch.tensor([[WORDS.index(random.choice(choice)) for choice in CHOICES] for _ in range(count)])


def tokenizer() -> dict:
    """One token for each word, in the format of Hugging Face's tokenizers."""
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {
        "version": "1.0",
        "added_tokens": [{"id": len(WORDS) - 1, "content": WORDS[-1], "special": True, **flags}],
        "pre_tokenizer": {"type": "Whitespace"},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": False},
        "model": {
            "type": "WordPiece",
            "unk_token": WORDS[0],
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": {word: token for token, word in enumerate(WORDS)},
        },
    }


def main() -> None:
    random.seed(0)
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = Storyteller()
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-2)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    for _ in range(STEPS):
        batch = stories(BATCH)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(batch[:, :-1]).transpose(1, 2), batch[:, 1:]).backward()
        optimizer.step()
        schedule.step()
    program = torch.onnx.export(
        model.eval(), (stories(1),), output_names=["logits"], dynamic_shapes=({1: "length"},), opset_version=18
    )
    assert program is not None
    onnx.save(without_paths(program.model_proto), FOLDER / "storyteller.onnx")
    (FOLDER / "storyteller.tokenizer.json").write_text(json.dumps(tokenizer()) + "\n")


if __name__ == "__main__":
    main()
