"""Ask whether round-off explains onnxruntime's outputs, and then a copy of them with a small bug."""

import sys
from pathlib import Path

import numpy as np
import onnxruntime

import nnbounds

model = Path(__file__).parent / "max_of_two.onnx"
inputs = {"tokens": np.array([[3, 41], [63, 62]])}
(logits,) = onnxruntime.InferenceSession(model).run(None, inputs)

honest = nnbounds.compare(model, inputs, {"logits": logits})
buggy = nnbounds.compare(model, inputs, {"logits": logits * np.float32(1.001)})
print(honest, buggy, sep="\n\n")
sys.exit(0 if (honest.finding, buggy.finding) == ("round-off", "not-round-off") else 1)
