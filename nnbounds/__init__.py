"""Certified round-off bounds for ONNX models."""
