"""Readers: ONNX models into the IR, and input files into arrays."""
