"""The trained example, and some of its inputs."""

from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parent.parent / "examples"
MODEL = FOLDER / "max_of_two.onnx"
INPUTS = FOLDER / "max_of_two_inputs.npz"
LABELS = FOLDER / "max_of_two_labels.npy"


def some_tokens(count, seed=0):
    return np.random.default_rng(seed).integers(0, 64, (count, 2))
