"""Find the node that overflows in float16, write a report, and repair the model."""

import sys
from pathlib import Path

import numpy as np
import onnx.parser

import nnbounds

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
rms_norm = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 17]>
    rms_norm (float[batch, 4] x) => (float[batch, 4] y) {
        [square] squares = Mul(x, x)
        [mean] mean_square = ReduceMean<axes = [-1]>(squares)
        [root] size = Sqrt(mean_square)
        [divide] y = Div(x, size)
    }
""")
inputs = np.float32([[1, 2, 3, 4], [1, 2, 300, 4]])

certificate = nnbounds.certify(rms_norm, inputs, format="float16", report=folder / "fault.html")
print(certificate, end="\n\n")

repaired = nnbounds.fix(rms_norm, inputs, folder / "mixed.onnx", format="float16", atol=1e-2)
print(repaired)
sys.exit(0 if certificate.status == "refuted" and repaired else 1)
