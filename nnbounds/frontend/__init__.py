"""ONNX models into the IR, and back."""
