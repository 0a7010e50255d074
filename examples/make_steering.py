"""Write steering.onnx, which is committed beside this script: a tiny lane-keeping controller with made-up weights."""

from pathlib import Path

import onnx.parser

# The state is the offset from the lane's centre and the heading. For those and for the steering, right is positive.
STEERING = """
    <ir_version: 10, opset_import: ["": 18]>
    steering (float[1, 2] state) => (float[1, 1] steer)
    <
        float[2, 4] weights = {0.9, -0.8, 0.3, -0.6, 0.4, -0.5, 1.1, 0.7},
        float[4] bias = {0.05, -0.02, -0.1, 0.3},
        float[4, 1] mixture = {-1.2, 1.1, -0.4, 0.5}
    > {
        [hidden] summed = Gemm(state, weights, bias)
        [relu] active = Relu(summed)
        [mix] mixed = MatMul(active, mixture)
        [limit] steer = Tanh(mixed)
    }
"""
onnx.save(onnx.parser.parse_model(STEERING), Path(__file__).parent / "steering.onnx")
